//! Faults and a run folder around a command of the user's, which takes the place of the workload.

use std::fs::File;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use tokio::sync::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::command::command_line;
use super::executor::{StepError, StepExecutor};
use super::phases::never_took_effect;
use super::test::{Subject, Test};
use super::{blame, manifest, runner};
use crate::check::Verdict;
use crate::fault::random_schedule;
use crate::plan::{Kind, Line, Plan, Step};
use crate::store::{self, CommandCheck, Ending, Folder, Manifest, Results};
use crate::system::Exit;

/// How long random faults go on, unless the command ends first or `--time` says otherwise.
const USUAL_TIME: Duration = Duration::from_secs(24 * 3600);
const USUAL_ELECTION_TIMEOUT: Duration = Duration::from_secs(1);

/// The plan of a lab, and the record of what happened in it.
pub struct Fixture {
    folder: Folder,
    manifest: Manifest,
    transcript: Option<File>,
    plan: Plan,
    /// The kinds of fault that must take effect for the command's success to mean anything.
    kinds: Vec<Kind>,
    ending: Ending,
}

impl Fixture {
    /// Writes down what is tested.
    pub fn new(test: &Test, subject: Option<&Subject>, folder: &Folder) -> Result<Fixture> {
        let mut manifest = manifest::describe(test, subject)?;
        manifest.command = command_line(std::env::args_os().skip(1));
        if subject.is_none_or(|subject| subject.app.is_none()) {
            manifest.workload = Some(store::NO_WORKLOAD.into());
        }
        manifest::write(folder, &manifest)?;
        let system = subject.map(|subject| &*subject.system);
        let draw = || {
            let unit = system.map_or(USUAL_ELECTION_TIMEOUT, |system| {
                system.facts().election_timeout
            });
            let (kinds, time) = (test.named_kinds(), test.spec.time.unwrap_or(USUAL_TIME));
            let mut plan = random_schedule(&kinds, time, unit, test.shape(system), test.seed);
            // The command makes the requests, and without faults there is nothing to time.
            plan.lines
                .retain(|line| !kinds.is_empty() && !matches!(line.step, Step::Request(_)));
            plan
        };
        Ok(Fixture {
            folder: folder.clone(),
            manifest,
            transcript: Some(manifest::begin_transcript(folder, test, subject)?),
            plan: test.plan.clone().unwrap_or_else(draw),
            kinds: test.named_kinds(),
            ending: Ending::default(),
        })
    }

    /// Has every step of the lab written to `plan.txt`, also those that the command asks for.
    pub fn attach(&mut self, executor: &mut StepExecutor) {
        executor.transcript = self.transcript.take();
    }

    /// Carries out the plan until it ends or `stop` is cancelled. Others may use the executor
    /// while the plan sleeps.
    pub async fn follow(&mut self, executor: &Mutex<StepExecutor>, stop: &CancellationToken) {
        for Line { number, step } in &self.plan.lines {
            if stop.is_cancelled() {
                return;
            }
            let mut executor = executor.lock().await;
            let done = match executor.transcribe(step) {
                Ok(Step::Sleep(time)) => {
                    drop(executor);
                    stop.run_until_cancelled(sleep(time)).await;
                    continue;
                }
                Ok(step) => executor.perform(&step, stop).await,
                Err(error) => Err(error),
            };
            match done {
                Ok(_) => continue,
                Err(StepError::Missed(what)) => {
                    let doubt = format!("the plan stopped at line {number}: {what}");
                    self.ending.doubts.push(doubt);
                }
                Err(error) => {
                    self.ending.failure = Some(format!("line {number} of the plan: {error}"))
                }
            }
            return;
        }
    }

    /// Ends the lab's faults and servers, and stores the results and the report.
    /// `status` is that of the command, unless a signal ended the lab first.
    pub async fn conclude(
        self,
        executor: &mut StepExecutor,
        command: String,
        status: Option<ExitStatus>,
        mut deaths: Vec<Exit>,
    ) -> Result<Results> {
        let Fixture {
            folder,
            mut manifest,
            kinds,
            mut ending,
            ..
        } = self;
        ending.timings.load_ms = executor.recorder.elapsed().as_millis() as u64;
        ending.time_zero = Some(executor.recorder.time_zero());
        ending.interrupted = status.is_none();
        // Nothing follows that needs a whole cluster, so no step waits for one.
        let at_once = CancellationToken::new();
        at_once.cancel();
        let healed = executor.heal(&at_once).await;
        if executor.database.is_some() && status.is_some() {
            executor.finish_app(&mut ending).await?;
            ending.doubts.extend(executor.doubts_of_app());
        }
        if let Some(database) = &mut executor.database {
            database.requests.stop().await;
            database.workers.stop().await?;
            database.stop().await;
        }
        let failure = healed
            .map_err(Into::into)
            .and(executor.recorder.flush())
            .err();
        ending.failure = ending.failure.or(failure.map(|error| format!("{error:#}")));
        let mut misses = executor.injectors.misses();
        misses.retain(|(kind, _)| kinds.contains(kind));
        ending.doubts.extend(misses.iter().map(never_took_effect));
        let missing = kinds
            .iter()
            .filter(|kind| !executor.applied.contains(kind))
            .filter(|kind| misses.iter().all(|miss| miss.0 != **kind))
            .join(", ");
        if !missing.is_empty() {
            ending.doubts.push(format!(
                "the command ended before these faults took effect: {missing}"
            ));
        }
        ending.checks.extend(status.map(|status| CommandCheck {
            command,
            status: status.to_string(),
            verdict: if status.success() {
                Verdict::Valid
            } else {
                Verdict::Invalid
            },
            output: Vec::new(),
        }));
        deaths.extend(executor.exits().take());
        blame::assign(deaths, &executor.lab, &mut ending);
        ending.relay = Some(executor.lab.relay_report()).filter(|relay| !relay.is_idle());
        executor.amend(&mut manifest, &mut ending);
        runner::conclude(&folder, manifest, ending)
    }
}
