//! Starting programs in the lab.

use std::env;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd;
use tokio::process::{Child, Command};

use super::clock::Clock;
use super::handle::Handle;
use super::host::{Host, NodeId};
use super::identity::{Account, Capabilities};
use super::namespace::{self, Namespace};
use super::network::Network;
use super::{storage, temporary, view};

/// A program that a [`Spawner`] started.
#[derive(Debug)]
pub struct Process {
    pub child: Child,
    handle: Handle,
}

impl Process {
    /// Acts on the program and all its descendants, and on no other program of its host.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

/// Starts programs in one lab.
#[derive(Clone)]
pub struct Spawner {
    network: Arc<Network>,
    account: Option<Account>,
    /// One for each node, or none.
    clocks: Arc<[Clock]>,
}

impl Spawner {
    pub(super) fn new(
        network: Arc<Network>,
        account: Option<Account>,
        clocks: Arc<[Clock]>,
    ) -> Spawner {
        Spawner {
            network,
            account,
            clocks,
        }
    }

    /// Starts a program on a host, without privileges and in a session of its own.
    pub fn spawn(&self, host: Host, mut command: Command) -> Result<Process> {
        if let Host::Node(node) = host
            && let Some(clock) = self.clock(node)
        {
            clock.attach(command.as_std_mut());
        }
        let name = Path::new(command.as_std().get_program()).to_owned();
        spawn(host, self.network.namespace(host)?, self.account, command)
            .with_context(|| format!("cannot start {}", name.display()))
    }

    /// The clocks that a node's programs get, if it has its own.
    pub fn clock(&self, node: NodeId) -> Option<&Clock> {
        self.clocks.get(node.index())
    }

    /// Acts on all the processes of a host, now and later: those that were spawned there and
    /// those that [`enter`](super::enter) it. Among the clients, the runner and its guest are spared.
    pub fn processes(&self, host: Host) -> Result<Handle> {
        Ok(Handle::of_host(self.network.namespace(host)?.inode()?)?)
    }

    /// Writes a file in the node's folder that belongs to the nodes' user, in place of any there.
    pub fn write_node_file(
        &self,
        node: NodeId,
        name: &str,
        content: impl AsRef<[u8]>,
    ) -> Result<()> {
        storage::write_file(node, name, content.as_ref(), self.account)
    }

    /// Leaves only these files, each a name and its content, in the node's folder. No later loss
    /// of power undoes that.
    pub fn reset_node_dir(&self, node: NodeId, files: &[(String, String)]) -> Result<()> {
        storage::reset(node, files, self.account).with_context(|| format!("cannot erase {node}"))
    }
}

fn spawn(
    host: Host,
    network: &Namespace,
    account: Option<Account>,
    mut command: Command,
) -> Result<Process> {
    let here = env::current_dir().unwrap_or_else(|_| "/".into());
    let folder = here.join(command.as_std().get_current_dir().unwrap_or(&here));
    let program = find_program(command.as_std(), &folder)?;
    let paths = named_paths(command.as_std(), &folder);
    let own_mounts = host != Host::Clients || account.is_some();

    // Made here and only joined by the child, which may do no more than system calls.
    let (uts, others) = namespace::on_spare_thread(|| {
        let open = |kind| File::open(format!("/proc/thread-self/ns/{kind}"));
        network.join()?;
        unshare(CloneFlags::CLONE_NEWUTS)?;
        let mut namespaces = vec![open("net")?, open("uts")?];
        if own_mounts {
            unshare(CloneFlags::CLONE_NEWNS)?;
            namespaces.push(open("mnt")?);
        }
        if let Some((account, program)) = account.zip(program.as_ref()) {
            view::open_up(account, program, &paths)?;
        }
        if host != Host::Clients {
            namespace::join_ipc(host)?;
            namespaces.push(open("ipc")?);
            temporary::mount(host, &[paths.as_slice(), program.as_slice()].concat())?;
        }
        Ok((open("uts")?, namespaces))
    })?;
    let folder = CString::new(folder.as_os_str().as_bytes())?;
    let prepare = move || {
        unistd::setsid()?;
        for namespace in &others {
            setns(namespace, CloneFlags::empty())?;
        }
        if own_mounts {
            unistd::chdir(folder.as_c_str())?;
        }
        if let Some(account) = account {
            account.assume(&[])?;
        }
        Capabilities::drop_all()
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
    let child = command.spawn()?;
    let pid = child.id().context("it has no process")?.try_into()?;
    let handle = Handle::of_program(uts, pid)?;
    Ok(Process { child, handle })
}

fn find_program(command: &std::process::Command, folder: &Path) -> Result<Option<PathBuf>> {
    let search = match command.get_envs().find(|(name, _)| *name == "PATH") {
        Some((_, value)) => value.map(OsStr::to_owned),
        None => env::var_os("PATH"),
    };
    let program = which::which_in(command.get_program(), search, folder).ok();
    // In a closed folder exec would report a missing file as a forbidden one.
    if program.is_none() && command.get_program().as_bytes().contains(&b'/') {
        folder.join(command.get_program()).metadata()?;
    }
    Ok(program)
}

/// The working directory, and the files that the arguments name.
fn named_paths(command: &std::process::Command, folder: &Path) -> Vec<PathBuf> {
    command
        .get_args()
        .filter_map(|word| word.as_bytes().rsplit(|&byte| byte == b'=').next())
        .map(|word| folder.join(OsStr::from_bytes(word)))
        .chain([folder.to_owned()])
        .filter(|path| path.exists())
        .collect()
}
