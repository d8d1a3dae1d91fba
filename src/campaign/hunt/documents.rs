//! A hunt as JUnit XML for CI, and as a page.

use askama::Template;

use super::ledger::{Entry, Totals};
use crate::check::Verdict;
// XML cannot hold control characters, even escaped.
use crate::report::terminal::plain;

/// One test case for each run. A run that proved nothing is skipped or an error, never a pass.
#[derive(Template)]
#[template(path = "junit.xml", config = "src/report/assets/askama.toml")]
pub(super) struct Junit<'a> {
    pub(super) totals: &'a Totals,
    pub(super) entries: &'a [Entry],
}

/// The totals of one hunt or of several shards, as one file that works offline.
#[derive(Template)]
#[template(path = "hunt.html", config = "src/report/assets/askama.toml")]
pub struct Page<'a>(pub &'a Totals);

fn element(entry: &Entry) -> Option<&'static str> {
    match entry.verdict {
        Some(Verdict::Valid) => None,
        Some(Verdict::Invalid) => Some("failure"),
        Some(Verdict::Unknown) => Some("skipped"),
        None => Some("error"),
    }
}

fn subject(totals: &Totals) -> String {
    plain(totals.hunts.first().map_or("", |hunt| &hunt.subject))
}

fn runs(totals: &Totals, outcome: &str) -> u64 {
    totals.runs.get(outcome).copied().unwrap_or(0)
}
