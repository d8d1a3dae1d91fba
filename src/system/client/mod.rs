//! Talking to nodes. One operation is one request: a retry here would look like a database bug.

mod adapter;
mod consul;
mod etcd_v2;
mod etcd_v3;
mod http;
mod probe;

pub use adapter::Adapters;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use serde_json::Value;
use tokio::time::Instant;

use super::{System, Tier};
use crate::history::{EventType, Function, clip};
use crate::lab::NodeId;
use crate::workload::Operation;
use adapter::Adapter;
use http::Http;

/// The language that a system's nodes speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// etcd's JSON gateway, under this path prefix.
    EtcdV3(&'static str),
    /// etcd's v2 API, from 2.0 on.
    EtcdV2,
    /// The v2 API as etcd 0.4 has it.
    EarlyEtcd,
    /// Consul's HTTP API.
    Consul,
    /// Whatever the user's adapter speaks.
    Adapter,
}

/// An operation that took effect.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Success {
    /// What a read saw.
    pub value: Value,
    /// The key's own modification index; 0 for a key that is absent.
    pub revision: Option<u64>,
}

impl Success {
    const ABSENT: Success = Success {
        value: Value::Null,
        revision: Some(0),
    };

    fn written(revision: u64) -> Success {
        Success {
            value: Value::Null,
            revision: Some(revision),
        }
    }

    /// Bytes that we cannot have written are kept as text, for the checker to reject.
    fn read(stored: &[u8], revision: u64) -> Success {
        let text = String::from_utf8_lossy(stored);
        let number = text
            .parse::<i64>()
            .ok()
            .filter(|number| number.to_string() == text);
        Success {
            value: number.map_or_else(|| text.into(), Value::from),
            revision: Some(revision),
        }
    }
}

/// An operation that is not known to have taken effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The node answered a CAS: the register held another value.
    #[error("the compare was false")]
    Mismatch,
    /// It certainly did not happen.
    #[error("{0}")]
    Refused(String),
    /// It may have happened, or may yet.
    #[error("{0}")]
    Unknown(String),
}

impl Failure {
    /// How the history records it. A read changes nothing, so its failure is always certain.
    pub fn kind(&self, function: Function) -> EventType {
        match self {
            Failure::Unknown(_) if function != Function::Read => EventType::Info,
            _ => EventType::Fail,
        }
    }

    /// For a request that changes nothing, where any failure is certain.
    fn harmless(self) -> Failure {
        match self {
            Failure::Unknown(cause) => Failure::Refused(cause),
            certain => certain,
        }
    }
}

/// The start of a reply, for an error message.
fn excerpt(reply: &[u8]) -> String {
    clip(String::from_utf8_lossy(reply).trim(), 200)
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

/// One client, with at most one request open, and a connection to each node that it has used.
pub struct Client {
    protocol: Protocol,
    tier: Tier,
    http: Http,
    system: Option<(Rc<System>, Rc<Adapters>)>,
    adapters: HashMap<NodeId, Adapter>,
}

impl Client {
    /// A client of the servers at `endpoints`, which are those of n1, n2 and so on.
    pub fn new(protocol: Protocol, tier: Tier, endpoints: Rc<[SocketAddr]>) -> Client {
        Client {
            protocol,
            tier,
            http: Http::new(endpoints),
            system: None,
            adapters: HashMap::new(),
        }
    }

    /// A client of a system's nodes in the lab.
    pub fn of(system: &Rc<System>, tier: Tier, adapters: &Rc<Adapters>) -> Client {
        let client = Client::new(
            system.protocol,
            tier,
            system.endpoints(adapters.nodes()).into(),
        );
        Client {
            system: Some((system.clone(), adapters.clone())),
            ..client
        }
    }

    /// Makes its connections come from this address.
    pub fn bound_to(mut self, source: Ipv4Addr) -> Client {
        self.http.source = Some(source);
        self
    }

    /// Carries out one operation. After a redirect, `node` becomes the one that was asked last.
    pub async fn execute(
        &mut self,
        node: &mut NodeId,
        key: &str,
        operation: Operation,
        deadline: Instant,
    ) -> Result<Success, Failure> {
        let call = Call {
            node: *node,
            key,
            operation,
            tier: self.tier,
            deadline,
        };
        match self.protocol {
            Protocol::EtcdV3(prefix) => etcd_v3::execute(&mut self.http, prefix, call).await,
            Protocol::EtcdV2 | Protocol::EarlyEtcd => {
                etcd_v2::execute(&mut self.http, call, node).await
            }
            Protocol::Consul => consul::execute(&mut self.http, call).await,
            Protocol::Adapter => match &self.system {
                Some((_, adapters)) => adapter::execute(&mut self.adapters, adapters, call).await,
                None => Err(Failure::Refused("this client has no adapter".into())),
            },
        }
    }

    /// Asks a node who leads. The node answers alone, so this adds no traffic between nodes.
    pub async fn status(&mut self, node: NodeId, deadline: Instant) -> Result<Status, Failure> {
        let file = self.system.as_ref().and_then(|(system, _)| system.file());
        let protocol = self
            .system
            .as_ref()
            .map_or(self.protocol, |(system, _)| system.status_protocol());
        let leads = match (file.and_then(|file| file.leader.as_ref()), protocol) {
            (Some(probe), _) => probe::ask(&self.http, node, probe, deadline).await?,
            (None, Protocol::Adapter) => false,
            (None, Protocol::EtcdV3(prefix)) => {
                return etcd_v3::status(&mut self.http, prefix, node, deadline).await;
            }
            (None, Protocol::EtcdV2) => {
                return etcd_v2::status(&mut self.http, node, deadline).await;
            }
            (None, Protocol::EarlyEtcd) => {
                return etcd_v2::early_status(&mut self.http, node, deadline).await;
            }
            (None, Protocol::Consul) => {
                return consul::status(&mut self.http, node, deadline).await;
            }
        };
        Ok(Status {
            id: node.to_string(),
            leader: leads.then(|| node.to_string()),
            term: None,
        })
    }

    /// Puts the system file's `[ready]` question, if there is one.
    pub async fn ready(&self, node: NodeId, deadline: Instant) -> Result<(), Failure> {
        let probe = self
            .system
            .as_ref()
            .and_then(|(system, _)| system.file()?.ready.as_ref());
        match probe {
            Some(probe) if !probe::ask(&self.http, node, probe, deadline).await? => Err(
                Failure::Refused(format!("the reply to [ready] lacks {:?}", probe.expect)),
            ),
            _ => Ok(()),
        }
    }
}

/// One operation on its way to one node.
#[derive(Clone, Copy)]
struct Call<'a> {
    node: NodeId,
    key: &'a str,
    operation: Operation,
    tier: Tier,
    deadline: Instant,
}
