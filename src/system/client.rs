//! Talking to nodes. One operation is one request: a retry here would look like a database bug.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::time::Instant;

use super::log::Log;
use super::padding::Padding;
use super::tls::Certificates;
use crate::history::clip;
use crate::lab::{NodeId, Spawner};
use crate::workload::{Failure, Operation, Outcome, Success, Tier};

/// One session's client, with at most one request open and a connection to each node that it has used.
#[async_trait(?Send)]
pub trait Client {
    /// Carries out one operation. After a redirect, `call.node` is the one that was asked last.
    async fn execute(&mut self, call: &mut Call<'_>) -> Outcome;

    /// Does what makes a first operation slow whatever the database does, such as starting a program.
    /// It may send the `read`, which no history has.
    async fn warm_up(&mut self, _read: &mut Call<'_>) {}

    /// Asks a node who leads. The node answers alone, so this adds no traffic between nodes.
    async fn status(&mut self, node: NodeId, deadline: Instant) -> Result<Status, Failure>;

    /// Succeeds if the node is worth trying an operation on.
    async fn ready(&mut self, _node: NodeId, _deadline: Instant) -> Result<(), Failure> {
        Ok(())
    }

    /// The node's version, where only a running node can tell it.
    async fn version(
        &mut self,
        _node: NodeId,
        _deadline: Instant,
    ) -> Result<Option<String>, Failure> {
        Ok(None)
    }
}

/// One operation on its way to one node.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The node.
    pub node: NodeId,
    /// The operation.
    pub operation: &'a Operation,
    /// When to give up.
    pub deadline: Instant,
}

/// What a new client needs.
#[derive(Clone)]
pub struct Connection {
    /// The tier at which it reads.
    pub tier: Tier,
    /// The address that its connections come from, if not the clients' usual one.
    pub source: Option<Ipv4Addr>,
    /// The certificates by which it verifies the nodes, if they use TLS.
    pub tls: Option<Rc<Certificates>>,
    /// The size of the values that it stores.
    pub padding: Padding,
    /// For a client that is a program: how to start it, and the log of its standard error.
    pub programs: Option<(Spawner, Log)>,
    /// What it has in common with the other clients of its run.
    pub shared: Shared,
}

impl Connection {
    pub(super) fn spawner(&self) -> anyhow::Result<&Spawner> {
        let spawner = self.programs.as_ref().map(|(spawner, _)| spawner);
        spawner.ok_or_else(|| anyhow::anyhow!("there is no lab"))
    }
}

/// Says whether a fault keeps a host paused or down.
type IsStopped = Box<dyn Fn() -> bool>;

/// What the clients of a run have in common.
#[derive(Clone, Default)]
pub struct Shared {
    /// Of a type that the clients choose, such as the streams that they keep open.
    value: Rc<OnceCell<Rc<dyn Any>>>,
    /// The hosts of their own that adapters run on.
    hosts: Rc<RefCell<HashMap<NodeId, IsStopped>>>,
}

impl Shared {
    pub(super) fn get<T: Default + 'static>(&self) -> Rc<T> {
        let value = self.value.get_or_init(|| Rc::new(T::default())).clone();
        value.downcast().expect("a run has one kind of client")
    }

    pub(super) fn add_host(&self, host: NodeId, is_stopped: IsStopped) {
        self.hosts.borrow_mut().insert(host, is_stopped);
    }

    pub(super) fn is_stopped(&self, host: NodeId) -> bool {
        let hosts = self.hosts.borrow();
        hosts.get(&host).is_some_and(|is_stopped| is_stopped())
    }
}

/// A built-in client.
#[derive(Debug)]
pub struct Protocol {
    /// Its name in a system file.
    pub name: &'static str,
    /// Its read tiers, strongest first.
    pub tiers: &'static [Tier],
    /// The workloads that it serves.
    pub workloads: &'static [&'static str],
    /// How long servers that speak it may need to recover.
    pub recovery_time: Duration,
    /// A client of the servers at these endpoints, which are those of n1, n2 and so on.
    pub client: fn(Rc<[SocketAddr]>, Connection) -> Box<dyn Client>,
}

/// What a node says of the leadership.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The name that the system knows this node by.
    pub id: String,
    /// The `id` of the node that it follows, or its own if it leads.
    pub leader: Option<String>,
    /// Its term, where the system tells.
    pub term: Option<u64>,
}

impl Call<'_> {
    /// The failure of an operation that the client does not serve.
    pub(super) fn unsupported(&self) -> Failure {
        let Operation { workload, f, .. } = self.operation;
        Failure::Refused(format!("this client cannot send the {workload} workload's `{f}`").into())
    }
}

/// A read of a register that was never written.
pub(super) const ABSENT: Success = Success {
    value: Some(Value::Null),
    revision: Some(0),
};

/// A change that left its key at this revision.
pub(super) fn written(revision: u64) -> Success {
    Success {
        value: None,
        revision: Some(revision),
    }
}

/// A read of these bytes at this revision.
pub(super) fn read(stored: &[u8], revision: u64) -> Success {
    Success {
        value: Some(integer(stored)),
        revision: Some(revision),
    }
}

/// Bytes that we cannot have written are kept as text, for the checker to reject.
pub(super) fn integer(stored: &[u8]) -> Value {
    let text = String::from_utf8_lossy(stored);
    let number = text
        .parse::<i64>()
        .ok()
        .filter(|number| number.to_string() == text);
    number.map_or_else(|| text.into(), Value::from)
}

/// The start of a reply, for an error message.
pub(super) fn excerpt(reply: &[u8]) -> String {
    clip(String::from_utf8_lossy(reply).trim(), 200)
}

/// A read of a set whose elements are kept as the last part of these keys.
pub(super) fn elements<Bytes: AsRef<[u8]>>(keys: impl IntoIterator<Item = Bytes>) -> Success {
    let element = |key: Bytes| {
        integer(
            key.as_ref()
                .rsplit(|byte| *byte == b'/')
                .next()
                .unwrap_or_default(),
        )
    };
    Success::returning(keys.into_iter().map(element).collect::<Value>())
}
