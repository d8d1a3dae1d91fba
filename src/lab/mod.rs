//! Network namespaces joined by a bridge, faults on each directed link, and node processes.
//!
//! Call [`isolate`] before any thread starts, then build one [`Lab`]. Everything that the lab
//! makes lives in namespaces that end with the process.
#![allow(unsafe_code)]

mod doctor;
mod host;
mod identity;
mod isolation;
mod links;
mod mounts;
mod namespace;
mod netem;
mod netlink;
mod network;
mod probe;
mod process;
mod relay;
mod state;
mod storage;
mod supervisor;
mod tap;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use doctor::{Finding, available_megabytes, diagnose};
pub use host::{Host, Link, MAX_NODES, NodeId, OBSERVER, ParseHostError};
pub use identity::act_as_invoker;
pub use isolation::{Isolation, isolate};
pub use namespace::enter;
pub use netem::NetemMissing;
pub use process::{Handle, Process};
pub use relay::RelayReport;
pub use state::{LinkState, MAX_DELAY, MAX_JITTER, REORDER_DELAY};

/// What carries out delay, jitter, loss, duplication, reordering, corruption and rate limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Shaper {
    /// A thread of netsplit's own: works on any kernel and counts what it did
    #[default]
    Relay,
    /// The kernel's sch_netem: keeps better time on a busy machine
    Netem,
}

#[derive(Clone, Debug)]
pub struct Config {
    /// From 1 to [`MAX_NODES`].
    pub nodes: usize,
    /// Decides which packets are lost, duplicated and so on.
    pub seed: u64,
    pub shaper: Shaper,
    /// A folder on a real disk in which to keep the nodes' data, instead of in memory.
    pub data_dir: Option<PathBuf>,
}

/// The nodes' namespaces and the links between them. The caller's sockets are [`Host::Clients`].
pub struct Lab {
    network: Arc<network::Network>,
    links: links::Links,
    storage: storage::Storage,
    accounts: identity::Accounts,
    foreground: bool,
}

impl Lab {
    /// Wires the lab and waits until packets flow. A process has one lab in its life.
    pub async fn new(isolation: &Isolation, config: Config) -> Result<Lab> {
        ensure!(
            (1..=MAX_NODES).contains(&config.nodes),
            "a lab has 1 to {MAX_NODES} nodes, not {}",
            config.nodes
        );
        if config.shaper == Shaper::Netem {
            netem::require()?;
        }
        let accounts = identity::Accounts::current();
        isolation.claim()?;
        let storage = storage::Storage::new(isolation, &config, accounts.node)?;
        let network = network::Network::wire(&config).context("cannot wire the lab")?;
        let links = links::Links::new(&network, &config).await?;
        Ok(Lab {
            network: Arc::new(network),
            links,
            storage,
            accounts,
            foreground: isolation.foreground,
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        (0..self.network.nodes()).map(NodeId::new)
    }

    /// Gives each listed link its new state, and proves with a probe that each change took effect.
    ///
    /// Nothing changes if a link or a state is invalid. If a link is listed twice, the last counts.
    pub async fn set_links(&mut self, states: &[(Link, LinkState)]) -> Result<()> {
        self.links.set(states).await
    }

    /// Ends the wait of packets that a delay or a rate still keeps: the relay sends them, and netem
    /// drops them. Otherwise later packets queue behind them, even on a healed link.
    pub fn clear_backlogs(&mut self) -> Result<()> {
        self.links.clear_backlogs()
    }

    /// What the relay has done so far.
    pub fn relay_report(&self) -> RelayReport {
        self.links.report()
    }

    /// The node's own folder, empty at first. The node can read what the caller writes there.
    pub fn node_dir(&self, node: NodeId) -> PathBuf {
        storage::node_dir(node)
    }

    /// Why this machine, and not the database, may be to blame for a node's death.
    /// The kernel counts its kills for the whole machine, so they explain only a SIGKILL.
    pub fn exhausted(&self, by_sigkill: bool) -> Option<String> {
        self.storage.exhausted(by_sigkill)
    }

    /// A way to start programs in this lab.
    pub fn spawner(&self) -> Spawner {
        Spawner {
            network: self.network.clone(),
            account: self.accounts.node,
        }
    }

    /// Prepares the user's own shell or command to run among the clients and to [`enter`] nodes.
    pub fn guest(&self, command: &mut tokio::process::Command) {
        process::prepare_guest(self.accounts.guest, self.foreground, command);
    }

    /// Runs `work` on a host. Sockets that it opens stay on that host.
    pub fn within<T>(&self, host: Host, work: impl FnOnce() -> T) -> Result<T> {
        self.network.namespace(host)?.within(work)
    }
}

/// Starts programs in one lab.
#[derive(Clone)]
pub struct Spawner {
    network: Arc<network::Network>,
    account: Option<identity::Account>,
}

impl Spawner {
    /// Starts a program on a host, without privileges and in a session of its own.
    pub fn spawn(&self, host: Host, command: tokio::process::Command) -> Result<Process> {
        process::spawn(self.network.namespace(host)?, self.account, command)
    }
}

/// A folder for the lab's owner and the programs that it starts. It exists nowhere else.
pub fn scratch_dir() -> PathBuf {
    mounts::private("scratch")
}
