//! Network namespaces.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};

use super::netlink::{self, Netlink};
use super::{NodeId, mounts};

const CURRENT: &str = "/proc/thread-self/ns/net";

pub(super) struct Namespace(File);

impl Namespace {
    pub fn current() -> Result<Namespace> {
        Ok(Namespace(File::open(CURRENT).context(CURRENT)?))
    }

    /// Makes a node's namespace, and publishes it for [`enter`].
    pub fn create(node: NodeId) -> Result<Namespace> {
        let path = published(node);
        File::create(&path)?;
        let _back = Return(Namespace::current()?);
        unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
        prepare_current()?;
        mounts::bind(Path::new(CURRENT), &path)?;
        Namespace::current()
    }

    pub fn within<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let _back = Return(Namespace::current()?);
        self.join()?;
        Ok(work())
    }

    fn join(&self) -> nix::Result<()> {
        setns(&self.0, CloneFlags::CLONE_NEWNET)
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Takes the thread back where it was.
struct Return(Namespace);

impl Drop for Return {
    fn drop(&mut self) {
        // Carrying on would put the clients on a node.
        self.0
            .join()
            .expect("cannot return to the runner's network namespace");
    }
}

/// Brings loopback up, and keeps IPv6 off later devices: link-local traffic would evade faults.
pub(super) fn prepare_current() -> Result<()> {
    Netlink::open()?
        .execute(netlink::set_up(netlink::LOOPBACK))
        .context("cannot bring up the loopback device")?;
    match fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1") {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        written => written.context("cannot turn IPv6 off"),
    }
}

/// Runs `work` on a thread that ends with it, so that it may leave namespaces for good.
pub(super) fn on_spare_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn published(node: NodeId) -> PathBuf {
    mounts::private(&format!("{node}.net"))
}

/// Moves the calling thread, and what it executes, onto a node of the lab that it runs in.
pub fn enter(node: NodeId) -> Result<()> {
    ensure!(
        published(NodeId::new(0)).exists(),
        "not inside a lab: start one with `netsplit lab`"
    );
    let path = published(node);
    ensure!(path.exists(), "this lab has no node {node}");
    Namespace(File::open(path)?)
        .join()
        .with_context(|| format!("cannot enter {node}"))
}
