//! Making one of a hunt's runs, and weighing it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::case::Case;
use super::isolate::Failure;
use crate::analysis::coverage::states;
use crate::analysis::findings::{NO_RECOVERY, symptom};
use crate::campaign::trial::trial;
use crate::check::Verdict;
use crate::fault::{kinds, parse_plan};
use crate::history::{self, History};
use crate::plan::{Step, format_duration};
use crate::report::terminal::summary;
use crate::store::hunt::Entry;
use crate::store::{self, Results, read_text};

const LONG_RECOVERY: Duration = Duration::from_mins(1);
const STAYED_DOWN: &str = "invalid: the cluster stayed down after every fault had ended, and did so again in a second run";

/// Runs a case into `out`, and lists all its states as new. A run that was stopped without a finding is not counted.
pub(super) async fn attempt(
    seed: u64,
    case: Case,
    earlier_plan: Option<String>,
    out: PathBuf,
    hunt_began: Instant,
    stop: &CancellationToken,
) -> Option<(Entry, Option<Failure>)> {
    let (began, options) = (Instant::now(), &case.options);
    let mut outcome = trial(options, Some(&case.plan()), &out, stop).await;
    let mut shown = outcome.as_ref().ok().and_then(symptom);
    if shown.take_if(|it| it.kind == NO_RECOVERY).is_some()
        && let Some(results) = fails_again(&case, &out, stop).await
    {
        (shown, outcome) = (symptom(&results), Ok(results));
    }
    let (verdict, cause) = weigh(&outcome);
    let (results, history) = (outcome.ok(), history::read_path(&out, &Default::default()));
    let history = history.unwrap_or_default();
    let reached = (results.iter()).flat_map(|it| states(&out, &history, &it.ending));
    let mut entry = Entry {
        seed,
        verdict,
        cause,
        earlier_plan,
        workload: options.workload.clone(),
        nodes: options.nodes,
        ended_ms: hunt_began.elapsed().as_millis() as u64,
        took_ms: began.elapsed().as_millis() as u64,
        operations: results.as_ref().map_or(0, |it| it.analysis.ops.total()),
        faults: count_faults(&history),
        new_states: reached.collect(),
        election_timeout: (options.election_timeout).map_or("default".into(), format_duration),
        load: options.rate.map_or("off".into(), |rate| rate.to_string()),
        ..Entry::default()
    };
    if let (Some(results), Some(symptom)) = (results, shown) {
        if entry.verdict != Some(Verdict::Invalid) {
            entry.cause = (entry.cause).map(|cause| format!("{STAYED_DOWN}\n{cause}"));
        }
        let case = case.with_steps(carried_out(&out));
        entry.verdict = Some(Verdict::Invalid);
        (entry.kind, entry.fatal_line) = (Some(symptom.kind), symptom.fatal_line);
        entry.ingredients = case.ingredients();
        let load_time = Duration::from_millis(results.ending.timings.load_ms);
        return Some((entry, Some(Failure { case, load_time })));
    }
    (entry.verdict == Some(Verdict::Valid) || !stop.is_cancelled()).then_some((entry, None))
}

/// A busy machine can keep a cluster from recovering in time, so a second run gets much longer.
/// If that fails in any way, it takes the place of the first in `out`.
async fn fails_again(case: &Case, out: &Path, stop: &CancellationToken) -> Option<Results> {
    let (mut case, second) = (case.with_steps(carried_out(out)), out.with_extension("2"));
    case.options.recovery.get_or_insert(LONG_RECOVERY);
    let results = trial(&case.options, Some(&case.plan()), &second, stop).await;
    let replace = || fs::remove_dir_all(out).and_then(|()| fs::rename(&second, out));
    let failed = (results.ok()).filter(|results| symptom(results).is_some() && replace().is_ok());
    let _ = fs::remove_dir_all(second);
    failed
}

fn weigh(outcome: &Result<Results>) -> (Option<Verdict>, Option<String>) {
    match outcome {
        Err(error) => (None, Some(format!("{error:#}"))),
        Ok(results) => match (results.analysis.verdict, &results.ending.failure) {
            (Verdict::Valid, _) => (Some(Verdict::Valid), None),
            (Verdict::Unknown, Some(failure)) => (None, Some(failure.clone())),
            (verdict, _) => (Some(verdict), Some(summary(results))),
        },
    }
}

/// A run that never began its plan has no steps.
fn carried_out(run: &Path) -> Vec<Step> {
    let plan = read_text(&run.join(store::PLAN)).and_then(|text| parse_plan(&text));
    let lines = plan.unwrap_or_default().lines;
    lines.into_iter().map(|line| line.step).collect()
}

/// From the history, which has only the faults that were seen to take effect.
fn count_faults(history: &History) -> BTreeMap<String, u64> {
    let (mut counts, notes) = (BTreeMap::new(), history.notes().iter());
    for kind in notes.filter_map(|note| kinds().find(|kind| kind.name == note.f)) {
        *counts.entry(kind.to_string()).or_default() += 1;
    }
    counts
}
