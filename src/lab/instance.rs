//! The lab as a whole: what its owner can ask of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::clock::{self, Clock};
use super::config::{Config, Shaper};
use super::handle::Handle;
use super::host::{Host, MAX_NODES, NodeId, Traffic};
use super::isolation::Isolation;
use super::process::Spawner;
use super::relay::RelayReport;
use super::state::LinkState;
use super::volume::Volume;
use super::{
    doctor, exhaustion, guest, identity, links, mounts, netem, network, reset, storage, tcp,
};

/// The nodes' namespaces and the links between them. The caller's sockets are [`Host::Clients`].
pub struct Lab {
    network: Arc<network::Network>,
    links: links::Links,
    baseline: exhaustion::Baseline,
    accounts: identity::Accounts,
    foreground: bool,
    config: Config,
    /// One for each node, or none.
    volumes: Vec<Arc<Volume>>,
    /// Likewise.
    clocks: Arc<[Clock]>,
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
        storage::create(isolation, &config, accounts.node)?;
        let network = network::Network::wire(&config).context("cannot wire the lab")?;
        let links = links::Links::new(&network, &config).await?;
        Ok(Lab {
            network: Arc::new(network),
            links,
            volumes: Vec::new(),
            clocks: Arc::default(),
            baseline: exhaustion::Baseline::new(config.data_dir.clone()),
            config,
            accounts,
            foreground: isolation.foreground,
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        (0..self.network.nodes()).map(NodeId::new)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether the nodes' folders are on the lab's tmpfs, and so neither on a disk nor on volumes.
    pub fn keeps_data_on_tmpfs(&self) -> bool {
        self.config.data_dir.is_none() && self.volumes.is_empty()
    }

    /// Makes each node's folder a [`Volume`]. Call it before anything is written there.
    pub fn mount_volumes(&mut self) -> Result<()> {
        self.config.allows_volumes()?;
        let memory = doctor::available_megabytes().context("cannot read /proc/meminfo")?;
        let capacity = memory * 750_000 / self.network.nodes() as u64;
        let mount = |node| Volume::mount(&storage::node_dir(node), capacity).map(Arc::new);
        self.volumes = self.nodes().map(mount).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn volume(&self, node: NodeId) -> Option<&Arc<Volume>> {
        self.volumes.get(node.index())
    }

    /// Gives each node a [`Clock`], for the programs that later [`Spawner`]s start there.
    pub fn start_clocks(&mut self) -> Result<()> {
        clock::try_out(&mounts::private("trial.clock"))?;
        let start = |node| Clock::new(&mounts::private(&format!("{node}.clock")));
        self.clocks = self.nodes().map(start).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn clock(&self, node: NodeId) -> Option<&Clock> {
        self.clocks.get(node.index())
    }

    /// Gives each listed link its new state, and proves with a probe that each change took effect.
    ///
    /// Nothing changes if a link or a state is invalid. If a link is listed twice, the last counts.
    ///
    /// A state is for a whole [`Link`](super::Link), or for the [`Traffic`] of one of its ports.
    /// These keep their states apart, until each is set to the default. A packet meets the faults
    /// of its ports and then those of its link, so delays add up.
    pub async fn set_links(
        &mut self,
        states: &[(impl Into<Traffic> + Copy, LinkState)],
    ) -> Result<()> {
        let states = states.iter().map(|&(link, state)| (link.into(), state));
        self.links.set(&Vec::from_iter(states)).await
    }

    /// Resets the TCP connections that use these links or ports, whichever end opened them and
    /// whatever faults the links have. Returns their number, once both ends of each have seen it.
    pub async fn reset_connections(&self, traffic: &[Traffic]) -> Result<usize> {
        reset::reset(&self.network, traffic).await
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

    /// Where a packet has met a fault that was narrowed to a port, since this was last called.
    pub fn take_port_hits(&self) -> BTreeSet<Traffic> {
        self.links.take_port_hits()
    }

    /// Why this machine, and not the database, may be to blame for a node's death.
    /// The kernel counts its kills for the whole machine, so they explain only a SIGKILL.
    pub fn exhausted(&self, by_sigkill: bool) -> Option<String> {
        let full = || exhaustion::full_volume(&self.volumes);
        self.baseline.shortage(by_sigkill).or_else(full)
    }

    /// Like [`Lab::exhausted`], but also believes the dead node's log, since its death may have
    /// freed what it lacked. Give the lines that tell of the death: its first fatal line and its last.
    pub fn exhausted_with_log(&self, by_sigkill: bool, log: &[impl AsRef<str>]) -> Option<String> {
        // An ENOSPC that a fault made up says nothing of the machine.
        let has_failed_calls = self.volumes.iter().any(|it| it.effects().failed > 0);
        let is_ours =
            |line: &str| has_failed_calls && line.to_lowercase().contains("no space left");
        let log: Vec<_> = log.iter().filter(|line| !is_ours(line.as_ref())).collect();
        self.exhausted(by_sigkill)
            .or_else(|| exhaustion::shortage_in_log(&log))
    }

    /// A view of TCP's timers on all hosts, which another thread can read.
    pub fn tcp_timers(&self) -> tcp::TcpTimers {
        tcp::TcpTimers(self.network.clone())
    }

    /// Makes the lab's TCP retry at least once a second, on sockets that are opened from now on.
    /// Returns false, and changes nothing, on a kernel before Linux 6.15.
    pub fn cap_tcp_backoff(&self) -> Result<bool> {
        tcp::cap_backoff(&self.network)
    }

    /// All the processes of a host, now and later: see [`Spawner::processes`].
    pub fn processes(&self, host: Host) -> Result<Handle> {
        self.spawner().processes(host)
    }

    /// A way to start programs in this lab.
    pub fn spawner(&self) -> Spawner {
        Spawner::new(
            self.network.clone(),
            self.accounts.node,
            self.clocks.clone(),
        )
    }

    /// Prepares the user's own shell or command to run among the clients and to [`enter`](super::enter)
    /// nodes. It gets no proxy variables.
    pub fn guest(&self, command: &mut tokio::process::Command) {
        guest::prepare(self.accounts.guest, self.foreground, command);
    }

    /// Runs `work` on a host. Sockets that it opens stay on that host.
    pub fn within<T>(&self, host: Host, work: impl FnOnce() -> T) -> Result<T> {
        self.network.namespace(host)?.within(work)
    }
}
