//! The user's application: its history lines, its roles, and the commands that end its run.
//!
//! A line is timed when it is read, which is after it was written. That is harmless for a
//! completion, but an operation must not take effect before its recorded invocation. So the
//! application waits for an empty line after each invocation, and is checked to have done so.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::recorder::{Recorder, event};
use super::tally::Tally;
use crate::check::Verdict;
use crate::history::{Event, EventType, Process, clip};
use crate::lab::{NodeId, Spawner};
use crate::store::CommandCheck;
use crate::system::{self, App, Cluster, Pipes};

const MAX_LINE_BYTES: u64 = 16 << 20;
const LONGEST_COMMAND: Duration = Duration::from_mins(10);

pub(super) struct Application {
    pub(super) app: App,
    recorder: Rc<Recorder>,
    next_process: Cell<u64>,
    pub(super) completions: Cell<u64>,
    pub(super) tally: Tally,
    /// The host that last claimed each role.
    claims: RefCell<BTreeMap<String, NodeId>>,
    /// The first line that broke the protocol, after which the history cannot be trusted.
    pub(super) mistake: RefCell<Option<String>>,
    readers: TaskTracker,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    role: Option<String>,
    #[serde(rename = "type")]
    kind: Option<EventType>,
    f: Option<String>,
    #[serde(default, deserialize_with = "present")]
    value: Option<Value>,
    key: Option<Value>,
    error: Option<String>,
}

/// Tells a null from a missing field.
fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}

/// One life of one program.
struct Reader {
    application: Rc<Application>,
    host: NodeId,
    process: u64,
    open: Option<Event>,
    /// Both ends of its standard input.
    input: (PipeReader, PipeWriter),
}

impl Application {
    pub(super) fn new(app: App, recorder: Rc<Recorder>) -> Rc<Application> {
        let readers = TaskTracker::new();
        // A closed tracker still takes tasks; closing only lets `wait` end when it is empty.
        readers.close();
        Rc::new(Application {
            app,
            recorder,
            next_process: Cell::new(0),
            completions: Cell::new(0),
            tally: Tally::default(),
            claims: RefCell::default(),
            mistake: RefCell::default(),
            readers,
        })
    }

    pub(super) fn hosts(&self) -> Vec<NodeId> {
        self.app.hosts.iter().map(|(host, _)| *host).collect()
    }

    pub(super) fn claims(&self) -> BTreeMap<String, NodeId> {
        self.claims.borrow().clone()
    }

    /// Connects a program on this host to the history, unless the application has nothing to say.
    pub(super) fn pipes(self: &Rc<Self>, host: NodeId) -> Option<Pipes> {
        let application = self.clone();
        let connect = move |command: &mut tokio::process::Command| {
            let (input, (output, its_output)) = (std::io::pipe()?, std::io::pipe()?);
            command.stdin(input.0.try_clone()?).stdout(its_output);
            let reader = Reader {
                application: application.clone(),
                host,
                process: application.new_process(),
                open: None,
                input,
            };
            let output = pipe::Receiver::from_owned_fd(output.into())?;
            spawn_local(application.readers.track_future(reader.run(output)));
            Ok(())
        };
        (self.app.model.is_some() || !self.app.roles.is_empty()).then(|| Rc::new(connect) as Pipes)
    }

    /// Ends the programs, and with them their open operations.
    pub(super) async fn stop(&self, cluster: &mut Cluster) {
        cluster.stop_hosts(&self.hosts()).await;
        self.readers.wait().await;
    }

    /// Runs the `final` command, if there is one.
    pub(super) async fn run_final(self: &Rc<Self>, spawner: &Spawner) -> Result<()> {
        let (Some(last), Some(connect)) = (&self.app.last, self.pipes(self.hosts()[0])) else {
            return Ok(());
        };
        let mut command = last.command();
        connect(&mut command)?;
        let finished = timeout(LONGEST_COMMAND, system::finish(command, spawner)).await;
        self.readers.wait().await;
        finished
            .context("it did not end in 10 minutes")??
            .success()
            .map(drop)
    }

    /// Runs the `check` command, if there is one.
    pub(super) async fn run_check(&self, spawner: &Spawner) -> Result<Option<CommandCheck>> {
        let Some(check) = &self.app.check else {
            return Ok(None);
        };
        let finished = timeout(LONGEST_COMMAND, check.run(spawner)).await;
        let finished = finished.context("it did not end in 10 minutes")??;
        Ok(Some(CommandCheck {
            command: check.to_string(),
            status: finished.status.to_string(),
            verdict: match finished.status.code() {
                Some(0) => Verdict::Valid,
                Some(1) => Verdict::Invalid,
                _ => Verdict::Unknown,
            },
            output: finished.last_lines(),
        }))
    }

    fn new_process(&self) -> u64 {
        self.next_process.replace(self.next_process.get() + 1)
    }
}

impl Reader {
    async fn run(mut self, output: pipe::Receiver) {
        let (mut output, mut line) = (BufReader::new(output), Vec::new());
        while let Ok(1..) = (&mut output)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .await
        {
            // A program that is killed may leave half a line.
            let is_cut_off = !line.ends_with(b"\n") && (line.len() as u64) < MAX_LINE_BYTES;
            let is_trusted = self.application.mistake.borrow().is_none();
            if is_trusted
                && !is_cut_off
                && !line.trim_ascii().is_empty()
                && let Err(error) = self.take(&line)
            {
                let shown = clip(String::from_utf8_lossy(&line).trim(), 200);
                let mistake = format!(
                    "the application on {} printed `{shown}`: {error:#}",
                    self.host
                );
                self.application.mistake.replace(Some(mistake));
            }
            line.clear();
        }
        if let Some(open) = self.open.take() {
            self.application.recorder.record_app(Event {
                kind: EventType::Info,
                error: Some("the application was stopped".into()),
                ..open
            });
        }
    }

    fn take(&mut self, line: &[u8]) -> Result<()> {
        ensure!(line.ends_with(b"\n"), "a line is at most 16 MiB long");
        let line: Line = serde_json::from_slice(line)
            .context("standard output is for history lines, and standard error for the log")?;
        let application = &self.application;
        if let Some(role) = &line.role {
            ensure!(
                application.app.roles.contains(role),
                "this role is not in the file's `roles`"
            );
            application
                .claims
                .borrow_mut()
                .insert(role.clone(), self.host);
        }
        match (line.kind, self.open.take()) {
            (None, open) => {
                self.open = open;
                ensure!(line.role.is_some(), "it has neither `type` nor `role`");
            }
            (Some(EventType::Invoke), None) => {
                let (process, f) = (
                    Process::Client(self.process),
                    line.f.context("it has no `f`")?,
                );
                let invocation = Event {
                    key: line.key,
                    node: Some(self.host.to_string()),
                    ..event(
                        process,
                        EventType::Invoke,
                        f.into(),
                        line.value.unwrap_or_default(),
                    )
                };
                application.recorder.record_app(invocation.clone());
                self.open = Some(invocation);
                self.input.1.write_all(b"\n")?;
            }
            (Some(EventType::Invoke), Some(_)) => bail!("its last operation has not ended"),
            (Some(_), None) => bail!("no operation is open"),
            (Some(kind), Some(open)) => {
                let mut input = [PollFd::new(self.input.0.as_fd(), PollFlags::POLLIN)];
                ensure!(
                    poll(&mut input, PollTimeout::ZERO)? == 0,
                    "after an invocation it must read a line from standard input before it acts"
                );
                ensure!(
                    line.f.is_none_or(|f| f == open.f),
                    "the open operation is `{}`",
                    open.f
                );
                let cause = line.error.as_deref().unwrap_or("it gave no cause");
                let failure = (kind != EventType::Ok).then_some(cause);
                application.tally.note(&open.f, failure);
                application.recorder.record_app(Event {
                    kind,
                    value: line.value.unwrap_or(open.value),
                    error: line.error,
                    ..open
                });
                application.completions.update(|count| count + 1);
                if kind == EventType::Info {
                    self.process = application.new_process();
                }
            }
        }
        Ok(())
    }
}
