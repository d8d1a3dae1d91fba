//! A cluster in a lab, with all that talks to it.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, timeout};

use super::clients::Clients;
use super::cluster::{Cluster, Crashes};
use super::load::Workers;
use super::log::Log;
use super::observer::{Observer, Views};
use super::readiness::Readiness;
use super::recorder::Recorder;
use super::requests::Requests;
use super::{Settings, Subject};
use crate::lab::{Lab, NodeId, OBSERVER};
use crate::nemesis::{ProcessAction, format_duration};
use crate::store::{Crash, Folder};
use crate::system::{Adapters, Client, Member, System};
use crate::workload::Generator;

const JOIN_ATTEMPTS: usize = 3;

pub(super) struct Database {
    pub(super) clients: Rc<Clients>,
    pub(super) workers: Workers,
    pub(super) requests: Requests,
    /// Absent for a system that does not tell who leads.
    pub(super) observer: Option<Observer>,
    pub(super) election_timeout: Duration,
    /// How long recovery may take.
    pub(super) patience: Duration,
    system: Rc<System>,
    cluster: Cluster,
    crashes: Crashes,
    readiness: Readiness,
    adapter_log: Option<Log>,
}

impl Database {
    /// Prepares everything, with logs in `folder`, and starts no server.
    pub(super) fn new(
        lab: &Lab,
        settings: &Settings,
        subject: Subject,
        folder: &Folder,
        recorder: Rc<Recorder>,
        crashes: Crashes,
    ) -> Result<Database> {
        let Subject {
            system,
            tier,
            election_timeout,
            tuning,
        } = subject;
        let dirs: Vec<_> = lab.nodes().map(|node| lab.node_dir(node)).collect();
        let members: Vec<_> = lab
            .nodes()
            .zip(&dirs)
            .map(|(node, dir)| Member {
                node,
                nodes: dirs.len(),
                dir,
            })
            .collect();
        let cluster = Cluster::new(
            &system,
            &members,
            &tuning,
            lab.spawner(),
            folder,
            crashes.clone(),
        )?;

        let adapter_log = system
            .has_adapter()
            .then(|| folder.create_file("adapter.log").map(Log::new))
            .transpose()?;
        let stderr = adapter_log
            .as_ref()
            .map(Log::pipe)
            .transpose()?
            .map(|(pipe, _drain)| pipe);
        let adapters = Rc::new(Adapters::new(
            &system,
            &members,
            &tuning,
            lab.spawner(),
            stderr,
        )?);
        let system = Rc::new(system);

        // From an address that no fault touches, so that only the nodes' own state is seen.
        let weakest = system.tiers.last().copied().unwrap_or(tier);
        let probes = || {
            lab.nodes()
                .map(|_| Client::of(&system, weakest, &adapters).bound_to(OBSERVER))
                .collect()
        };
        let observer = system
            .knows_leader()
            .then(|| Observer::start(probes(), system.followers_name_leader()));
        let readiness = Readiness::new(probes());

        let (workload, of) = (settings.workload(), system.clone());
        let connect = Box::new(move || Client::of(&of, tier, &adapters));
        let clients = Rc::new(Clients::new(
            recorder,
            connect,
            workload.keys,
            settings.options.min_index,
        ));
        let timeout = settings
            .options
            .timeout
            .unwrap_or(election_timeout.max(Duration::from_millis(250)));
        Ok(Database {
            workers: Workers::new(&clients, settings, timeout)?,
            requests: Requests::new(clients.clone(), Generator::new(workload, settings.clients)),
            patience: system.recovery_time().max(election_timeout * 10),
            clients,
            observer,
            election_timeout,
            system,
            cluster,
            crashes,
            readiness,
            adapter_log,
        })
    }

    /// Starts every node and returns how long they took to serve.
    pub(super) async fn start(&mut self, settings: &Settings) -> Result<Duration> {
        let (began, options) = (Instant::now(), &settings.options.cluster);
        let usual = Duration::from_secs(50 + 2 * settings.nodes.max(5) as u64)
            .max(self.election_timeout * 20);
        let limit = options.start_timeout.unwrap_or(usual);
        let Ok(started) = timeout(limit, self.launch(settings.nodes)).await else {
            let (node, how) = self.holdout();
            let adapter = self
                .adapter_log
                .iter()
                .map(|log| quote("adapter.log", &log.last_lines()));
            let logs: String = [quote("Its log", &self.cluster.last_lines(node))]
                .into_iter()
                .chain(adapter)
                .collect();
            bail!(
                "the cluster was not ready within {}: {node} {how}{logs}",
                format_duration(limit)
            );
        };
        // A machine that starts the cluster slowly will also recover it slowly.
        self.patience = options.recovery.unwrap_or(
            self.patience
                .max(Duration::from_secs(2 * began.elapsed().as_secs())),
        );
        started.map(|()| began.elapsed())
    }

    async fn launch(&mut self, nodes: usize) -> Result<()> {
        for node in (0..nodes).map(NodeId::new) {
            if self.system.joins_one_by_one() {
                self.join(node).await?;
            } else {
                self.cluster.start(node)?;
            }
        }
        let crashes = self.crashes.clone();
        tokio::select! {
            () = self.settle() => Ok(()),
            crash = next_crash(&crashes) => bail!("{} would not start ({}){}", crash.node, crash.status, quote("Its log", &crash.log)),
        }
    }

    /// etcd 0.4 can lose a race while it joins, so one death is not yet a failure to start.
    async fn join(&mut self, node: NodeId) -> Result<()> {
        for attempt in 1.. {
            self.cluster.start(node)?;
            let Some(observer) = &self.observer else {
                break;
            };
            let Crash {
                node: fallen,
                status,
                log,
            } = tokio::select! {
                _ = observer.until(|views: &Views| views.named_by(node)) => break,
                crash = next_crash(&self.crashes) => crash,
            };
            if fallen != node.to_string() {
                bail!(
                    "{fallen} died while {node} was joining ({status}){}",
                    quote("Its log", &log)
                );
            } else if attempt == JOIN_ATTEMPTS {
                bail!(
                    "{node} crash-loops at start: it died {attempt} times in a row ({status}){}",
                    quote("Its log", &log)
                );
            }
        }
        Ok(())
    }

    /// Returns when every node answers and agrees.
    pub(super) async fn settle(&mut self) {
        self.readiness.settle(self.observer.as_ref()).await;
    }

    /// A node that kept `settle` from returning, and how.
    pub(super) fn holdout(&self) -> (NodeId, String) {
        self.readiness.holdout(self.observer.as_ref())
    }

    pub(super) async fn apply(&mut self, actions: &[(ProcessAction, NodeId)]) -> Result<()> {
        self.cluster.apply(actions).await?;
        for &(action, node) in actions {
            self.workers
                .set_paused(node, action == ProcessAction::Pause);
            let is_stopped = matches!(action, ProcessAction::Pause | ProcessAction::Kill);
            self.observer
                .iter()
                .for_each(|observer| observer.set_stopped(node, is_stopped));
        }
        Ok(())
    }

    pub(super) async fn stop(&mut self) {
        self.observer = None;
        self.cluster.stop().await;
        self.adapter_log.iter().for_each(Log::finish);
    }
}

async fn next_crash(crashes: &Crashes) -> Crash {
    loop {
        if let Some(crash) = crashes.take().into_iter().next() {
            return crash;
        }
        sleep(Duration::from_millis(10)).await;
    }
}

fn quote(name: &str, lines: &[String]) -> String {
    match lines {
        [] => format!("\n{name} is empty."),
        _ => format!("\n{name} ends:\n  {}", lines.join("\n  ")),
    }
}
