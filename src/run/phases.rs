//! The phases of a run: start, load under faults, heal, recover, final reads.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow};
use itertools::Itertools;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::executor::{StepError, StepExecutor};
use super::test::Schedule;
use crate::lab::NodeId;
use crate::plan::{Condition, Kind, Line, Load, Step};
use crate::store::Ending;

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    /// The nodes are starting.
    Starting,
    /// The load runs while the plan is carried out.
    Loading,
    /// The faults are healed, and the final reads wait for the cluster.
    Recovering,
    /// The history is being checked.
    Checking,
}

pub(super) struct Phases<'a> {
    pub(super) executor: &'a mut StepExecutor,
    /// The number of clients in the background load.
    pub(super) clients: usize,

    pub(super) phase: &'a Cell<Phase>,
    /// Cancelled by whatever ends the run early: a signal, a violation, a crash or a full disk.
    pub(super) stop: &'a CancellationToken,
    pub(super) ending: &'a mut Ending,
    /// The kinds of fault whose steps were reached.
    pub(super) attempted: Vec<Kind>,
}

impl Phases<'_> {
    /// An error is a failure of the tool or the machine.
    pub(super) async fn run(mut self, schedule: &Schedule) -> Result<()> {
        let load = match schedule.plan.lines.first().map(|line| &line.step) {
            Some(Step::Load(load)) => *load,
            _ if self.executor.database()?.application.is_some() => Load::Off,
            _ => Load::On,
        };
        let Some(started) = self
            .stop
            .run_until_cancelled(self.executor.start(load))
            .await
        else {
            return Ok(());
        };
        self.ending.timings.start_ms = started?.as_millis() as u64;

        self.phase.set(Phase::Loading);
        let followed = self.follow(schedule).await;
        self.ending.timings.load_ms = self.executor.recorder.elapsed().as_millis() as u64;
        self.executor.database()?.workers.set_load(Load::Off);

        self.phase.set(Phase::Recovering);
        let (healed, is_whole) = match self.executor.heal(self.stop).await {
            Err(StepError::Missed(why)) => {
                self.stay_down(&why);
                (followed, false)
            }
            healed => (followed.and(healed.map_err(anyhow::Error::from)), true),
        };
        let has_recovered = healed.is_ok() && is_whole && self.recover().await?;
        self.ending.recoveries = self.executor.recoveries.clone();
        let database = self.executor.database()?;
        database.requests.stop().await;
        let sessions = database.workers.stop().await?;
        // Each client's final reads go to its own node. Further readers look only for lost writes.
        let mut asked = database.sessions.asked();
        asked.extend(self.executor.lab.nodes().take(self.clients));
        let has_app = self.executor.database()?.application.is_some();
        if has_recovered && has_app {
            let finished = self.executor.finish_app(self.ending);
            self.stop.run_until_cancelled(finished).await.transpose()?;
        } else if has_recovered {
            self.ending.final_reads_from = Some(self.executor.recorder.elapsed().as_nanos() as u64);
            let database = self.executor.database()?;
            let missing = database
                .workers
                .final_reads(sessions, database.recovery_limit, self.stop)
                .await;
            self.ending.doubts.extend(missing);
        }
        if !self.stop.is_cancelled() {
            if has_app {
                self.ending.doubts.extend(self.executor.doubts_of_app());
            } else {
                self.doubt_load(&asked)?;
            }
            self.doubt_faults(schedule);
        }
        healed
    }

    /// A history without a violation says little if the run did not do what it set out to.
    fn doubt_load(&mut self, asked: &BTreeSet<NodeId>) -> Result<()> {
        let sessions = self.executor.database()?.sessions.clone();
        let (doubts, applied) = (&mut self.ending.doubts, &self.executor.applied);
        doubts.extend(sessions.tally.doubts());
        if !applied.is_empty() && !sessions.tried_a_change() {
            doubts.push("nothing was written, so no fault could have made a read wrong".into());
        }
        let unasked = self.executor.faulted.difference(asked).join(", ");
        if !unasked.is_empty() {
            doubts.push(format!("no client ever asked {unasked}, where a fault was aimed: give as many --clients as nodes, or --route random"));
        }
        Ok(())
    }

    fn doubt_faults(&mut self, schedule: &Schedule) {
        let (doubts, applied) = (&mut self.ending.doubts, &self.executor.applied);
        let misses = self.executor.injectors.misses();
        doubts.extend(misses.iter().map(never_took_effect));
        if schedule.drawn.is_none()
            && !self.attempted.is_empty()
            && applied.is_empty()
            && misses.is_empty()
        {
            let kinds = self.attempted.iter().join(", ");
            doubts.push(format!("none of the plan's faults took effect: {kinds}"));
        }
        for kind in
            schedule.drawn.iter().flatten().filter(|kind| {
                !applied.contains(kind) && misses.iter().all(|miss| miss.0 != **kind)
            })
        {
            doubts.push(match self.attempted.contains(kind) {
                true => format!("the fault {kind} was never applied, since other faults were in its way each time that it was due"),
                false => format!("the time ran out before the fault {kind} was applied"),
            });
        }
    }

    async fn follow(&mut self, schedule: &Schedule) -> Result<()> {
        let recorder = self.executor.recorder.clone();
        let left = || {
            Duration::from_millis(
                schedule.time.saturating_sub(recorder.elapsed()).as_millis() as u64
            )
        };
        for Line { number, step } in &schedule.plan.lines {
            let mut step = step.clone();
            if schedule.drawn.is_some() {
                // Waiting for a leader puts off the later steps, but not the end.
                if left().is_zero() {
                    break;
                } else if let Step::Sleep(time)
                | Step::Wait {
                    within: Some(time), ..
                } = &mut step
                {
                    *time = left().min(*time);
                }
            }
            let place = if schedule.drawn.is_some() {
                "the schedule".into()
            } else {
                format!("line {number} of the plan")
            };
            match self.perform(&step).await {
                Ok(()) if self.stop.is_cancelled() => return Ok(()),
                Ok(()) => {}
                Err(StepError::Missed(what)) => {
                    self.ending
                        .doubts
                        .push(format!("the run stopped at {place}: {what}"));
                    return Ok(());
                }
                Err(error) => return Err(anyhow!("{place}: {error}")),
            }
        }
        // A plan that ends on a fault would have it healed before anything had met it.
        let rest = if schedule.drawn.is_none() && schedule.plan.ends_on_fault() {
            left().max(self.executor.database()?.election_timeout * 3)
        } else {
            left()
        };
        if !rest.is_zero() {
            self.perform(&Step::Sleep(rest)).await?;
        }
        Ok(())
    }

    async fn perform(&mut self, step: &Step) -> Result<(), StepError> {
        let resolved = self.executor.transcribe(step)?;
        self.attempted
            .extend(step.begins().filter(|kind| !self.attempted.contains(kind)));
        self.executor.perform(&resolved, self.stop).await.map(drop)
    }

    fn stay_down(&mut self, why: &str) {
        self.ending.stayed_down = true;
        self.ending.doubts.push(format!(
            "the cluster did not recover for the final reads: {why}"
        ));
    }

    async fn recover(&mut self) -> Result<bool> {
        let began = Instant::now();
        match self
            .stop
            .run_until_cancelled(self.executor.wait(&Condition::Recovery, None))
            .await
        {
            Some(Ok(())) => {
                let waits = self
                    .executor
                    .recoveries
                    .iter()
                    .map(|recovery| recovery.took_ms);
                self.ending.recovery_ms = waits.chain([began.elapsed().as_millis() as u64]).max();
            }
            Some(Err(StepError::Missed(why))) => self.stay_down(&why),
            Some(Err(error)) => return Err(error.into()),
            None => {}
        }
        Ok(self.ending.recovery_ms.is_some())
    }
}

/// The doubt that is left by a kind of fault that never reached a node.
pub(super) fn never_took_effect((kind, why): &(Kind, &str)) -> String {
    format!("the fault {kind} never took effect: {why}")
}
