//! Carrying out steps on a lab.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Settings;
use super::database::Database;
use super::observer::Views;
use super::recorder::Recorder;
use super::requests::Answer;
use crate::lab::Lab;
use crate::nemesis::{
    Change, Condition, FaultKind, Faults, ProcessAction, Role, Roles, Step, format_duration,
};

/// A lab, its database if it has one, and what steps have done to them.
pub(super) struct Stage {
    pub(super) lab: Lab,
    pub(super) database: Option<Database>,
    /// The kinds of fault that were seen to take effect.
    pub(super) applied: Vec<FaultKind>,
    nodes: usize,
    faults: Faults,
    roles: Roles,
    recorder: Rc<Recorder>,
}

/// Why a step was not carried out.
#[derive(Debug, thiserror::Error)]
pub(super) enum Halt {
    /// It makes no sense in this lab, and nothing was changed.
    #[error("{0:#}")]
    Senseless(anyhow::Error),
    /// What it waited for did not come.
    #[error("{0}")]
    Missed(String),
    /// Its fault could not be applied, or was not seen to take effect.
    #[error("{0:#}")]
    Failed(anyhow::Error),
}

impl Stage {
    pub(super) fn new(
        lab: Lab,
        database: Option<Database>,
        settings: &Settings,
        recorder: Rc<Recorder>,
    ) -> Stage {
        let nodes = settings.nodes;
        Stage {
            lab,
            database,
            applied: Vec::new(),
            nodes,
            faults: Faults::new(nodes),
            roles: Roles::new(nodes, settings.seed),
            recorder,
        }
    }

    /// Starts the history's clock, once the cluster is up.
    pub(super) fn begin(&mut self) {
        self.recorder.begin();
        if let Some(observer) = self
            .database
            .as_ref()
            .and_then(|database| database.observer.as_ref())
        {
            observer.record_to(self.recorder.clone());
            self.roles.note_leader(observer.leader());
        }
    }

    /// Binds the step's roles to the nodes that have them now.
    pub(super) fn resolve(&mut self, step: &Step) -> Result<Step, Halt> {
        let leader = self
            .database
            .as_ref()
            .and_then(|database| database.observer.as_ref()?.leader());
        self.roles.resolve(step, leader).map_err(Halt::Senseless)
    }

    /// Carries out a resolved step. `stop` ends waiting early, but never leaves a fault half applied.
    pub(super) async fn perform(
        &mut self,
        step: &Step,
        stop: &CancellationToken,
    ) -> Result<Vec<Answer>, Halt> {
        let nodes = self.nodes;
        match step {
            Step::Partition(_) | Step::Fault(..) | Step::Heal(..) | Step::Process(..) => {
                self.change(step).await?
            }
            Step::Let(..) => {}
            Step::Load(load) => self.database()?.workers.set_load(*load),
            Step::Sleep(time) => drop(stop.run_until_cancelled(sleep(*time)).await),
            Step::Wait {
                condition,
                within,
                optional,
            } => match stop
                .run_until_cancelled(self.wait(condition, *within))
                .await
            {
                Some(Err(Halt::Missed(_))) if *optional => {}
                outcome => outcome.unwrap_or(Ok(()))?,
            },
            Step::Request(request) => {
                let database = self.database()?;
                if request.key >= database.clients.keys() {
                    return Err(Halt::Senseless(anyhow!("there is no key {}", request.key)));
                }
                let asked = request.nodes.nodes(nodes);
                let answers = database.requests.send(request, &asked, database.patience);
                return Ok(stop.run_until_cancelled(answers).await.unwrap_or_default());
            }
        }
        Ok(Vec::new())
    }

    /// Ends every fault.
    pub(super) async fn heal(&mut self) -> Result<(), Halt> {
        let wake = |action| Step::Process(action, Role::All.into());
        for step in [
            Step::Heal(None, None),
            wake(ProcessAction::Resume),
            wake(ProcessAction::Restart),
        ] {
            self.change(&step).await?;
        }
        self.lab.clear_backlogs().map_err(Halt::Failed)
    }

    async fn change(&mut self, step: &Step) -> Result<(), Halt> {
        if let Step::Process(..) = step {
            self.database()?;
        }
        let Change { links, processes } = self.faults.apply(step).map_err(Halt::Senseless)?;
        if links.is_empty() && processes.is_empty() {
            return Ok(());
        }
        let applied = match &mut self.database {
            Some(database) if links.is_empty() => database.apply(&processes).await,
            _ => self.lab.set_links(&links).await,
        };
        applied
            .with_context(|| format!("`{step}` did not take effect"))
            .map_err(Halt::Failed)?;
        self.recorder
            .record_fault(step.verb(), self.faults.describe(step));
        self.applied
            .extend(step.begins().filter(|kind| !self.applied.contains(kind)));
        Ok(())
    }

    async fn wait(&mut self, condition: &Condition, within: Option<Duration>) -> Result<(), Halt> {
        let (nodes, deposed) = (self.nodes, self.roles.last_leader());
        let database = self.database()?;
        let limit = within.unwrap_or(database.patience);
        let waiting = async {
            let observer = database
                .observer
                .as_ref()
                .context("this system does not tell who leads");
            match condition {
                Condition::Leader => return Ok(Some(observer?.until(Views::elected).await)),
                Condition::NewLeader => {
                    return Ok(Some(
                        observer?
                            .until(|views| {
                                views.elected().filter(|leader| Some(*leader) != deposed)
                            })
                            .await,
                    ));
                }
                Condition::Election => {
                    observer?
                        .until(|views| views.in_election().then_some(()))
                        .await
                }
                Condition::Write(target) => {
                    database
                        .requests
                        .write_until_acknowledged(&target.nodes(nodes), database.election_timeout)
                        .await
                }
                Condition::Requests => database.requests.ended().await,
                Condition::Recovery => database.settle().await,
            }
            Ok(None)
        };
        let Ok(outcome) = timeout(limit, waiting).await else {
            let mut message = format!(
                "`wait {condition}` did not end within {}",
                format_duration(limit)
            );
            if *condition == Condition::Recovery {
                let (node, how) = database.holdout();
                message += &format!(": {node} {how}");
            }
            return Err(Halt::Missed(message));
        };
        if let (Condition::NewLeader, Some(leader)) = (condition, outcome.map_err(Halt::Senseless)?)
        {
            self.roles.note_leader(Some(leader));
        }
        Ok(())
    }

    pub(super) fn database(&mut self) -> Result<&mut Database, Halt> {
        self.database
            .as_mut()
            .context("this step needs a database: open the lab with --system")
            .map_err(Halt::Senseless)
    }
}
