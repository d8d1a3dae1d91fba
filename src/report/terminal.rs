//! A run's results as plain text.

use itertools::Itertools;

use crate::check::Verdict;
use crate::history::{counted, printable};
use crate::store::{Manifest, NO_SYSTEM, Results};

/// What is tested, in one line.
pub fn heading(run: &Manifest) -> String {
    let system = super::words::system(run);
    let nodes = counted(run.nodes as u64, "node");
    if run.system == NO_SYSTEM {
        return format!("{nodes} without a database, seed {}", run.seed);
    }
    let workload = if [
        crate::workload::WORKLOADS[0].name,
        crate::store::NO_WORKLOAD,
    ]
    .contains(&run.workload())
    {
        String::new()
    } else {
        format!("{} workload, ", run.workload())
    };
    plain(&format!(
        "{system}, {nodes}, {workload}{} reads, seed {}",
        run.reads, run.seed
    ))
}

/// The verdict, with its proof or its qualifications.
pub fn summary(results: &Results) -> String {
    let Results {
        analysis, ending, ..
    } = results;
    let mut parts = Vec::new();
    for crash in &ending.crashes {
        let log = crash.log.iter().map(|line| format!("\n  {line}")).join("");
        let verb = if crash.fatal_line.is_some() {
            "says"
        } else {
            "ends"
        };
        parts.push(format!(
            "invalid: {} died unasked ({}). Its log {verb}:{log}",
            crash.node, crash.status
        ));
    }
    // A violation stands whatever else went wrong, but the reader should know that too.
    let label = if analysis.verdict == Verdict::Unknown {
        "unknown"
    } else {
        "also"
    };
    let failure = ending
        .failure
        .as_ref()
        .and_then(|failure| failure.lines().next());
    let failure = failure.map(|failure| format!("the run failed: {failure}"));
    let interruption = ending.interrupted.then(|| "the run was interrupted".into());
    let doubts = failure
        .into_iter()
        .chain(interruption)
        .chain(ending.doubts.iter().cloned());
    let mut doubts = doubts
        .map(|doubt| format!("{label}: {doubt}"))
        .collect_vec();
    if analysis.verdict == Verdict::Unknown {
        parts.append(&mut doubts);
    }
    // The checker's own words would take the run's verdict for the history's.
    if analysis.verdict == Verdict::Valid
        || analysis.violation.is_some()
        || (analysis.keys.unsettled > 0 && ending.crashes.is_empty())
    {
        parts.push(analysis.to_string());
    } else if let Some(why) = &analysis.keys.why_unsettled {
        parts.push(format!("The history has no verdict: {why}."));
    } else if analysis.ops.total() > 0 {
        let ops = analysis.ops;
        parts.push(format!(
            "The history has no violation in {} ({} ok, {} fail, {} info).",
            counted(ops.total(), "operation"),
            ops.ok,
            ops.fail,
            ops.info
        ));
    }
    let mut remarks = doubts;
    remarks.extend(super::words::remarks(results));
    remarks.extend(ending.relay.iter().map(|relay| format!("Relay: {relay}")));
    if analysis.violation.is_some() && !remarks.is_empty() {
        parts.push(String::new());
    }
    let text = parts.into_iter().chain(remarks).join("\n");
    plain(&text)
}

/// Text from a file or a server, with nothing in it that a terminal would obey.
pub fn plain(text: &str) -> String {
    text.split('\n').map(printable).join("\n")
}
