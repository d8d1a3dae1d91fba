//! A hunt as JUnit XML for CI, and as a page.

use anyhow::Result;
use minijinja::value::{Serde, merge_maps};
use minijinja::{Environment, Value, context};

use super::ledger::{Entry, Totals};
use crate::check::Verdict;
use crate::report::terminal::plain;

/// One test case for each run. A run that proved nothing is skipped or an error, never a pass.
pub(super) fn junit(totals: &Totals, entries: &[Entry]) -> Result<String> {
    let case = |entry: &Entry| {
        let element = match entry.verdict {
            Some(Verdict::Valid) => "",
            Some(Verdict::Invalid) => "failure",
            Some(Verdict::Unknown) => "skipped",
            None => "error",
        };
        // XML cannot hold control characters, even escaped.
        let text = plain(entry.cause.as_deref().unwrap_or_default());
        let message = text.lines().next().unwrap_or_default().to_owned();
        context! { seed => entry.seed, seconds => entry.took_ms as f64 / 1000.0, element, message, text }
    };
    let cases: Vec<_> = entries.iter().map(case).collect();
    render(
        "junit.xml",
        include_str!("junit.xml"),
        totals,
        context! { cases },
    )
}

/// The totals of one hunt or of several shards, as one file that works offline.
pub fn page(totals: &Totals) -> Result<String> {
    render(
        "page.html",
        include_str!("page.html"),
        totals,
        context! { account => plain(&totals.to_string()) },
    )
}

/// The template's name turns on escaping.
fn render(name: &str, template: &str, totals: &Totals, more: Value) -> Result<String> {
    let subject = totals.hunts.first().map(|hunt| plain(&hunt.subject));
    let facts = merge_maps([context! { subject }, more, Value::from(Serde(totals))]);
    Ok(Environment::new().render_named_str(name, template, facts)? + "\n")
}
