//! From each finding to a short plan that fails nearly every time.

use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use super::case::Case;
use super::episodes::INTERMISSION;
use super::isolate::{isolate, smaller_cluster};
use super::retry::{Retrier, chances_needed};
use super::search::{Record, Search};
use super::shrink::{SAMPLE, Shrinker};
use crate::analysis::findings::Finding;
use crate::plan::Step;
use crate::run::{arguments, command_line, without_plan_settings};
use crate::store::Spec;
use crate::store::hunt::{Diagnosis, SHRUNK_RUN, Shrunk};

const FINAL_TRIES: usize = 10;

/// A failure, cut down as far as the time allowed.
struct Reduced {
    case: Case,
    has_come_back: bool,
    /// Whether all that it still has was seen to be needed.
    is_isolated: bool,
    /// When the work on it would have begun, had it been done in one piece.
    began: Instant,
}

impl Search<'_> {
    /// Shrinks the new findings, which share the time for it. Without `--keep-going` it is only the
    /// first, since any other came from a run that happened to be under way.
    pub(super) async fn shrink_findings(
        &self,
        record: &mut Record,
        interrupt: &CancellationToken,
        show: &dyn Fn(usize),
    ) {
        let (mut left, mut done) = (self.limits.shrink_budget, Vec::new());
        while !interrupt.is_cancelled() && (self.limits.keep_going || done.is_empty()) {
            let open = |finding: &&Finding| {
                !finding.known
                    && finding.shrunk.is_none()
                    && finding.entries.iter().all(|it| !done.contains(&it.seed))
            };
            // Those without faults are quick, and leave the rest of their share to the others.
            let steps = |finding: &&Finding| record.example(finding).map(|it| it.1.steps.len());
            let open = record.totals.findings.iter().filter(open);
            let mut open = open.filter(|it| steps(it).is_some()).collect_vec();
            match self.limits.keep_going {
                true => open.sort_by_key(steps),
                false => open.truncate(1),
            }
            let Some(&finding) = open.first() else {
                return;
            };
            let (finding, time) = (finding.clone(), left / open.len() as u32);
            let (seed, _) = record.example(&finding).expect("it was chosen for that");
            let name = match done.len() {
                0 => SHRUNK_RUN.into(),
                earlier => format!("{SHRUNK_RUN}-{}", earlier + 1),
            };
            done.push(seed);

            let retrier = self.retrier(&finding.signature, self.limits.jobs, interrupt.clone());
            let began = Instant::now();
            let reduced = self.reduce(record, seed, time, &retrier, show).await;
            left = left.saturating_sub(began.elapsed());
            let mut diagnosis = match reduced.is_isolated {
                true => self.diagnose(seed, finding.signature.symptom, &reduced.case),
                false => Diagnosis {
                    seed,
                    signature: finding.signature,
                    audit_plans: finding.audit_plans,
                    shrunk: None,
                },
            };
            let shrunk = Shrunk {
                steps_before: Some(record.failures[&seed].case.steps.len()),
                ..self.prove(reduced, &name, &retrier).await
            };
            record.note(self.folder.write(&format!("{name}.plan"), &shrunk.plan));
            record.amend(self.folder, |header| {
                header.shrunk.get_or_insert_with(|| shrunk.clone());
                diagnosis.shrunk = Some(shrunk);
                header.diagnoses.retain(|earlier| earlier.seed != seed);
                header.diagnoses.push(diagnosis);
            });
        }
    }

    /// Isolates the failure of this seed, unless the search has, and then leaves out steps.
    async fn reduce(
        &self,
        record: &Record,
        seed: u64,
        time: Duration,
        retrier: &Retrier<'_>,
        show: &dyn Fn(usize),
    ) -> Reduced {
        let (failure, earlier) = (&record.failures[&seed], record.isolated.get(&seed));
        let began = Instant::now() - earlier.map_or(Duration::ZERO, |(_, took)| *took);
        let (timed, given) = (retrier.until(retrier.stop.child_token()), &self.space.given);
        show(failure.case.steps.len());
        let work = async {
            let case = match earlier {
                Some((case, _)) => Some(case.clone()),
                None => isolate(failure, given, &timed).await,
            };
            let has_come_back = case.is_some();
            let is_isolated = earlier.is_some() || has_come_back && !timed.stop.is_cancelled();
            let case = case.unwrap_or_else(|| failure.case.clone());
            Reduced {
                case: fewer_steps(case, given, &timed, show).await,
                has_come_back,
                is_isolated,
                began,
            }
        };
        let timer = async {
            tokio::time::sleep(time).await;
            timed.stop.cancel();
            std::future::pending().await
        };
        tokio::select! {
            reduced = work => reduced,
            never = timer => never,
        }
    }

    /// Gives a plan the rounds that it needs, and counts its failures in fresh runs.
    async fn prove(&self, reduced: Reduced, name: &str, retrier: &Retrier<'_>) -> Shrunk {
        let (failures, tries) = retrier.count(&reduced.case, SAMPLE, None).await;
        let failures = failures.max(reduced.has_come_back.into());
        // A plan that has never failed again gains nothing by more rounds.
        let case = match (1..tries).contains(&failures) {
            true => reduced.case.repeated(chances_needed(failures, tries)),
            false => reduced.case,
        };
        let example = self.folder.path().join(name);
        let (reproduced, tries) = retrier.count(&case, FINAL_TRIES, Some(&example)).await;
        let options = Spec {
            plan: Some(example.with_extension("plan")),
            ..without_plan_settings(&case.options)
        };
        Shrunk {
            plan: case.text(),
            steps: case.length(),
            steps_before: None,
            reproduced,
            tries,
            took_ms: Some(reduced.began.elapsed().as_millis() as u64),
            command: command_line(["run".into()].into_iter().chain(arguments(&options))),
            folder: (reproduced > 0).then(|| name.into()),
        }
    }
}

impl Record {
    /// The seed and the case to shrink for a finding: one that is isolated, or else one that has
    /// not yet failed to come back.
    fn example(&self, finding: &Finding) -> Option<(u64, &Case)> {
        let mut diagnoses = self.totals.hunts[0].diagnoses.iter();
        let diagnosis = diagnoses.find(|it| it.signature == finding.signature);
        let isolated = diagnosis.and_then(|it| Some((it.seed, &self.isolated.get(&it.seed)?.0)));
        let failures = (finding.entries.iter())
            .filter_map(|it| Some((it.seed, &self.failures.get(&it.seed)?.case)));
        isolated.or(failures.min_by_key(|(seed, _)| self.tried.contains(seed)))
    }
}

async fn fewer_steps(
    case: Case,
    given: &Spec,
    retrier: &Retrier<'_>,
    show: &dyn Fn(usize),
) -> Case {
    if case.steps.len() < 2 {
        return case;
    }
    // One round is quicker, but a plan that seldom fails cannot show which steps matter.
    let once = Case {
        rounds: 1,
        ..case.clone()
    };
    let (case, failures) = match retrier.count(&once, SAMPLE, None).await.0 {
        failures if failures > SAMPLE / 2 || case.rounds == 1 => (once, failures),
        _ => (case.clone(), retrier.count(&case, SAMPLE, None).await.0),
    };
    let oracle = async |steps: &[Step]| retrier.fails(&case.with_steps(steps.into()), None).await;
    let shrinker = Shrinker {
        oracle,
        jobs: retrier.jobs,
    };
    let steps = shrinker.minimise((&case.steps, failures), &INTERMISSION, show);
    smaller_cluster(case.with_steps(steps.await), given, retrier).await
}
