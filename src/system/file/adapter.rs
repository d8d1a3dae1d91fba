//! A user's program as the client: one JSON line in and one out for each operation.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::{Instant, timeout_at};

use super::question::named_nodes;
use crate::lab::{Host, NodeId, Process};
use crate::system::client::{Call, Client, Connection, Status, excerpt};
use crate::system::command::{CommandLine, KillOnDrop};
use crate::workload::{self, Cause, Failure, Operation, Outcome, Success, register};

const MAX_LINE_BYTES: usize = 64 << 10;
/// An adapter outlives a timeout, since it may only be slow to start or waiting on a node.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const NO_CAUSE: &str = "the adapter gave no cause";

/// For each node, the adapter that talks to it and the host that this runs on.
pub(super) type Adapters = Rc<[(CommandLine, Host)]>;

/// One session's adapters: one for each node that it has talked to.
pub(super) struct AdapterClient {
    adapters: Adapters,
    connection: Connection,
    running: HashMap<NodeId, Adapter>,
}

impl AdapterClient {
    pub(super) fn new(adapters: Adapters, connection: Connection) -> AdapterClient {
        AdapterClient {
            adapters,
            connection,
            running: HashMap::new(),
        }
    }

    /// Asks the adapter one of the file's questions, and returns the `value` of its reply.
    pub(super) async fn ask(
        &mut self,
        node: NodeId,
        f: &str,
        deadline: Instant,
    ) -> Result<Value, Failure> {
        let read = |reply: &Value| {
            Ok(match reply["type"].as_str() {
                Some("ok") => Ok(reply["value"].clone()),
                _ => Err(Failure::Refused(cause(reply).unwrap_or(NO_CAUSE.into()))),
            })
        };
        self.request(node, json!({"f": f}), deadline, Duration::ZERO, read)
            .await?
    }

    async fn perform(&mut self, call: &mut Call<'_>, grace: Duration) -> Outcome {
        let (operation, nodes) = (call.operation, self.adapters.len());
        let mut request = json!({
            "f": operation.f,
            "key": operation.key.to_string(),
            "value": operation.value,
            "reads": self.connection.tier.to_string(),
        });
        if operation.workload != register::NAME {
            request["workload"] = operation.workload.into();
        }
        let read = |reply: &Value| Ok((answerer(reply, nodes), outcome(operation, reply)?));
        let (answerer, outcome) = self
            .request(call.node, request, call.deadline, grace, read)
            .await?;
        call.node = answerer.unwrap_or(call.node);
        outcome
    }

    /// Sends one request, and waits for `grace` beyond the deadline that the adapter is told. If
    /// `read` refuses the reply, the adapter is replaced.
    async fn request<T>(
        &mut self,
        node: NodeId,
        mut request: Value,
        deadline: Instant,
        grace: Duration,
        read: impl FnOnce(&Value) -> Result<T>,
    ) -> Result<T, Failure> {
        let adapter = match self.running.entry(node) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (command, host) = &self.adapters[node.index()];
                // netsplit's own probes stay on the clients' usual host, which partitions spare.
                let host = self.connection.source.map_or(*host, |_| Host::Clients);
                if matches!(host, Host::Node(host) if self.connection.shared.is_stopped(host)) {
                    return Err(Failure::Refused("the adapter's host is stopped".into()));
                }
                let started = Adapter::start(command, host, &self.connection);
                entry.insert(started.map_err(|error| {
                    Failure::Refused(format!("the adapter did not start: {error:#}").into())
                })?)
            }
        };
        let now = Instant::now();
        let owing_since = *adapter.owing_since.get_or_insert(now);
        request["timeout_ms"] = (deadline.duration_since(now).as_millis() as u64).into();
        let cause = match timeout_at(deadline + grace, adapter.exchange(request, read)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => format!("the adapter {error:#}").into(),
            Err(_) if owing_since.elapsed() < LONGEST_SILENCE => {
                return Err(Failure::Unknown(Cause::timeout(
                    "timeout: the adapter did not answer",
                )));
            }
            Err(_) => Cause::timeout(format!(
                "the adapter hung: it answered nothing in time for {LONGEST_SILENCE:?}"
            )),
        };
        self.running.remove(&node);
        Err(Failure::Unknown(cause))
    }
}

impl Adapter {
    fn start(command: &CommandLine, host: Host, connection: &Connection) -> Result<Adapter> {
        let (spawner, log) = connection.programs.as_ref().context("there is no lab")?;
        let (stderr, _drain) = log.pipe()?;
        let mut command = command.command();
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr);
        let mut process = spawner.spawn(host, command)?;
        let (stdin, stdout) = process
            .child
            .stdin
            .take()
            .zip(process.child.stdout.take())
            .context("no pipes")?;
        Ok(Adapter {
            _descendants: KillOnDrop(process.handle()),
            _process: process,
            stdin,
            stdout: BufReader::new(stdout),
            line: Vec::new(),
            last_id: 0,
            owing_since: None,
        })
    }
}

/// One running adapter, which talks to one node.
struct Adapter {
    _descendants: KillOnDrop,
    _process: Process,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    line: Vec<u8>,
    last_id: u64,
    owing_since: Option<Instant>,
}

#[async_trait(?Send)]
impl Client for AdapterClient {
    async fn execute(&mut self, call: &mut Call<'_>) -> Outcome {
        self.perform(call, Duration::ZERO).await
    }

    /// Only a reply shows that the program has started. If none comes, the load will say why.
    async fn warm_up(&mut self, read: &mut Call<'_>) {
        let _ = self.perform(read, LONGEST_SILENCE).await;
    }

    async fn status(&mut self, _: NodeId, _: Instant) -> Result<Status, Failure> {
        Err(Failure::Refused(
            "an adapter does not tell who leads".into(),
        ))
    }
}

impl Adapter {
    async fn exchange<T>(
        &mut self,
        mut request: Value,
        read: impl FnOnce(&Value) -> Result<T>,
    ) -> Result<T> {
        self.last_id += 1;
        request["id"] = self.last_id.into();
        self.stdin
            .write_all(format!("{request}\n").as_bytes())
            .await
            .ok()
            .context("died: see adapter.log")?;
        loop {
            let room = (MAX_LINE_BYTES - self.line.len()) as u64;
            (&mut self.stdout)
                .take(room)
                .read_until(b'\n', &mut self.line)
                .await?;
            let line = std::mem::take(&mut self.line);
            ensure!(line.len() < MAX_LINE_BYTES, "printed a line of over 64 KiB");
            ensure!(line.ends_with(b"\n"), "died: see adapter.log");
            let reply: Value = serde_json::from_slice(&line).unwrap_or_default();
            match reply["id"].as_u64() {
                _ if line.trim_ascii().is_empty() => {}
                // The late reply to an operation that has already ended as a timeout.
                Some(id) if (1..self.last_id).contains(&id) => {}
                Some(id) if id == self.last_id => {
                    self.owing_since = None;
                    return read(&reply).with_context(|| format!("printed \"{}\"", excerpt(&line)));
                }
                _ => bail!(
                    "printed \"{}\", which is not a JSON object with the request's id",
                    excerpt(&line)
                ),
            }
        }
    }
}

/// The node that the reply says has answered. Anything else in `node` is the adapter's own affair.
fn answerer(reply: &Value, nodes: usize) -> Option<NodeId> {
    named_nodes(reply["node"].as_str()?, nodes).next()
}

fn cause(reply: &Value) -> Option<Cause> {
    let text = reply["error"].as_str()?;
    Some(excerpt(text.as_bytes()).into())
}

fn outcome(operation: &Operation, reply: &Value) -> Result<Outcome> {
    let error = cause(reply);
    Ok(match reply["type"].as_str() {
        Some("ok") => {
            let value =
                (workload::find(operation.workload)?.adapter_value)(operation, reply.get("value"))?;
            let revision = &reply["revision"];
            ensure!(
                revision.is_null() || revision.is_u64(),
                "`revision` must be a whole number"
            );
            Ok(Success {
                value,
                revision: revision.as_u64(),
            })
        }
        Some("fail")
            if error.is_none() && operation.access.observes && operation.access.changes =>
        {
            Err(Failure::Mismatch)
        }
        Some("fail") => Err(Failure::Refused(error.unwrap_or(NO_CAUSE.into()))),
        Some("info") => Err(Failure::Unknown(error.unwrap_or(NO_CAUSE.into()))),
        _ => bail!("`type` must be ok, fail or info"),
    })
}
