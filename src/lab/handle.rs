//! Pausing, resuming and killing every process of a program or of a host.
//!
//! A process can leave its group, its session and its parent, but not its namespaces. So a host's
//! processes are those in its network namespace, and each program gets a UTS namespace for no
//! other purpose than to mark its descendants.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};

use super::process_table::{self, Entry, Namespaces};

const SIGNAL_DEADLINE: Duration = Duration::from_secs(30);
const SHORTEST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(50);

/// Acts on a program with all its descendants, or on all the processes of a host.
#[derive(Clone, Debug)]
pub struct Handle(Arc<Selector>);

#[derive(Debug)]
struct Selector {
    scope: Scope,
    runner: Namespaces,
    /// The members at the last look, by number and start time. One that has made namespaces of
    /// its own is known only by its ancestors, and they may die first.
    known: Mutex<BTreeSet<(i32, u64)>>,
}

#[derive(Debug)]
enum Scope {
    /// The file is kept open so that no other namespace gets the same number.
    Program {
        uts: u64,
        _open: File,
    },
    Host {
        net: u64,
    },
}

/// What one look at the process table found.
struct Members {
    pids: BTreeSet<i32>,
    /// Arguments for kill(2) that reach them all: negative for a whole process group.
    targets: Vec<Pid>,
    /// Whether a process is exiting that can no longer be told from a member.
    unidentified_exit: bool,
}

impl Handle {
    pub(super) fn of_program(uts: File, pid: i32) -> io::Result<Handle> {
        let handle = Handle::new(Scope::Program {
            uts: uts.metadata()?.ino(),
            _open: uts,
        })?;
        let first = Entry::read(pid)?.map(|entry| (pid, entry.started));
        handle.0.known().extend(first);
        Ok(handle)
    }

    pub(super) fn of_host(net: u64) -> io::Result<Handle> {
        Handle::new(Scope::Host { net })
    }

    fn new(scope: Scope) -> io::Result<Handle> {
        Ok(Handle(Arc::new(Selector {
            scope,
            runner: Namespaces::of("thread-self")?,
            known: Mutex::default(),
        })))
    }

    /// Whether there is a process to act on.
    pub fn is_alive(&self) -> Result<bool> {
        Ok(!self.0.members()?.pids.is_empty())
    }

    /// Returns once every thread of every process has stopped. It is an error if there is none.
    pub async fn pause(&self) -> Result<()> {
        let deadline = Instant::now() + SIGNAL_DEADLINE;
        let mut stopped = BTreeSet::new();
        loop {
            let members = self.signal(Signal::SIGSTOP, deadline)?;
            // Only a look that began after all had stopped shows that none forked at the last moment.
            if members.pids.is_subset(&stopped) {
                return Ok(());
            }
            // A thread in D cannot run the program again before it stops, and may stay there: the
            // parent of a vfork waits in D for its stopped child.
            let has_stopped = |state| matches!(state, 'T' | 't' | 'D');
            if members.threads()?.into_values().all(has_stopped) {
                stopped = members.pids;
            } else {
                stopped.clear();
                tokio::time::sleep(SHORTEST_POLL).await;
            }
        }
    }

    /// Returns once every thread has run again. It is an error if there is no process.
    pub async fn resume(&self) -> Result<()> {
        let deadline = Instant::now() + SIGNAL_DEADLINE;
        let mut resumed = BTreeSet::new();
        loop {
            let threads = self.signal(Signal::SIGCONT, deadline)?.threads()?;
            // A traced thread stops in `t` again and again, so one sight of it running is enough.
            let running = threads
                .iter()
                .filter(|(_, state)| !matches!(state, 'T' | 't'));
            resumed.extend(running.map(|(&id, _)| id));
            if threads.keys().all(|id| resumed.contains(id)) {
                return Ok(());
            }
            tokio::time::sleep(SHORTEST_POLL).await;
        }
    }

    /// Sends SIGKILL to whatever is left. [`Handle::gone`] tells when that has taken effect.
    pub fn kill(&self) {
        let mut killed = BTreeSet::new();
        // A process cannot fork once SIGKILL is sent to it, so this ends.
        loop {
            let Ok(members) = self.0.members() else {
                for &(pid, _) in self.0.known().iter() {
                    let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
                }
                return;
            };
            if members.pids.is_subset(&killed) {
                return;
            }
            members.kill();
            killed.extend(members.pids);
        }
    }

    /// Returns once no process is left, and so their ports and locks are free.
    pub async fn gone(&self) {
        let is_empty = |members: Members| members.pids.is_empty() && !members.unidentified_exit;
        let started = Instant::now();
        while !self.0.members().is_ok_and(is_empty) {
            tokio::time::sleep((started.elapsed() / 8).clamp(SHORTEST_POLL, LONGEST_POLL)).await;
        }
    }

    fn signal(&self, signal: Signal, deadline: Instant) -> Result<Members> {
        ensure!(
            Instant::now() < deadline,
            "the process did not obey {signal} within {SIGNAL_DEADLINE:?}"
        );
        let members = self.0.members()?;
        ensure!(!members.pids.is_empty(), "the process has already ended");
        members.send(signal);
        Ok(members)
    }
}

impl Selector {
    fn known(&self) -> MutexGuard<'_, BTreeSet<(i32, u64)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn members(&self) -> io::Result<Members> {
        let table = process_table::processes()?;
        let mut known = self.known();
        let (members, others): (Vec<_>, Vec<_>) = table
            .values()
            .partition(|entry| self.includes(entry, &table, &known));
        *known = members
            .iter()
            .map(|entry| (entry.pid, entry.started))
            .collect();

        // A signal to a group also reaches a child that is being forked at that moment.
        let shared: BTreeSet<_> = others.iter().map(|entry| entry.group).collect();
        let target = |entry: &&Entry| match entry.group {
            group if group > 1 && !shared.contains(&group) => -group,
            _ => entry.pid,
        };
        let mut targets: Vec<_> = members.iter().map(target).collect();
        targets.sort_by_key(|target| (target.abs(), *target));
        targets.dedup();
        Ok(Members {
            pids: members.iter().map(|entry| entry.pid).collect(),
            targets: targets.into_iter().map(Pid::from_raw).collect(),
            unidentified_exit: others
                .iter()
                .any(|entry| entry.exiting && entry.namespaces.is_none()),
        })
    }

    fn includes(
        &self,
        entry: &Entry,
        table: &BTreeMap<i32, Entry>,
        known: &BTreeSet<(i32, u64)>,
    ) -> bool {
        let ancestors = std::iter::successors(Some(entry), |entry| table.get(&entry.parent));
        let decide = |entry: &Entry| match entry.namespaces {
            // A thread of the runner may be visiting a node.
            _ if entry.pid == getpid().as_raw() => Some(false),
            // The supervisors and the guest share the clients' network.
            Some(namespaces) if namespaces == self.runner => Some(false),
            Some(namespaces) if self.scope.matches(namespaces) => Some(true),
            // Without privileges, the only way out of a namespace is through a new user namespace.
            Some(namespaces) if namespaces.user == self.runner.user => Some(false),
            _ => known.contains(&(entry.pid, entry.started)).then_some(true),
        };
        ancestors.take(table.len()).find_map(decide) == Some(true)
    }
}

impl Scope {
    fn matches(&self, namespaces: Namespaces) -> bool {
        match *self {
            Scope::Program { uts, .. } => namespaces.uts == uts,
            Scope::Host { net } => namespaces.net == net,
        }
    }
}

impl Members {
    /// Parents stop first and are last to go on or die. So they never see a child stopped, and
    /// no stopped child is orphaned, which would wake it with SIGHUP.
    fn send(&self, signal: Signal) {
        let mut targets = self.targets.clone();
        if signal != Signal::SIGSTOP {
            targets.reverse();
        }
        for target in targets {
            // It may have ended since the look.
            let _ = kill(target, signal);
        }
    }

    fn kill(&self) {
        // As in a crash, none may live to react to the death of another.
        if self.targets.len() > 1 {
            self.send(Signal::SIGSTOP);
        }
        self.send(Signal::SIGKILL);
        // One may have left its group since the look, as a daemon does when it starts.
        for &pid in &self.pids {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }

    fn threads(&self) -> io::Result<BTreeMap<i32, char>> {
        let mut threads = BTreeMap::new();
        for &pid in &self.pids {
            threads.extend(process_table::threads(pid)?);
        }
        Ok(threads)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::Command;

    use super::*;

    #[test]
    fn a_member_that_has_left_its_group_since_the_look_is_killed_too() {
        let start = || Command::new("sleep").arg("5").process_group(0).spawn();
        let children = [start().unwrap(), start().unwrap()];
        let [stayed, left] = children.each_ref().map(|child| child.id() as i32);
        let members = Members {
            pids: [stayed, left].into(),
            targets: vec![Pid::from_raw(-stayed)],
            unidentified_exit: false,
        };
        members.kill();
        let signals = children.map(|mut child| child.wait().unwrap().signal());
        assert_eq!(signals, [Some(libc::SIGKILL); 2]);
    }
}
