//! The verdict on a run as a whole: its checks, weighed with how it went.

use anyhow::{Context, Result};

use super::exposure::could_be_stale;
use crate::check::{
    self, Analysis, CheckVerdict, Model, ModelOptions, Recovery, Verdict, Violation, ViolationKind,
};
use crate::history::History;
use crate::store::{Ending, FORMAT, Manifest, NO_WORKLOAD, Results};
use crate::workload::{self, Tier};

const OWN_CLAIM: &str = "accepted by your command";
const NOTHING_COULD_BE_STALE: &str = "no operation could have seen a stale value, since none read a key that was written around a fault";

/// The model that checks a run, and what the run's system promised.
pub fn promised(run: &Manifest) -> Result<(&'static Model, ModelOptions)> {
    let model = check::model(run.workload()).with_context(|| {
        format!(
            "this netsplit has no workload {:?}: upgrade it",
            run.workload()
        )
    })?;
    let options = ModelOptions {
        consistency: run
            .spec
            .as_ref()
            .and_then(|spec| spec.settings.0.get("consistency").cloned()),
        stale_reads_allowed: run.reads != Tier::Linearizable.to_string(),
        recovery: Recovery::Unfinished,
        // That is known only once the run has ended.
        only_clients_compact: false,
    };
    Ok((model, options))
}

/// Checks a run's history, and doubts a run whose load could not have shown what its faults did.
pub(super) fn judge_run(
    history: &History,
    mut ending: Ending,
    run: Manifest,
    checking: &check::Options,
) -> Result<Results> {
    if run.workload() == NO_WORKLOAD {
        let mut analysis = Analysis::new(NO_WORKLOAD, OWN_CLAIM, history);
        if ending.checks.is_empty() {
            analysis = analysis.unsettled("nothing checked the run");
        }
        return Ok(weigh(
            with_commands(analysis, history, &ending),
            ending,
            Some(run),
        ));
    }
    let (model, mut options) = promised(&run)?;
    options.only_clients_compact = !ending.automatic_compaction;
    if let Some(final_reads_from) = ending.final_reads_from {
        // To recover, each node shows a write that began after the load. The built-in systems apply
        // one log in order, so it has all earlier writes too. Another system may not.
        let load_end = ending.timings.load_ms.saturating_mul(1_000_000);
        options.recovery = Recovery::Finished {
            final_reads_from,
            caught_up_to: run.system_file.is_none().then_some(load_end),
        };
    } else if ending.application_finished {
        options.recovery = Recovery::ApplicationFinished;
    }
    // An application may use a model that no workload has.
    let overwrites = workload::find(run.workload()).is_ok_and(|workload| workload.overwrites);
    let exposed = could_be_stale(history, model, overwrites, &run, &ending);
    let ran_to_its_end = ending.recovery_ms.is_some();
    if exposed == Some(0)
        && ran_to_its_end
        && !ending
            .doubts
            .iter()
            .any(|doubt| doubt == NOTHING_COULD_BE_STALE)
    {
        ending.doubts.push(NOTHING_COULD_BE_STALE.into());
    }
    let analysis = with_commands(model.check(history, &options, checking), history, &ending);
    Ok(Results {
        could_be_stale: exposed,
        ..weigh(analysis, ending, Some(run))
    })
}

/// Adds the verdicts of the user's own commands. A model's violation comes first, as it has a proof.
fn with_commands(mut analysis: Analysis, history: &History, ending: &Ending) -> Analysis {
    const NAME: &str = "command";
    for check in &ending.checks {
        analysis.checks.push(CheckVerdict {
            name: NAME.into(),
            verdict: check.verdict,
        });
        match check.verdict {
            Verdict::Valid => {}
            Verdict::Unknown => analysis = analysis.unsettled(check.to_string()),
            Verdict::Invalid if analysis.violation.is_some() => {
                analysis.notes.push(format!("Also, {check}"))
            }
            Verdict::Invalid => {
                let (kind, summary) = (ViolationKind::rule(NAME), "the command failed");
                let violation =
                    Violation::new(history, kind, summary, check.to_string(), Vec::new());
                analysis = analysis.with_violation(violation);
                analysis.claim = OWN_CLAIM.into();
            }
        }
    }
    analysis
}

/// Weighs the checks' verdict with how the run ended. Nothing downgrades a violation.
pub(super) fn weigh(mut analysis: Analysis, ending: Ending, run: Option<Manifest>) -> Results {
    if !ending.crashes.is_empty() {
        analysis.verdict = Verdict::Invalid;
    }
    if ending.failure.is_some() || ending.interrupted || !ending.doubts.is_empty() {
        analysis.verdict = analysis.verdict.merge(Verdict::Unknown);
    }
    Results {
        format: FORMAT,
        analysis,
        ending,
        could_be_stale: None,
        longest_write_outage_ms: None,
        figures: None,
        run,
    }
}

/// The results of a run that has ended, before its history is checked.
pub fn unchecked(ending: Ending, run: Manifest) -> Results {
    let analysis = Analysis::default().unsettled("the check did not end: run `netsplit check`");
    weigh(analysis, ending, Some(run))
}

/// Adds a failure that came after the check.
pub fn add_failure(results: &mut Results, error: &anyhow::Error) {
    results.ending.failure.get_or_insert(format!("{error:#}"));
    results.analysis.verdict = results.analysis.verdict.merge(Verdict::Unknown);
}
