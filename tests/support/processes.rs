//! Watching a running netsplit from outside.

use std::fs;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Ended, eventually};

/// A command that is killed if the test ends first.
pub struct Running(Option<Child>);

impl Running {
    pub fn start(mut command: Command) -> Running {
        Running(Some(command.spawn().unwrap()))
    }

    pub fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn descendants(&self) -> Vec<u32> {
        let mut found = vec![self.pid()];
        let mut next = 0;
        while let Some(pid) = found.get(next) {
            let threads = fs::read_dir(format!("/proc/{pid}/task"))
                .into_iter()
                .flatten()
                .flatten();
            let children: String = threads
                .flat_map(|thread| fs::read_to_string(thread.path().join("children")))
                .collect();
            found.extend(
                children
                    .split_whitespace()
                    .map(|pid| pid.parse::<u32>().unwrap()),
            );
            next += 1;
        }
        found
    }

    /// The process that does the work: the first child of the lab's PID 1.
    pub fn runner(&self) -> Option<u32> {
        self.descendants().get(2).copied()
    }

    /// Its descendants that have this argument.
    pub fn with_argument(&self, argument: &str) -> Vec<u32> {
        let has_it = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.split('\0').any(|word| word == argument))
        };
        self.descendants().into_iter().filter(has_it).collect()
    }

    pub fn wait(mut self) -> Ended {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }

    /// Sends the signal, and asserts that every process under the command ends with it.
    pub fn end_with(self, signal: Signal) -> Ended {
        let descendants = self.descendants();
        send(self.pid(), signal);
        let ended = self.wait();
        let is_gone = |pid: &u32| matches!(state(*pid), None | Some('Z'));
        eventually("every process gone", || {
            descendants.iter().all(is_gone).then_some(())
        });
        ended
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

pub fn send(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// The letter that `ps` shows, unless the process is gone.
pub fn state(pid: u32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}
