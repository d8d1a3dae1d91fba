//! A cluster in a lab, with all that talks to it.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use super::app::Application;
use super::leader_watch::LeaderWatch;
use super::load::Workers;
use super::readiness::Readiness;
use super::recorder::Recorder;
use super::requests::Requests;
use super::sessions::Sessions;
use super::test::{Subject, Test};
use crate::lab::{Lab, NodeId, OBSERVER};
use crate::plan::ClusterView;
use crate::store::Folder;
use crate::store::logs::{LOG, STAMPS};
use crate::system::{Cluster, Connection, Leadership, Log, Padding, Purpose, SERVER, SystemFile};

pub(super) struct Database {
    pub(super) cluster: Cluster,
    pub(super) sessions: Rc<Sessions>,
    pub(super) workers: Workers,
    pub(super) requests: Requests,
    /// Absent for a system that does not tell who leads.
    pub(super) leaders: Option<LeaderWatch>,
    pub(super) election_timeout: Duration,
    /// How long recovery may take.
    pub(super) recovery_limit: Duration,
    pub(super) nodes: Vec<NodeId>,
    pub(super) readiness: Readiness,
    /// How netsplit's own probes connect.
    pub(super) observer: Connection,
    /// What a node said of its version, where only a running one can tell.
    pub(super) version: Rc<OnceCell<String>>,
    pub(super) application: Option<Rc<Application>>,
    pub(super) file: Option<Rc<SystemFile>>,
    adapter_log: Option<Log>,
}

impl Database {
    /// Prepares everything, with logs in `folder`, and starts no server.
    pub(super) fn new(
        lab: &Lab,
        test: &Test,
        Subject {
            system,
            tier,
            installed,
            app,
        }: Subject,
        folder: &Folder,
        recorder: Rc<Recorder>,
    ) -> Result<Database> {
        let facts = system.facts().clone();
        let log = |name: &str| -> Result<Log> {
            let file = |extension| folder.create_file(&format!("{name}.{extension}"));
            Ok(Log::new(file(LOG)?, file(STAMPS)?))
        };
        let nodes: Vec<_> = lab.nodes().take(test.spec.nodes()).collect();
        let adapter_log = installed
            .file
            .as_ref()
            .map(|_| log("adapter"))
            .transpose()?;
        let connection = Connection {
            tier,
            source: None,
            tls: facts.tls.clone(),
            padding: Padding(test.spec.value_size.unwrap_or(0)),
            shared: Default::default(),
            programs: adapter_log.clone().map(|log| (lab.spawner(), log)),
        };

        // From an address that no fault touches, so that only the nodes' own state is seen.
        let probe = Connection {
            tier: facts.tiers.last().copied().unwrap_or(tier),
            source: Some(OBSERVER),
            padding: Padding::default(),
            ..connection.clone()
        };
        let mut cluster = Cluster::new(system.clone(), lab, probe.clone());
        for &node in &nodes {
            cluster.add_process(node, SERVER, Purpose::Server, Some(log(&node.to_string())?));
            for (name, spec) in system.companions(node)? {
                let log = Some(log(&format!("{node}-{name}"))?);
                cluster.add_process(node, &name, Purpose::Companion(spec), log);
            }
        }
        let (application, mut taken) = (
            app.map(|app| Application::new(app, recorder.clone())),
            nodes.len(),
        );
        if let Some(application) = &application {
            recorder.reserve_for_app();
            let name = &application.app.name;
            for (host, spec) in &application.app.hosts {
                let purpose = Purpose::Application(spec.clone(), application.pipes(*host));
                cluster.add_process(*host, name, purpose, Some(log(&host.to_string())?));
                taken += 1;
            }
        }
        for host in lab.nodes().skip(taken) {
            cluster.add_process(host, "clients", Purpose::Clients, None);
        }
        let probes = || nodes.iter().map(|_| system.client(probe.clone())).collect();
        let leaders = facts.knows_leader().then(|| {
            LeaderWatch::start(
                probes(),
                facts.leadership == Leadership::Named,
                test.spec.leader_poll(),
            )
        });
        let workload = test.build_workload()?;
        let readiness = Readiness::new(probes(), workload.clone());

        let sessions = Rc::new(Sessions::new(
            recorder,
            workload,
            Box::new(move || system.client(connection.clone())),
        ));
        let timeout = test
            .spec
            .timeout
            .unwrap_or(facts.election_timeout.max(Duration::from_millis(250)));
        Ok(Database {
            cluster,
            workers: Workers::new(&sessions, test, timeout)?,
            requests: Requests::new(sessions.clone(), test),
            sessions,
            leaders,
            election_timeout: facts.election_timeout,
            recovery_limit: facts.recovery_time.max(facts.election_timeout * 10),
            nodes,
            observer: probe,
            version: Rc::default(),
            application,
            file: installed.file.clone(),
            readiness,
            adapter_log,
        })
    }

    /// The words that begin a message about this section of the system file, if there is such a file.
    pub(super) fn place(&self, section: &str) -> String {
        let file = self.file.as_ref().filter(|file| file.describes_database());
        file.map(|file| format!("{}: ", file.place(section)))
            .unwrap_or_default()
    }

    /// The ends of the logs that bear on a node.
    pub(super) fn quote_logs(&self, node: NodeId) -> String {
        let has_adapter = self.cluster.system().facts().port.is_none();
        let adapter = self.adapter_log.as_ref().filter(|_| has_adapter);
        let adapter = adapter.map(|log| log.quote_end("adapter.log"));
        self.cluster.quote_logs(node) + &adapter.unwrap_or_default()
    }

    /// Returns when every member answers and agrees.
    pub(super) async fn settle(&mut self) {
        let members = self.cluster.members();
        self.readiness.settle(&members, self.leaders.as_ref()).await;
    }

    /// Returns when this node has taken a write and shown it back.
    pub(super) async fn await_service(&mut self, node: NodeId) {
        self.readiness.settle(&[node], None).await;
    }

    /// A node that kept `settle` from returning, and how.
    pub(super) fn straggler(&self) -> (NodeId, String) {
        self.readiness.straggler(self.leaders.as_ref())
    }

    /// Tells the clients and the leader watch which nodes are stopped now, and which are members.
    pub(super) fn follow_cluster(&self) {
        let stopped = self.view().stopped;
        self.workers.set_members(self.cluster.members());
        self.leaders
            .iter()
            .for_each(|leaders| leaders.set_members(self.cluster.members()));
        for &node in &self.nodes {
            self.workers.set_paused(node, self.cluster.is_paused(node));
            self.leaders
                .iter()
                .for_each(|leaders| leaders.set_stopped(node, stopped.contains(&node)));
        }
    }

    pub(super) fn view(&self) -> ClusterView {
        let members = self.cluster.members();
        ClusterView {
            removed: self
                .nodes
                .iter()
                .copied()
                .filter(|node| !members.contains(node))
                .collect(),
            claims: self
                .application
                .as_ref()
                .map(|app| app.claims())
                .unwrap_or_default(),
            upgraded: self.cluster.upgraded(),
            leader: self.leaders.as_ref().and_then(LeaderWatch::leader),
            stopped: self.cluster.stopped().map(|(node, _)| node).collect(),
        }
    }

    pub(super) async fn stop(&mut self) {
        self.leaders = None;
        if let Some(application) = &self.application {
            application.stop(&mut self.cluster).await;
        }
        self.cluster.stop().await;
        self.adapter_log.iter().for_each(Log::finish);
    }
}
