//! A user's program as the client: one JSON line in and one out for each operation.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::PipeWriter;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::time::{Instant, timeout_at};

use super::{Call, Failure, Success, excerpt};
use crate::lab::{Host, NodeId, Process, Spawner};
use crate::system::{Member, System, Tuning};
use crate::workload::Operation;

const MAX_LINE_BYTES: usize = 64 << 10;
/// An adapter outlives a timeout, since it may only be slow to start or waiting on a node.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// How to start an adapter for each node.
pub struct Adapters {
    commands: Vec<Vec<String>>,
    spawner: Spawner,
    stderr: Option<PipeWriter>,
}

impl Adapters {
    /// For these members, with all that the adapters print to standard error going to `stderr`.
    pub fn new(
        system: &System,
        members: &[Member<'_>],
        tuning: &Tuning,
        spawner: Spawner,
        stderr: Option<PipeWriter>,
    ) -> Result<Adapters> {
        let command = |member: &Member<'_>| {
            system
                .file()
                .map_or(Ok(Vec::new()), |file| file.adapter(*member, tuning))
        };
        let commands: Vec<_> = members.iter().map(command).collect::<Result<_>>()?;
        Ok(Adapters {
            commands,
            spawner,
            stderr,
        })
    }

    pub(super) fn nodes(&self) -> usize {
        self.commands.len()
    }

    fn start(&self, node: NodeId) -> Result<Adapter> {
        let (program, args) = self.commands[node.index()]
            .split_first()
            .context("there is no command")?;
        let stderr = self
            .stderr
            .as_ref()
            .map(PipeWriter::try_clone)
            .transpose()?;
        let mut command = Command::new(program);
        command
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.map_or(Stdio::null(), Stdio::from));
        // The lab has no route to a proxy.
        for (name, _) in std::env::vars_os()
            .filter(|(name, _)| name.to_string_lossy().to_lowercase().ends_with("_proxy"))
        {
            command.env_remove(name);
        }
        let mut process = self.spawner.spawn(Host::Clients, command)?;
        let (stdin, stdout) = process
            .child
            .stdin
            .take()
            .zip(process.child.stdout.take())
            .context("no pipes")?;
        Ok(Adapter {
            process,
            stdin,
            stdout: BufReader::new(stdout),
            line: Vec::new(),
            last_id: 0,
            owing_since: None,
        })
    }
}

/// One running adapter, which talks to one node.
pub(super) struct Adapter {
    process: Process,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    line: Vec<u8>,
    last_id: u64,
    owing_since: Option<Instant>,
}

pub(super) async fn execute(
    running: &mut HashMap<NodeId, Adapter>,
    adapters: &Adapters,
    call: Call<'_>,
) -> Result<Success, Failure> {
    let adapter = match running.entry(call.node) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            let started = adapters.start(call.node);
            entry.insert(started.map_err(|error| {
                Failure::Refused(format!("the adapter did not start: {error:#}"))
            })?)
        }
    };
    let owing_since = *adapter.owing_since.get_or_insert_with(Instant::now);
    let cause = match timeout_at(call.deadline, adapter.exchange(call)).await {
        Ok(Ok(outcome)) => return outcome,
        Ok(Err(error)) => format!("the adapter {error:#}"),
        Err(_) if owing_since.elapsed() < LONGEST_SILENCE => {
            return Err(Failure::Unknown(
                "timeout: the adapter did not answer".into(),
            ));
        }
        Err(_) => format!("the adapter hung: it answered nothing in time for {LONGEST_SILENCE:?}"),
    };
    running.remove(&call.node);
    Err(Failure::Unknown(cause))
}

impl Adapter {
    async fn exchange(&mut self, call: Call<'_>) -> Result<Result<Success, Failure>> {
        self.last_id += 1;
        let request = json!({
            "id": self.last_id,
            "f": call.operation.function(),
            "key": call.key,
            "value": call.operation.value(),
            "reads": call.tier,
            "timeout_ms": call.deadline.duration_since(Instant::now()).as_millis() as u64,
        });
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
                    return outcome(call.operation, &reply)
                        .with_context(|| format!("printed \"{}\"", excerpt(&line)));
                }
                _ => bail!(
                    "printed \"{}\", which is not a JSON object with the request's id",
                    excerpt(&line)
                ),
            }
        }
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        self.process.handle().kill();
    }
}

fn outcome(operation: Operation, reply: &Value) -> Result<Result<Success, Failure>> {
    let error = reply["error"].as_str().map(|text| excerpt(text.as_bytes()));
    Ok(match reply["type"].as_str() {
        Some("ok") => {
            // Taking a missing value for nil, or "3" for another value than 3, would raise a false alarm.
            let value = reply
                .get("value")
                .filter(|value| value.is_null() || value.is_i64());
            ensure!(
                operation != Operation::Read || value.is_some(),
                "a read's `value` must be an integer or null"
            );
            let revision = &reply["revision"];
            ensure!(
                revision.is_null() || revision.is_u64(),
                "`revision` must be a whole number"
            );
            Ok(Success {
                value: value.cloned().unwrap_or_default(),
                revision: revision.as_u64(),
            })
        }
        Some("fail") if error.is_none() && matches!(operation, Operation::Cas(..)) => {
            Err(Failure::Mismatch)
        }
        Some("fail") => Err(Failure::Refused(
            error.unwrap_or("the adapter gave no cause".into()),
        )),
        Some("info") => Err(Failure::Unknown(
            error.unwrap_or("the adapter gave no cause".into()),
        )),
        _ => bail!("`type` must be ok, fail or info"),
    })
}
