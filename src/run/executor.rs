//! Carrying out steps on a lab.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use strum::VariantArray;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::recorder::Recorder;
use super::requests::Answer;
use super::test::{Subject, Test};
use crate::fault::process::KILL;
use crate::fault::{
    ClusterShape, Injectors, Missed, NoDatabase, Patience, Testbed, Unprepared, allows, family,
};
use crate::history::FaultState;
use crate::lab::{Lab, NodeId};
use crate::plan::{End, Ending, Fault, Kind, Load, Roles, Step};
use crate::store::{Folder, Recovery, Spec};
use crate::system::Exits;

const SHORTEST_PATIENCE: Duration = Duration::from_secs(3);

/// A lab, its database if it has one, and what steps have done to them.
pub struct StepExecutor {
    pub(super) lab: Lab,
    pub(super) database: Option<Database>,
    pub(super) recorder: Rc<Recorder>,
    /// The plan as carried out, which grows by a line before each step.
    pub(super) transcript: Option<File>,
    /// The kinds of fault that were seen to take effect.
    pub(super) applied: Vec<Kind>,
    /// The nodes that they singled out.
    pub(super) faulted: BTreeSet<NodeId>,
    pub(super) recoveries: Vec<Recovery>,
    /// When the last fault ended, until a recovery is measured.
    pub(super) healed: Option<Instant>,
    pub(super) spec: Spec,
    shape: ClusterShape,
    pub(super) injectors: Injectors,
    pub(super) roles: Roles,
    /// That of the step that is being carried out.
    patience: Patience,
    changes: usize,
    is_backoff_capped: bool,
}

/// Why a step was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    /// It makes no sense in this lab, and nothing was changed.
    #[error("{0:#}")]
    Invalid(anyhow::Error),
    /// What it waited for did not come.
    #[error("{0}")]
    Missed(String),
    /// Its fault could not be applied, or was not seen to take effect.
    #[error("{0:#}")]
    Failed(anyhow::Error),
}

impl StepExecutor {
    /// Prepares a lab, with its history and logs in `folder`. No server starts yet.
    pub fn new(
        lab: Lab,
        test: &Test,
        subject: Option<Subject>,
        folder: &Folder,
    ) -> Result<StepExecutor> {
        let is_backoff_capped = test.spec.cap_tcp_backoff.is_some() && lab.cap_tcp_backoff()?;
        let recorder = Rc::new(Recorder::new(folder)?);
        let shape = test.shape(subject.as_ref().map(|subject| &*subject.system));
        let database =
            subject.map(|subject| Database::new(&lab, test, subject, folder, recorder.clone()));
        Ok(StepExecutor {
            database: database.transpose()?,
            lab,
            recorder,
            transcript: None,
            applied: Vec::new(),
            faulted: BTreeSet::new(),
            recoveries: Vec::new(),
            healed: None,
            shape,
            spec: test.spec.clone(),
            injectors: Injectors::default(),
            roles: Roles::new(test.spec.nodes(), test.seed).among(&test.extras.hosts),
            patience: Patience::default(),
            changes: 0,
            is_backoff_capped,
        })
    }

    /// Starts the servers, and then the history's clock and the load. Returns how long the servers took to serve.
    pub async fn start(&mut self, load: Load) -> Result<Duration> {
        let mut took = Duration::ZERO;
        if let Some(database) = &mut self.database {
            took = database.start(&self.spec, &self.lab.spawner()).await?;
            // An idle client would keep connections that a fault has broken.
            if load != Load::Off {
                let _ =
                    tokio::time::timeout(database.recovery_limit, database.workers.warm_up()).await;
            }
            database.workers.start();
        }
        let (injectors, mut testbed) = self.injectors();
        injectors.start(&mut testbed)?;
        self.recorder.begin();
        self.skip_log_lines();
        if let Some(leaders) = self
            .database
            .as_ref()
            .and_then(|database| database.leaders.as_ref())
        {
            leaders.record_to(self.recorder.clone());
            self.roles.note_leader(leaders.leader());
        }
        if let Some(database) = &mut self.database {
            let mut further = self.lab.nodes().skip(self.spec.nodes());
            further.try_for_each(|host| database.cluster.start(host))?;
            database.workers.set_load(load);
        }
        Ok(took)
    }

    /// Where the deaths of nodes that nothing excuses are reported.
    pub fn exits(&self) -> Exits {
        self.database
            .as_ref()
            .map(|database| database.cluster.exits())
            .unwrap_or_default()
    }

    /// A function that writes what has been recorded to the disk.
    pub fn flusher(&self) -> impl Fn() -> Result<()> + use<> {
        let recorder = self.recorder.clone();
        move || recorder.flush()
    }

    /// Binds the step's roles to the nodes that have them now.
    pub fn resolve(&mut self, step: &Step) -> Result<Step, StepError> {
        let cluster = self
            .database
            .as_ref()
            .map(Database::view)
            .unwrap_or_default();
        self.roles
            .resolve(step, &cluster)
            .map_err(StepError::Invalid)
    }

    /// Resolves a step, and adds it to the plan as carried out, if one is kept.
    pub fn transcribe(&mut self, step: &Step) -> Result<Step, StepError> {
        let resolved = self.resolve(step)?;
        let Some(transcript) = &mut self.transcript else {
            return Ok(resolved);
        };
        // Roles stay in the step, since another node may lead when the plan is run again.
        let time = self.recorder.elapsed().as_secs_f64();
        let mut line = format!("{:<44} # {time:.3}s", step.to_string());
        if resolved != *step {
            line += &format!(": {resolved}");
        }
        let written = transcript.write_all((line + "\n").as_bytes());
        written
            .context("cannot write the plan")
            .map_err(StepError::Failed)?;
        Ok(resolved)
    }

    /// Carries out a resolved step. `stop` ends waiting early, but never leaves a fault half applied.
    pub async fn perform(
        &mut self,
        step: &Step,
        stop: &CancellationToken,
    ) -> Result<Vec<Answer>, StepError> {
        let nodes = self.spec.nodes();
        allows(step, self.shape).map_err(StepError::Invalid)?;
        self.skip_old_log_lines(step);
        match step {
            Step::Fault(fault) if family(fault.kind).takes_nodes_in_turn() => {
                for node in fault.scope.nodes(nodes) {
                    self.begin(&fault.only_on(node), stop).await?;
                }
            }
            Step::Fault(fault) => self.begin(fault, stop).await?,
            Step::End(end) => self.end(end, stop).await?,
            Step::Let { .. } => {}
            Step::Load(load) => self.database()?.workers.set_load(*load),
            Step::Sleep(time) => stop.run_until_cancelled(sleep(*time)).await.unwrap_or(()),
            Step::Wait {
                condition,
                within,
                optional,
            } => match stop
                .run_until_cancelled(self.wait(condition, *within))
                .await
            {
                Some(Err(StepError::Missed(_))) if *optional => {}
                outcome => outcome.unwrap_or(Ok(()))?,
            },
            Step::Request(request) => {
                let (database, asked) = (self.database()?, request.nodes.nodes(nodes));
                let answers = database
                    .requests
                    .send(request, &asked, database.recovery_limit);
                return stop
                    .run_until_cancelled(answers)
                    .await
                    .unwrap_or(Ok(Vec::new()))
                    .map_err(StepError::Invalid);
            }
        }
        Ok(Vec::new())
    }

    /// Ends every fault.
    pub(super) async fn heal(&mut self, stop: &CancellationToken) -> Result<(), StepError> {
        for &ending in Ending::VARIANTS {
            // Packets that a delay still keeps would stand in the way of a change of members.
            if ending == Ending::Rejoin {
                let (injectors, mut testbed) = self.injectors();
                injectors
                    .clean_up(&mut testbed)
                    .map_err(StepError::Failed)?;
            }
            self.end(&End::all(ending), stop).await?;
        }
        Ok(())
    }

    /// A count that grows with each step that begins, arms or ends a fault to some effect.
    pub fn changes(&self) -> usize {
        self.changes
    }

    /// The faults in force.
    pub fn faults(&mut self) -> FaultState {
        let (injectors, testbed) = self.injectors();
        injectors.describe(&testbed)
    }

    /// Counts the processes that have crashed as killed, so that `restart` brings them back.
    pub fn accept_crashes(&mut self) {
        let cluster = self.database.as_mut().map(|database| &mut database.cluster);
        if cluster.is_some_and(|cluster| cluster.count_crashes_as(KILL)) {
            self.database.iter().for_each(Database::follow_cluster);
            let state = self.faults();
            self.recorder.record_fault("crash".into(), state);
        }
    }

    async fn begin(&mut self, fault: &Fault, stop: &CancellationToken) -> Result<(), StepError> {
        let (nodes, family) = (self.spec.nodes(), family(fault.kind));
        fault
            .refuse_empty(self.roles.hosts())
            .map_err(StepError::Invalid)?;
        let (step, aimed) = (Step::Fault(fault.clone()), fault.scope.nodes(nodes));
        let apply = async |injectors: &mut Injectors, testbed: &mut Testbed<'_>| {
            injectors.begin(fault, testbed).await
        };
        if !self.change(&step, stop, apply).await? {
            return Ok(());
        }
        // Under a fault that treats all nodes alike, any of them stands for the rest.
        self.count(fault.kind, if aimed.len() < nodes { &aimed } else { &[] });
        if fault.kind.ended_by.is_some() {
            return Ok(());
        }
        let mut serves = true;
        if let (true, [node]) = (family.takes_nodes_in_turn(), &aimed[..]) {
            let patience = self.patience.clone();
            serves = patience
                .bound(self.database()?.await_service(*node))
                .await
                .is_some();
        }
        self.record(format!("{}-done", fault.kind), &step, None);
        match serves || fault.is_optional() || stop.is_cancelled() {
            true => Ok(()),
            false => {
                let (node, how) = self.database()?.straggler();
                Err(StepError::Missed(format!("after `{step}`, {node} {how}")))
            }
        }
    }

    async fn end(&mut self, end: &End, stop: &CancellationToken) -> Result<(), StepError> {
        let apply = async |injectors: &mut Injectors, testbed: &mut Testbed<'_>| {
            injectors.end(end, testbed).await
        };
        let step = Step::End(end.clone());
        self.change(&step, stop, apply).await.map(drop)
    }

    /// Notes that a kind of fault took effect, and which nodes it singled out.
    fn count(&mut self, kind: Kind, nodes: &[NodeId]) {
        if !self.applied.contains(&kind) {
            self.applied.push(kind);
        }
        self.faulted.extend(nodes);
    }

    fn injectors(&mut self) -> (&mut Injectors, Testbed<'_>) {
        let cluster = self.database.as_mut().map(|database| &mut database.cluster);
        (
            &mut self.injectors,
            Testbed {
                lab: &mut self.lab,
                cluster,
                patience: &self.patience,
                report: self.recorder.clone(),
            },
        )
    }

    /// Applies a step that begins or ends faults, and records it if it changed anything.
    async fn change(
        &mut self,
        step: &Step,
        stop: &CancellationToken,
        apply: impl AsyncFnOnce(&mut Injectors, &mut Testbed<'_>) -> Result<bool>,
    ) -> Result<bool, StepError> {
        let (before, armed) = (self.faults(), self.injectors.armed());
        let limit = self.limit_of(step, &before).await;
        self.patience = Patience {
            deadline: limit.map(|limit| Instant::now() + limit),
            stop: stop.clone(),
        };
        let (injectors, mut testbed) = self.injectors();
        let (changed, missed) = match apply(injectors, &mut testbed).await {
            Ok(changed) => (changed, None),
            Err(error) if error.is::<Missed>() => (false, Some(format!("`{step}`: {error}"))),
            Err(error) if error.is::<NoDatabase>() || error.is::<Unprepared>() => {
                return Err(StepError::Invalid(error));
            }
            Err(error) => {
                return Err(StepError::Failed(
                    error.context(format!("`{step}` did not take effect")),
                ));
            }
        };
        for (kind, node) in self.injectors.late_hits() {
            self.count(kind, &[node]);
        }
        let now_armed = self.injectors.armed();
        let has_armed = now_armed.iter().any(|it| step.begins() == Some(it.kind));
        self.changes += usize::from(has_armed || now_armed != armed);
        if changed || missed.is_some() && self.faults() != before {
            let passing = step.begins().filter(|kind| kind.ended_by.is_none());
            self.record(step.verb(), step, passing);
        }
        match missed.filter(|_| !step.is_optional() && !stop.is_cancelled()) {
            Some(why) => Err(StepError::Missed(why)),
            None => Ok(changed),
        }
    }

    /// Records the faults in force after a step. One that ends by itself is in force only until
    /// the next record, which gives it a period of its own in the history.
    fn record(&mut self, verb: String, step: &Step, passing: Option<Kind>) {
        self.changes += 1;
        self.database.iter().for_each(Database::follow_cluster);
        let mut state = FaultState {
            step: step.to_string(),
            ..self.faults()
        };
        state.active.extend(passing.map(|_| step.to_string()));
        if let (Some(kind), Step::Fault(fault)) = (passing, step)
            && family(kind).restarts_nodes(kind)
        {
            let restarting = fault.scope.nodes(self.spec.nodes());
            state
                .stopped
                .extend(restarting.iter().map(NodeId::to_string));
        }
        let is_healthy = state.active.is_empty();
        self.recorder.record_fault(verb, state);
        self.healed = is_healthy.then(Instant::now);
    }

    /// How long a step may wait for the cluster's consent. The faults in force last that much
    /// longer, so an optional step waits only for about an election.
    async fn limit_of(&self, step: &Step, faults: &FaultState) -> Option<Duration> {
        let database = self.database.as_ref()?;
        Some(match step {
            _ if step.is_optional() => (database.election_timeout * 3).max(SHORTEST_PATIENCE),
            // A node may have to start, and then to catch up.
            Step::End(End {
                ending: Ending::Rejoin,
                ..
            }) if !faults.active.is_empty() => {
                database.recovery_limit * 2 + self.tcp_backoff().await
            }
            _ => database.recovery_limit,
        })
    }

    /// How long it may be until every connection that a fault stalled is tried again.
    pub(super) fn tcp_backoff(&self) -> impl Future<Output = Duration> + use<> {
        // To list a host's sockets the kernel scans the whole machine's, which a capped timer is not worth.
        let timers = (!self.is_backoff_capped).then(|| self.lab.tcp_timers());
        async move {
            let backoff =
                tokio::task::spawn_blocking(move || timers?.longest_backoff().ok().flatten());
            backoff.await.ok().flatten().unwrap_or_default()
        }
    }

    pub(super) fn database(&mut self) -> Result<&mut Database, StepError> {
        self.database
            .as_mut()
            .ok_or(StepError::Invalid(NoDatabase.into()))
    }
}
