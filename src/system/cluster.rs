//! The processes of every host: the nodes' servers, their companions, and the user's application.

use std::rc::Rc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use itertools::Itertools;
use tokio::task::{JoinHandle, spawn_blocking};

use super::client::Connection;
use super::definition::{NodeSpec, System};
use super::log::Log;
use super::members::Members;
use super::process::{AfterExit, Excuses, Exits, Process, Purpose, State, set_paused};
use crate::lab::{Handle, Host, Lab, NodeId, Spawner};
use crate::plan::Kind;

/// Why the processes are down at the end of a run.
const STOP: Kind = Kind {
    name: "stop",
    ended_by: None,
};

/// The processes of one lab.
///
/// A pause or a kill of a whole host also reaches the programs that were started there with `on`.
pub struct Cluster {
    system: Rc<dyn System>,
    /// For the requests that change its members.
    observer: Connection,
    spawner: Spawner,
    is_on_tmpfs: bool,
    hosts: Vec<HostState>,
    exits: Exits,
}

#[derive(Default)]
struct HostState {
    /// The first stands for the host.
    processes: Vec<Process>,
    has_files: bool,
    excuses: Rc<Excuses>,
    /// The members that it joined, if it has been erased.
    joined: Option<Vec<NodeId>>,
    erasing: Option<JoinHandle<Result<()>>>,
    is_upgraded: bool,
}

/// Some hosts' processes: all of them, or the one of this name.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    /// The hosts.
    pub nodes: &'a [NodeId],
    /// The process's name.
    pub process: Option<&'a str>,
}

impl<'a, Nodes: AsRef<[NodeId]> + ?Sized> From<&'a Nodes> for Selection<'a> {
    fn from(nodes: &'a Nodes) -> Selection<'a> {
        Selection {
            nodes: nodes.as_ref(),
            process: None,
        }
    }
}

impl Cluster {
    /// A cluster whose hosts have no process yet.
    pub fn new(system: Rc<dyn System>, lab: &Lab, observer: Connection) -> Cluster {
        Cluster {
            system,
            observer,
            spawner: lab.spawner(),
            is_on_tmpfs: lab.keeps_data_on_tmpfs(),
            hosts: lab.nodes().map(|_| HostState::default()).collect(),
            exits: Exits::default(),
        }
    }

    /// Gives a host one more process, which starts with it. A node's server comes first.
    pub fn add_process(&mut self, node: NodeId, name: &str, purpose: Purpose, log: Option<Log>) {
        let process = Process::new(name, purpose, log);
        if matches!(process.purpose, Purpose::Clients) {
            let state = process.state.clone();
            let is_stopped = move || state.get().stopped_by().is_some();
            self.observer.shared.add_host(node, Box::new(is_stopped));
        }
        self.hosts[node.index()].processes.push(process);
    }

    /// The system that its nodes run.
    pub fn system(&self) -> &Rc<dyn System> {
        &self.system
    }

    /// Where deaths without an excuse are reported.
    pub fn exits(&self) -> Exits {
        self.exits.clone()
    }

    /// Every process's log, with its host.
    pub fn logs(&self) -> impl Iterator<Item = (NodeId, &Log)> {
        self.numbered().flat_map(|(node, host)| {
            let logs = host.processes.iter().flat_map(|process| &process.log);
            logs.map(move |log| (node, log))
        })
    }

    /// The end of each of a host's logs.
    pub fn quote_logs(&self, node: NodeId) -> String {
        let quote = |process: &Process| {
            let name = match process.purpose {
                Purpose::Server => "Its log".into(),
                _ => format!("The log of its {}", process.name),
            };
            Some(process.log.as_ref()?.quote_end(&name))
        };
        let processes = &self.hosts[node.index()].processes;
        processes.iter().filter_map(quote).collect()
    }

    /// The hosts whose first process is paused or down, each with the kind of fault that made it so.
    pub fn stopped(&self) -> impl Iterator<Item = (NodeId, Kind)> {
        self.numbered()
            .filter_map(|(node, host)| Some((node, host.state().stopped_by()?)))
    }

    /// Each fault that keeps processes stopped, with their host, and their name unless it keeps
    /// all of that host's.
    pub fn stops(&self) -> Vec<(Kind, Option<&str>, NodeId)> {
        let mut stops = Vec::new();
        for (node, host) in self.numbered() {
            let kind = |process: &Process| process.state.get().stopped_by();
            let is_whole = host.processes.iter().map(kind).all_equal();
            stops.extend(host.processes.iter().filter_map(|process| {
                Some((kind(process)?, (!is_whole).then_some(&*process.name), node))
            }));
        }
        stops.dedup();
        stops
    }

    /// Whether a node's server is paused.
    pub fn is_paused(&self, node: NodeId) -> bool {
        matches!(self.hosts[node.index()].state(), State::Paused(_))
    }

    /// Lets a fault excuse the node's deaths. Every such function hears of each death.
    pub fn after_exit(&self, node: NodeId, judge: AfterExit) {
        let excuses = &self.hosts[node.index()].excuses;
        excuses.after_exit.borrow_mut().push(judge);
    }

    /// Starts those of a host's processes that do not run, its server as the system now specifies it.
    pub fn start(&mut self, node: NodeId) -> Result<()> {
        let wanted = |state| !matches!(state, State::Running | State::Paused(_));
        self.start_where((&[node]).into(), wanted).map(drop)
    }

    /// Pauses those of the processes that run, and says whether there were any.
    pub async fn pause(&mut self, chosen: impl Into<Selection<'_>>, kind: Kind) -> Result<bool> {
        let (chosen, wanted) = (chosen.into(), |state| state == State::Running);
        let mut changed = false;
        for (node, handle) in self.handles(chosen, wanted)? {
            let paused = set_paused(&handle, true).await;
            if paused.with_context(|| format!("cannot pause {node}"))? {
                changed |= self.mark(chosen.on(&node), wanted, State::Paused(kind));
            }
        }
        Ok(changed)
    }

    /// Resumes those of the processes that are paused, and says whether there were any.
    pub async fn resume(&mut self, chosen: impl Into<Selection<'_>>) -> Result<bool> {
        let (chosen, wanted) = (chosen.into(), |state| matches!(state, State::Paused(_)));
        let handles = self.handles(chosen, wanted)?;
        let changed = self.mark(chosen, wanted, State::Running);
        for (node, handle) in handles {
            self.end_freeze(node)?;
            let resumed = set_paused(&handle, false).await;
            resumed.with_context(|| format!("cannot resume {node}"))?;
        }
        Ok(changed)
    }

    /// Kills those of the processes that are not down yet, and says whether there were any.
    pub async fn kill(&mut self, chosen: impl Into<Selection<'_>>, kind: Kind) -> Result<bool> {
        let (chosen, wanted) = (chosen.into(), |state| {
            !matches!(state, State::Down(_) | State::Absent)
        });
        let handles = self.handles(chosen, wanted)?;
        let changed = self.mark(chosen, wanted, State::Down(kind));
        handles.iter().for_each(|(_, handle)| handle.kill());
        let places = self.select(chosen, |_| true);
        let exits = places
            .into_iter()
            .filter_map(|(node, at)| self.hosts[node.index()].processes[at].take_exit());
        try_join_all(exits.collect_vec()).await?;
        for (_, handle) in handles {
            handle.gone().await;
        }
        Ok(changed)
    }

    /// Starts those of the processes that are down but not removed, and says whether there were any.
    pub fn restart<'a>(&mut self, chosen: impl Into<Selection<'a>>) -> Result<bool> {
        let wanted = |state: State| matches!(state, State::Down(_)) && !state.is_retired();
        self.start_where(chosen.into(), wanted)
    }

    /// Counts the processes that have crashed as down through this fault, so that `restart` starts
    /// them. Says whether there were any.
    pub fn count_crashes_as(&mut self, kind: Kind) -> bool {
        let all = self.nodes_where(|_| true);
        self.mark(
            (&all).into(),
            |state| state == State::Crashed,
            State::Down(kind),
        )
    }

    /// Ends the processes of these hosts for good.
    pub async fn stop_hosts(&mut self, nodes: &[NodeId]) {
        let _ = self.kill(nodes, STOP).await;
        self.mark(nodes.into(), |_| true, State::Absent);
    }

    /// Ends every process, and completes its log.
    pub async fn stop(&mut self) {
        self.stop_hosts(&self.nodes_where(|_| true)).await;
        let processes = self.hosts.iter().flat_map(|host| &host.processes);
        processes
            .flat_map(|process| &process.log)
            .for_each(Log::finish);
    }

    fn start_where(&mut self, chosen: Selection<'_>, wanted: fn(State) -> bool) -> Result<bool> {
        let places = self.select(chosen, wanted);
        for &(node, at) in &places {
            self.end_freeze(node)?;
            let server = self.server(node)?;
            let host = &mut self.hosts[node.index()];
            // A server may rewrite its configuration, and then a restart must find that.
            if !std::mem::replace(&mut host.has_files, true) {
                for (name, content) in server.iter().flat_map(|spec| &spec.files) {
                    self.spawner.write_node_file(node, name, content)?;
                }
            }
            host.processes[at]
                .start(
                    node,
                    server.as_ref(),
                    &self.spawner,
                    &host.excuses,
                    &self.exits,
                )
                .with_context(|| format!("cannot start {node}"))?;
        }
        Ok(!places.is_empty())
    }

    /// A host has one clock, which may stand still only for as long as its first process is paused.
    fn end_freeze(&self, node: NodeId) -> Result<()> {
        match self.spawner.clock(node) {
            Some(clock) if clock.is_frozen() && !self.is_paused(node) => clock.set_frozen(false),
            _ => Ok(()),
        }
    }

    /// The host and position of each chosen process whose state is wanted.
    fn select(&self, chosen: Selection<'_>, wanted: fn(State) -> bool) -> Vec<(NodeId, usize)> {
        let is_chosen = |process: &Process| {
            wanted(process.state.get()) && chosen.process.is_none_or(|name| name == process.name)
        };
        let mut places = Vec::new();
        for &node in chosen.nodes {
            let processes = self.hosts[node.index()].processes.iter();
            places.extend(processes.positions(is_chosen).map(|at| (node, at)));
        }
        places
    }

    fn mark(&self, chosen: Selection<'_>, wanted: fn(State) -> bool, state: State) -> bool {
        let places = self.select(chosen, wanted);
        for &(node, at) in &places {
            self.hosts[node.index()].processes[at].state.set(state);
        }
        !places.is_empty()
    }

    /// What to signal on each host that has a chosen process whose state is wanted.
    fn handles(
        &self,
        chosen: Selection<'_>,
        wanted: fn(State) -> bool,
    ) -> Result<Vec<(NodeId, Handle)>> {
        let mut handles = Vec::new();
        for (node, at) in self
            .select(chosen, wanted)
            .into_iter()
            .unique_by(|place| place.0)
        {
            let handle = match chosen.process {
                Some(_) => self.hosts[node.index()].processes[at].handle(),
                None => Some(self.spawner.processes(Host::Node(node))?),
            };
            handles.extend(handle.map(|handle| (node, handle)));
        }
        Ok(handles)
    }

    fn numbered(&self) -> impl Iterator<Item = (NodeId, &HostState)> {
        (0..).map(NodeId::new).zip(&self.hosts)
    }

    fn nodes_where(&self, wanted: fn(&HostState) -> bool) -> Vec<NodeId> {
        let chosen = self.numbered().filter(|(_, host)| wanted(host));
        chosen.map(|(node, _)| node).collect()
    }
}

/// Membership and upgrades.
impl Cluster {
    /// The calls that change its members.
    pub fn membership(&self) -> Result<Box<dyn Members>> {
        let members = self.system.members(self.observer.clone());
        members.context("this system's members cannot be changed")
    }

    /// The nodes that are members now.
    pub fn members(&self) -> Vec<NodeId> {
        self.nodes_where(|host| host.has_server() && host.excuses.outside.get().is_none())
    }

    /// The nodes that have been erased at some time.
    pub fn erased(&self) -> Vec<NodeId> {
        self.nodes_where(|host| host.joined.is_some())
    }

    /// The nodes that run the second program.
    pub fn upgraded(&self) -> Vec<NodeId> {
        self.nodes_where(|host| host.is_upgraded)
    }

    /// Says through which fault a node is no member, or with `None` that it is one. Servers exit
    /// when they are removed, and when they cannot join, so this fault excuses that.
    pub fn set_outside(&self, node: NodeId, kind: Option<Kind>) {
        self.hosts[node.index()].excuses.outside.set(kind);
    }

    /// Kills a node, however it was stopped before, and keeps `restart` from starting it.
    pub async fn retire(&mut self, node: NodeId, kind: Kind) -> Result<()> {
        self.kill(&[node], kind).await?;
        self.mark((&[node]).into(), |_| true, State::Down(kind));
        Ok(())
    }

    /// Leaves a retired node only the files that it needs to join the members.
    pub async fn erase(&mut self, node: NodeId) -> Result<()> {
        let (members, is_upgraded) = (self.members(), !self.upgraded().is_empty());
        let files = self.system.joining_node(node, &members)?.files;
        let (spawner, host) = (self.spawner.clone(), &mut self.hosts[node.index()]);
        // A cluster that has moved on to the second program may refuse the first.
        (host.joined, host.is_upgraded) = (Some(members), is_upgraded);
        // On another thread, since a fault may stall this node's disk. The caller may give up
        // waiting, and the next call then waits for the same thread.
        let erase = move || spawner.reset_node_dir(node, &files);
        let erased = host
            .erasing
            .get_or_insert_with(|| spawn_blocking(erase))
            .await;
        host.erasing = None;
        erased?
    }

    /// Starts a node's processes if they are retired.
    pub fn start_retired(&mut self, node: NodeId) -> Result<()> {
        self.start_where((&[node]).into(), State::is_retired)
            .map(drop)
    }

    /// Kills a node's server and starts it on the second program, and says whether it was running.
    pub async fn upgrade(&mut self, node: NodeId, kind: Kind) -> Result<bool> {
        let host = &mut self.hosts[node.index()];
        if host.state() != State::Running {
            return Ok(false);
        }
        host.is_upgraded = true;
        let name = host.processes[0].name.clone();
        let server = Selection {
            nodes: &[node],
            process: Some(&name),
        };
        self.kill(server, kind).await?;
        self.restart(server)
    }

    fn server(&self, node: NodeId) -> Result<Option<NodeSpec>> {
        let host = &self.hosts[node.index()];
        let mut spec = match &host.joined {
            _ if !host.has_server() => return Ok(None),
            Some(members) => self.system.joining_node(node, members)?,
            None => self.system.node(node)?,
        };
        if let (true, Some(program)) = (host.is_upgraded, &self.system.facts().upgrade) {
            spec.program.clone_from(program);
        }
        // On a disk or a volume, reserving space is part of the test.
        spec.accepts_sparse_files &= self.is_on_tmpfs;
        Ok(Some(spec))
    }
}

impl HostState {
    fn state(&self) -> State {
        let first = self.processes.first();
        first.map_or(State::Absent, |process| process.state.get())
    }

    fn has_server(&self) -> bool {
        let first = self.processes.first();
        first.is_some_and(|process| matches!(process.purpose, Purpose::Server))
    }
}

impl<'a> Selection<'a> {
    fn on(self, node: &'a NodeId) -> Selection<'a> {
        Selection {
            nodes: std::slice::from_ref(node),
            ..self
        }
    }
}
