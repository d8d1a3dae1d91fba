//! A run's results as plain text.

use std::fmt::Write;

use itertools::Itertools;

use crate::check::Verdict;
use crate::history::{counted, printable};
use crate::store::{Manifest, Results};

/// What is tested, in one line.
pub fn heading(run: &Manifest) -> String {
    let system = super::words::system(run);
    let nodes = counted(run.nodes as u64, "node");
    plain(&format!(
        "{system}, {nodes}, {} reads, seed {}",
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
        parts.push(format!(
            "invalid: {} died unasked ({}). Its log ends:{log}",
            crash.node, crash.status
        ));
    }
    if analysis.verdict == Verdict::Unknown {
        let failure = ending
            .failure
            .as_ref()
            .and_then(|failure| failure.lines().next());
        parts.extend(failure.map(|failure| format!("unknown: the run failed: {failure}")));
        parts.extend(
            ending
                .interrupted
                .then(|| "unknown: the run was interrupted".into()),
        );
        parts.extend(
            ending
                .doubts
                .iter()
                .map(|doubt| format!("unknown: {doubt}")),
        );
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
            "The history has no violation in {} operations ({} ok, {} fail, {} info).",
            ops.total(),
            ops.ok,
            ops.fail,
            ops.info
        ));
    }
    let mut text = parts.join("\n");
    if analysis.violation.is_some() && (ending.recovery_ms.is_some() || ending.relay.is_some()) {
        text.push('\n');
    }
    if let Some(millis) = ending.recovery_ms {
        let _ = write!(
            text,
            "\nEvery node answered and agreed {:.2} s after the load and its faults ended.",
            millis as f64 / 1000.0
        );
    }
    if let Some(relay) = &ending.relay {
        let _ = write!(text, "\nRelay: {relay}");
    }
    plain(&text)
}

/// Text from a file or a server, with nothing in it that a terminal would obey.
pub fn plain(text: &str) -> String {
    text.split('\n').map(printable).join("\n")
}
