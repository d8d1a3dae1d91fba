//! One long-running program on a host, and how its death is judged.

use std::cell::{Cell, RefCell};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;
use tokio::task::{JoinHandle, spawn_local};

use super::definition::NodeSpec;
use super::log::{Log, quote};
use super::program::server_command;
use crate::lab::{self, Handle, Host, NodeId, Spawner};
use crate::plan::{Ending, Kind};

/// A death that no step asked for and no fault excuses.
#[derive(Clone, Debug)]
pub struct Exit {
    /// The node.
    pub node: NodeId,
    /// The process's name, unless it is the node's server.
    pub process: Option<String>,
    /// Its exit status or signal, in words, after that name.
    pub status: String,
    /// The first panic or fatal line that it printed as it died.
    pub fatal_line: Option<String>,
    /// Its log from that line on, or else the last lines.
    pub log: Vec<String>,
}

impl Exit {
    /// The lines of its log, under a heading and each on a line of its own.
    pub fn quote(&self) -> String {
        let verb = match self.fatal_line {
            Some(_) => "says",
            None => "ends",
        };
        quote("Its log", verb, &self.log)
    }
}

/// The exits that nobody has dealt with yet.
pub type Exits = Rc<RefCell<Vec<Exit>>>;

/// How a process came to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// By [`Cluster::kill`](super::Cluster::kill).
    Asked,
    /// By any other SIGKILL.
    Sigkill,
    /// By its own exit, or by another signal.
    Other,
}

/// Is told each time that one of a node's processes has gone, and whether the node is a member.
/// It may name a fault that excuses the death.
pub type AfterExit = Rc<dyn Fn(Death, bool) -> Option<Kind>>;

/// Gives a command that is about to start its standard input and output.
pub type Pipes = Rc<dyn Fn(&mut Command) -> Result<()>>;

/// The faults that may excuse the deaths on one host.
#[derive(Default)]
pub(super) struct Excuses {
    /// The fault through which it is no member.
    pub(super) outside: Cell<Option<Kind>>,
    pub(super) after_exit: RefCell<Vec<AfterExit>>,
    /// How many processes have been started, which gives each a number.
    started: Cell<u64>,
    /// The last fault that was named, and `started` at that time. A fault that ends all the host's
    /// processes is named only to the first of them, and so counts for all that had started by then.
    latest: Cell<Option<(Kind, u64)>>,
}

impl Excuses {
    fn note_start(&self) -> u64 {
        self.started.update(|started| started + 1);
        self.started.get()
    }

    /// Tells every family of the death of the process with this number, and returns its excuse.
    fn judge(&self, process: u64, death: Death, outside: Option<Kind>) -> Option<Kind> {
        for judge in self.after_exit.borrow().iter() {
            if let Some(kind) = judge(death, outside.is_none()) {
                self.latest.set(Some((kind, self.started.get())));
            }
        }
        let latest = self.latest.get().filter(|&(_, last)| process <= last);
        outside.or(latest.map(|(kind, _)| kind))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum State {
    /// Not started yet, or an application that has done its work.
    #[default]
    Absent,
    Running,
    Paused(Kind),
    Down(Kind),
    /// Dead without an excuse.
    Crashed,
}

/// What a host runs under one name.
pub enum Purpose {
    /// The node's server, which the system specifies anew for each start.
    Server,
    /// A further process of a node.
    Companion(NodeSpec),
    /// The user's application, which may end with status 0 when it likes.
    Application(NodeSpec, Option<Pipes>),
    /// Nothing of its own. Faults still reach the adapters that run there.
    Clients,
}

pub(super) struct Process {
    pub(super) name: String,
    pub(super) purpose: Purpose,
    pub(super) log: Option<Log>,
    pub(super) state: Rc<Cell<State>>,
    running: Option<(Handle, JoinHandle<()>)>,
}

impl State {
    pub(super) fn stopped_by(self) -> Option<Kind> {
        match self {
            State::Paused(kind) | State::Down(kind) => Some(kind),
            State::Absent | State::Running | State::Crashed => None,
        }
    }

    /// Whether it is down because its node was removed from the cluster.
    pub(super) fn is_retired(self) -> bool {
        matches!(self, State::Down(kind) if kind.ended_by == Some(Ending::Rejoin))
    }
}

impl Process {
    pub(super) fn new(name: &str, purpose: Purpose, log: Option<Log>) -> Process {
        Process {
            name: name.into(),
            purpose,
            log,
            state: Rc::default(),
            running: None,
        }
    }

    /// `server` is the specification of the node's server, where the host has one.
    pub(super) fn start(
        &mut self,
        node: NodeId,
        server: Option<&NodeSpec>,
        spawner: &Spawner,
        excuses: &Rc<Excuses>,
        exits: &Exits,
    ) -> Result<()> {
        let spec = match &self.purpose {
            Purpose::Companion(spec) | Purpose::Application(spec, _) => Some(spec),
            Purpose::Server | Purpose::Clients => server,
        };
        let Some((spec, log)) = spec.zip(self.log.clone()) else {
            self.state.set(State::Running);
            return Ok(());
        };
        let (output, drained) = log.pipe()?;
        let mut command = server_command(&spec.program);
        command
            .envs(spec.env.clone())
            .args(&spec.args)
            .current_dir(lab::node_dir(node))
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        if let Purpose::Application(_, Some(pipes)) = &self.purpose {
            pipes(&mut command)?;
        }
        if spec.accepts_sparse_files {
            lab::refuse_preallocation(&mut command);
        }
        let mut process = spawner.spawn(Host::Node(node), command)?;

        self.state.set(State::Running);
        let number = excuses.note_start();
        let (state, excuses, exits) = (self.state.clone(), excuses.clone(), exits.clone());
        let name = (!matches!(self.purpose, Purpose::Server)).then(|| self.name.clone());
        let may_finish = matches!(self.purpose, Purpose::Application(..));
        let handle = process.handle();
        let exit = spawn_local(async move {
            let status = process.child.wait().await;
            process.handle().kill();
            // A node that fell just before our signal reached it still fell by itself.
            let signal = status.as_ref().ok().and_then(ExitStatusExt::signal);
            let death = match (signal, state.get()) {
                (Some(libc::SIGKILL), State::Down(_)) => Death::Asked,
                (Some(libc::SIGKILL), _) => Death::Sigkill,
                _ => Death::Other,
            };
            let outside = excuses.outside.get();
            process.handle().gone().await;
            let excuse = excuses.judge(number, death, outside);

            // Before the wait for its log, so that a restart meanwhile finds it down.
            let has_finished = may_finish && status.as_ref().is_ok_and(|status| status.success());
            let is_crash = death != Death::Asked && !has_finished && excuse.is_none();
            match excuse {
                _ if death == Death::Asked => {}
                _ if has_finished => state.set(State::Absent),
                Some(kind) => state.set(State::Down(kind)),
                None => {}
            }
            let _ = tokio::time::timeout(Duration::from_secs(2), drained).await;
            if is_crash {
                state.set(State::Crashed);
                let status =
                    status.map_or_else(|error| error.to_string(), |status| status.to_string());
                let fatal = log.fatal_lines();
                exits.borrow_mut().push(Exit {
                    node,
                    status: match &name {
                        Some(name) => format!("its {name}, {status}"),
                        None => status,
                    },
                    process: name,
                    fatal_line: fatal.iter().flatten().next().cloned(),
                    log: fatal.unwrap_or_else(|| log.last_lines()),
                });
            }
        });
        self.running = Some((handle, exit));
        Ok(())
    }

    pub(super) fn handle(&self) -> Option<Handle> {
        self.running.as_ref().map(|(handle, _)| handle.clone())
    }

    /// Returns the task that ends when the process is gone.
    pub(super) fn take_exit(&mut self) -> Option<JoinHandle<()>> {
        self.running.take().map(|(_, exit)| exit)
    }
}

/// Pauses or resumes processes, unless they have all ended. Says whether there were any.
pub async fn set_paused(processes: &Handle, is_paused: bool) -> Result<bool> {
    let outcome = match is_paused {
        true => processes.pause().await,
        false => processes.resume().await,
    };
    match outcome {
        Err(_) if !processes.is_alive()? => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAULT: Kind = Kind {
        name: "fault",
        ended_by: None,
    };

    #[test]
    fn any_family_may_excuse_the_processes_that_had_started_and_no_later_one() {
        let (excuses, has_struck) = (Excuses::default(), Cell::new(true));
        let judges: [AfterExit; 3] = [
            Rc::new(|_, _| None),
            Rc::new(move |_, _| has_struck.take().then_some(FAULT)),
            Rc::new(|_, _| None),
        ];
        excuses.after_exit.borrow_mut().extend(judges);
        let excuse = |process| excuses.judge(process, Death::Other, None);
        let (server, companion) = (excuses.note_start(), excuses.note_start());
        assert_eq!(excuse(companion), Some(FAULT));
        let next_companion = excuses.note_start();
        assert_eq!(excuse(server), Some(FAULT));
        assert_eq!(excuse(next_companion), None);
    }
}
