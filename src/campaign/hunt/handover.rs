//! From each finding to a short plan that fails nearly every time.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::case::Case;
use super::episodes::INTERMISSION;
use super::isolate::{isolate, smaller_cluster};
use super::retry::{Retrier, chances_needed};
use super::search::{Record, Search};
use super::shrink::Shrinker;
use crate::analysis::findings::Finding;
use crate::plan::Step;
use crate::run::{arguments, command_line, without_plan_settings};
use crate::store::Spec;
use crate::store::hunt::{Diagnosis, SHRUNK_RUN, Shrunk};

/// The runs that tell how many rounds a plan needs.
const SAMPLE: usize = 8;
const FINAL_TRIES: usize = 10;

impl Search<'_> {
    /// Shrinks the new findings, which share the time for it. Without `--keep-going` it is only the
    /// first, since any other came from a run that happened to be under way.
    pub(super) async fn shrink_findings(
        &self,
        record: &mut Record,
        interrupt: &CancellationToken,
        show: &dyn Fn(usize),
    ) {
        let (began, mut done) = (Instant::now(), Vec::new());
        while !interrupt.is_cancelled() && (self.limits.keep_going || done.is_empty()) {
            let open = |finding: &&Finding| {
                !finding.known
                    && finding.shrunk.is_none()
                    && finding.entries.iter().all(|it| !done.contains(&it.seed))
            };
            let mut open = record.totals.findings.iter().filter(open);
            let Some(finding) = open.next().cloned() else {
                return;
            };
            let sharers = 1 + open.filter(|_| self.limits.keep_going).count();
            let left = self.limits.shrink_budget.saturating_sub(began.elapsed());
            let mut diagnoses = record.totals.hunts[0].diagnoses.iter();
            let diagnosed = diagnoses.find(|it| it.signature == finding.signature);
            let seed = diagnosed.map_or(finding.entries[0].seed, |it| it.seed);
            let name = match done.len() {
                0 => SHRUNK_RUN.into(),
                earlier => format!("{SHRUNK_RUN}-{}", earlier + 1),
            };
            done.push(seed);
            let time = left / sharers as u32;
            let retrier = self.retrier(&finding.signature, self.limits.jobs, interrupt.clone());
            self.shrink_finding(record, (&finding, seed), (&name, time), &retrier, show)
                .await;
        }
    }

    async fn shrink_finding(
        &self,
        record: &mut Record,
        (finding, seed): (&Finding, u64),
        (name, time): (&str, Duration),
        retrier: &Retrier<'_>,
        show: &dyn Fn(usize),
    ) {
        let Some(failure) = record.failures.get(&seed).cloned() else {
            return;
        };
        let began = Instant::now();
        show(failure.case.steps.len());
        let (timed, given) = (retrier.until(retrier.stop.child_token()), &self.space.given);
        let mut signature = finding.signature.clone();
        let work = async {
            if !record.isolated.contains_key(&seed)
                && let Some(case) = isolate(&failure, given, &timed).await
            {
                signature = self.add_isolated(record, seed, signature.clone(), case);
            }
            let case = record.isolated.get(&seed).unwrap_or(&failure.case);
            fewer_steps(case.clone(), given, &timed, show).await
        };
        let timer = async {
            tokio::time::sleep(time).await;
            timed.stop.cancel();
            std::future::pending().await
        };
        let case = tokio::select! {
            case = work => case,
            never = timer => never,
        };
        let (failures, tries) = retrier.count(&case, SAMPLE, None).await;
        // A plan that never failed gains nothing by more rounds.
        let case = match (1..tries).contains(&failures) {
            true => case.repeated(chances_needed(failures, tries)),
            false => case,
        };
        let (example, file) = (self.folder.path().join(name), format!("{name}.plan"));
        let (reproduced, tries) = retrier.count(&case, FINAL_TRIES, Some(&example)).await;
        let options = Spec {
            plan: Some(self.folder.path().join(&file)),
            ..without_plan_settings(&case.options)
        };
        let shrunk = Shrunk {
            plan: case.text(),
            steps: case.length(),
            steps_before: Some(failure.case.steps.len()),
            reproduced,
            tries,
            took_ms: Some(began.elapsed().as_millis() as u64),
            command: command_line(["run".into()].into_iter().chain(arguments(&options))),
            folder: (reproduced > 0).then(|| name.into()),
        };
        record.note(self.folder.write(&file, &shrunk.plan));
        record.amend(self.folder, |header| {
            header.shrunk.get_or_insert_with(|| shrunk.clone());
            match header.diagnoses.iter_mut().find(|it| it.seed == seed) {
                Some(diagnosis) => diagnosis.shrunk = Some(shrunk),
                None => header.diagnoses.push(Diagnosis {
                    seed,
                    signature,
                    audit_plans: finding.audit_plans.clone(),
                    shrunk: Some(shrunk),
                }),
            }
        });
    }
}

async fn fewer_steps(
    mut case: Case,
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
    if case.rounds > 1 && retrier.count(&once, SAMPLE, None).await.0 > SAMPLE / 2 {
        case = once;
    }
    let oracle = async |steps: &[Step]| retrier.fails(&case.with_steps(steps.into()), None).await;
    let shrinker = Shrinker {
        oracle,
        jobs: retrier.jobs,
    };
    let steps = shrinker.minimise(&case.steps, &INTERMISSION, show).await;
    smaller_cluster(case.with_steps(steps), given, retrier).await
}
