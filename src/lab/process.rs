//! Programs in the lab: starting, pausing and killing them.

use std::ffi::{CString, OsStr};
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::unistd::{self, Pid, User};
use tokio::process::{Child, Command};

use super::identity::{
    Account, CAP_DAC_READ_SEARCH, CAP_NET_ADMIN, CAP_NET_RAW, CAP_SYS_ADMIN, Capabilities,
};
use super::mounts;
use super::namespace::Namespace;

const SIGNAL_DEADLINE: Duration = Duration::from_secs(30);

/// A program that a [`Spawner`](super::Spawner) started.
#[derive(Debug)]
pub struct Process {
    pub child: Child,
    group: Pid,
}

impl Process {
    pub fn handle(&self) -> Handle {
        Handle { group: self.group }
    }
}

/// Acts on a process and on the rest of its process group.
#[derive(Clone, Debug)]
pub struct Handle {
    group: Pid,
}

impl Handle {
    /// Returns once every thread has stopped. It is an error if the process has ended.
    pub async fn pause(&self) -> Result<()> {
        // A thread in D cannot run the program again before it stops, and may stay there: the
        // parent of a vfork waits in D for its stopped child.
        self.signal(Signal::SIGSTOP, |state| matches!(state, 'T' | 't' | 'D'))
            .await
    }

    /// Returns once no thread is stopped. It is an error if the process has ended.
    pub async fn resume(&self) -> Result<()> {
        self.signal(Signal::SIGCONT, |state| state != 'T').await
    }

    /// Sends SIGKILL to whatever is left. Wait on the child to know that it is gone.
    pub fn kill(&self) {
        let _ = killpg(self.group, Signal::SIGKILL);
    }

    async fn signal(&self, signal: Signal, obeys: fn(char) -> bool) -> Result<()> {
        let deadline = Instant::now() + SIGNAL_DEADLINE;
        loop {
            let states = killpg(self.group, signal).map(|()| self.thread_states());
            let states = states.unwrap_or_default();
            ensure!(!states.is_empty(), "the process has already ended");
            if states.into_iter().all(obeys) {
                return Ok(());
            }
            ensure!(
                Instant::now() < deadline,
                "the process did not obey {signal} within {SIGNAL_DEADLINE:?}"
            );
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// The state letter of each living thread in the group. /proc lists only the lab.
    fn thread_states(&self) -> Vec<char> {
        let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        list("/proc".into())
            .filter(|entry| {
                let pid = entry
                    .file_name()
                    .to_string_lossy()
                    .parse()
                    .map(Pid::from_raw);
                pid.is_ok_and(|pid| unistd::getpgid(Some(pid)) == Ok(self.group))
            })
            .flat_map(|process| list(process.path().join("task")))
            .filter_map(|thread| {
                let stat = fs::read(thread.path().join("stat")).ok()?;
                let name_end = stat.iter().rposition(|&byte| byte == b')')?;
                stat.get(name_end + 2).copied().map(char::from)
            })
            .filter(|state| !matches!(state, 'Z' | 'X'))
            .collect()
    }
}

pub(super) fn spawn(
    network: &Namespace,
    account: Option<Account>,
    mut command: Command,
) -> Result<Process> {
    let name = Path::new(command.as_std().get_program()).to_owned();
    let failure = || format!("cannot start {}", name.display());
    let view = match account {
        Some(account) => view_for(account, command.as_std()).with_context(failure)?,
        None => None,
    };
    let network = network.as_fd().try_clone_to_owned()?;
    let prepare = move || {
        unistd::setsid()?;
        setns(&network, CloneFlags::CLONE_NEWNET)?;
        if let Some((mounts, folder)) = &view {
            setns(mounts, CloneFlags::CLONE_NEWNS)?;
            unistd::chdir(folder.as_c_str())?;
        }
        if let Some(account) = account {
            account.assume(&[])?;
        }
        Capabilities::renounce()
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
    let child = command.spawn().with_context(failure)?;
    let group = Pid::from_raw(child.id().with_context(failure)?.try_into()?);
    Ok(Process { child, group })
}

/// Mounts through which `account` reaches what the command names, and its working directory there.
fn view_for(
    account: Account,
    command: &std::process::Command,
) -> Result<Option<(fs::File, CString)>> {
    let here = env::current_dir().unwrap_or_else(|_| "/".into());
    let folder = here.join(command.get_current_dir().unwrap_or(&here));
    let search = match command.get_envs().find(|(name, _)| *name == "PATH") {
        Some((_, value)) => value.map(OsStr::to_owned),
        None => env::var_os("PATH"),
    };
    let Ok(program) = which::which_in(command.get_program(), search, &folder) else {
        // In a closed folder exec would report a missing file as a forbidden one.
        if command.get_program().as_bytes().contains(&b'/') {
            folder.join(command.get_program()).metadata()?;
        }
        return Ok(None);
    };
    let paths: Vec<_> = command
        .get_args()
        .filter_map(|word| word.as_bytes().rsplit(|&byte| byte == b'=').next())
        .map(|word| folder.join(OsStr::from_bytes(word)))
        .chain([folder.clone()])
        .filter(|path| path.exists())
        .collect();
    let view = mounts::view_for(account, &program, &paths)?;
    let folder = CString::new(folder.into_os_string().into_vec())?;
    Ok(view.map(|view| (view, folder)))
}

pub(super) fn prepare_guest(account: Option<Account>, foreground: bool, command: &mut Command) {
    let mut groups = Vec::new();
    if let Some(user) = account.and_then(|account| User::from_uid(account.uid).ok()?) {
        command.env("HOME", &user.dir);
        command.env("USER", &user.name).env("LOGNAME", &user.name);
        let listed = CString::new(user.name).map(|name| unistd::getgrouplist(&name, user.gid));
        groups.extend(listed.into_iter().flatten().flatten());
    }
    let takes_terminal = foreground && io::stdin().is_terminal() && is_bare_shell(command.as_std());
    let prepare = move || {
        if takes_terminal {
            take_terminal()?;
        }
        if let Some(account) = account {
            prctl::set_keepcaps(true)?;
            account.assume(&groups)?;
        }
        // To enter nodes, to run ip, ping and tcpdump, and to find a netsplit under /root.
        Capabilities::bequeath(&[
            CAP_SYS_ADMIN,
            CAP_NET_ADMIN,
            CAP_NET_RAW,
            CAP_DAC_READ_SEARCH,
        ])
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
}

/// A shell with options at most, which will therefore be interactive.
fn is_bare_shell(command: &std::process::Command) -> bool {
    let name = Path::new(command.get_program()).file_name();
    let shells = fs::read_to_string("/etc/shells").unwrap_or_default();
    let mut shells = shells.lines().chain(["sh"]);
    shells.any(|shell| Path::new(shell).file_name() == name)
        && command
            .get_args()
            .all(|word| word.as_bytes().starts_with(b"-"))
}

/// Job control needs a foreground group that has a number inside the PID namespace.
fn take_terminal() -> nix::Result<()> {
    let own = unistd::getpid();
    unistd::setpgid(own, own)?;
    let mask = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: standard input stays open for the length of the call.
    // The caller may have redirected it, and then there is no terminal to take.
    let _ = unistd::tcsetpgrp(unsafe { BorrowedFd::borrow_raw(libc::STDIN_FILENO) }, own);
    mask.thread_set_mask()
}
