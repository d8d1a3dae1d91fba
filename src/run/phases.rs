//! The phases of a run: start, load under faults, heal, recover, final reads.

use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::clients::Clients;
use super::recorder::Recorder;
use super::settings::Script;
use super::stage::{Halt, Stage};
use super::{Phase, Settings};
use crate::nemesis::{Line, Load, Step, format_duration};
use crate::store::Ending;

pub(super) struct Phases<'a> {
    pub(super) stage: &'a mut Stage,
    pub(super) settings: &'a Settings,
    pub(super) recorder: &'a Recorder,
    /// The plan as carried out, which grows by a line before each step.
    pub(super) transcript: File,
    pub(super) phase: &'a Cell<Phase>,
    /// Cancelled by whatever ends the run early: a signal, a violation, a crash or a full disk.
    pub(super) stop: &'a CancellationToken,
    pub(super) ending: &'a mut Ending,
}

impl Phases<'_> {
    /// An error is a failure of the tool or the machine.
    pub(super) async fn run(mut self, script: &Script) -> Result<()> {
        let Some(started) = self
            .stop
            .run_until_cancelled(self.stage.database()?.start(self.settings))
            .await
        else {
            return Ok(());
        };
        self.ending.timings.start_ms = started?.as_millis() as u64;

        self.stage.begin();
        self.phase.set(Phase::Loading);
        let followed = self.follow(script).await;
        self.ending.timings.load_ms = self.recorder.elapsed().as_millis() as u64;
        self.stage.database()?.workers.set_load(Load::Off);

        self.phase.set(Phase::Recovering);
        let healed = followed.and(self.stage.heal().await.map_err(anyhow::Error::from));
        let has_recovered = healed.is_ok() && self.recover().await?;

        let database = self.stage.database()?;
        database.requests.stop().await;
        let sessions = database.workers.stop().await?;
        if has_recovered {
            let unread = database
                .workers
                .final_reads(sessions, database.patience, self.stop)
                .await;
            if unread > 0 {
                self.ending.doubts.push(format!(
                    "no final read succeeded on {unread} of {} keys",
                    database.clients.keys()
                ));
            }
        }
        if !self.stop.is_cancelled() {
            let clients = database.clients.clone();
            self.doubt_coverage(&clients, script);
        }
        healed
    }

    /// A linearizable history says little if the run did not do what it set out to.
    fn doubt_coverage(&mut self, clients: &Clients, script: &Script) {
        let (doubts, applied) = (&mut self.ending.doubts, &self.stage.applied);
        for (function, first) in clients.fruitless() {
            doubts.push(format!(
                "no {} ever succeeded (the first: {first})",
                function.name()
            ));
        }
        if !applied.is_empty() && !clients.tried_a_change() {
            doubts.push("nothing was written, so no fault could have made a read wrong".into());
        }
        let unapplied = script
            .drawn
            .iter()
            .flatten()
            .filter(|kind| !applied.contains(kind))
            .join(", ");
        if !unapplied.is_empty() {
            doubts.push(format!(
                "the time ran out before these faults were applied: {unapplied}"
            ));
        }
    }

    async fn follow(&mut self, script: &Script) -> Result<()> {
        if !matches!(
            script.plan.lines.first(),
            Some(Line {
                step: Step::Load(_),
                ..
            })
        ) {
            self.stage.database()?.workers.set_load(Load::On);
        }
        let recorder = self.recorder;
        let left = || {
            Duration::from_millis(script.time.saturating_sub(recorder.elapsed()).as_millis() as u64)
        };
        for Line { number, step } in &script.plan.lines {
            let mut step = step.clone();
            if script.drawn.is_some() {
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
            let place = if script.drawn.is_some() {
                "the schedule".into()
            } else {
                format!("line {number} of the plan")
            };
            match self.perform(&step).await {
                Ok(()) if self.stop.is_cancelled() => return Ok(()),
                Ok(()) => {}
                Err(Halt::Missed(what)) => {
                    self.ending
                        .doubts
                        .push(format!("the run stopped at {place}: {what}"));
                    return Ok(());
                }
                Err(halt) => return Err(anyhow!("{place}: {halt}")),
            }
        }
        // A plan that ends on a fault would have it healed before anything had met it.
        let rest = if script.drawn.is_none() && script.plan.ends_on_fault() {
            left().max(self.stage.database()?.election_timeout * 3)
        } else {
            left()
        };
        if !rest.is_zero() {
            self.perform(&Step::Sleep(rest)).await?;
        }
        Ok(())
    }

    async fn perform(&mut self, step: &Step) -> Result<(), Halt> {
        let resolved = self.stage.resolve(step)?;
        // Roles stay in the step, since another node may lead when the plan is run again.
        let mut line = format!(
            "{:<44} # {:.3}s",
            step.to_string(),
            self.recorder.elapsed().as_secs_f64()
        );
        if resolved != *step {
            line += &format!(": {resolved}");
        }
        self.transcript
            .write_all((line + "\n").as_bytes())
            .context("cannot write the plan")
            .map_err(Halt::Failed)?;
        self.stage.perform(&resolved, self.stop).await.map(drop)
    }

    async fn recover(&mut self) -> Result<bool> {
        let (began, database) = (Instant::now(), self.stage.database()?);
        match self
            .stop
            .run_until_cancelled(timeout(database.patience, database.settle()))
            .await
        {
            Some(Ok(())) => self.ending.recovery_ms = Some(began.elapsed().as_millis() as u64),
            Some(Err(_)) => {
                let ((node, how), limit) = (database.holdout(), format_duration(database.patience));
                self.ending.doubts.push(format!(
                    "the cluster did not recover for the final reads within {limit}: {node} {how}"
                ));
            }
            None => {}
        }
        Ok(self.ending.recovery_ms.is_some())
    }
}
