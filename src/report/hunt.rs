//! A hunt as terminal text and as a page.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use askama::Template;
use itertools::Itertools;

use super::chart::{Chart, Series};
use super::links::relative;
use super::terminal::plain;
use super::words::{count, duration};
use crate::analysis::coverage::Coverage;
use crate::analysis::findings::{Finding, kept_folder};
use crate::analysis::hunt::{PlanOutcome, Totals};
use crate::check::Verdict;
use crate::history::{clip, counted};
use crate::store::REPORT;
use crate::store::hunt::{Entry, Shrunk};
use crate::store::sweep::Spread;

#[derive(Template)]
#[template(path = "hunt.html", config = "src/report/assets/askama.toml")]
struct Page<'a> {
    totals: &'a Totals,
    place: &'a Path,
}

/// The page of one hunt or of several, whose links work if it is saved in the folder `place`.
pub fn page(totals: &Totals, place: &Path) -> String {
    let page = Page { totals, place };
    page.to_string()
}

impl Page<'_> {
    fn headline(&self) -> String {
        let Page { totals, .. } = self;
        let subject = clip(totals.hunts.first().map_or("", |hunt| &hunt.subject), 200);
        let runs = counted(totals.count(), "run");
        let new = totals.findings.iter().filter(|finding| !finding.known);
        let kinds = new.clone().map(|it| clip(&it.signature.symptom.kind, 40));
        let kinds = kinds.unique().join(", ");
        match new.map(|finding| finding.runs).sum::<usize>() {
            0 => format!("{} in {runs} of {subject}.", meaning(totals)),
            found => format!("a hunt found {kinds} in {found} of {runs} of {subject}."),
        }
    }

    /// From this page to that of the run in a folder.
    fn link(&self, run: &Option<PathBuf>) -> Option<String> {
        let run = kept_folder(run.as_ref()?, &self.totals.folders)?;
        let link = relative(self.place, &run).join(REPORT);
        (run.join(REPORT).exists()).then(|| link.display().to_string())
    }
}

/// What is known of a finding beside its kind, each part after its title.
fn facts(finding: &Finding) -> Vec<(&'static str, String)> {
    let needs = match &finding.signature.needs {
        Some(needs) if needs.is_empty() => "only the workload".into(),
        Some(needs) if finding.signature.may_need_less => {
            format!("not found out, but at most {}", needs.iter().join(", "))
        }
        Some(needs) => needs.iter().join(", "),
        None => "not found out".into(),
    };
    let known = finding.known.then(|| "from an earlier hunt".into());
    let facts = [
        ("Workload", finding.signature.workload.clone()),
        ("Needs", needs),
        ("Looks like audit's plan", finding.audit_plans.join(" or ")),
        ("Known", known.unwrap_or_default()),
    ];
    let facts = facts.into_iter().filter(|(_, text)| !text.is_empty());
    facts
        .map(|(title, text)| (title, plain(&clip(&text, 1000))))
        .collect()
}

/// What became of each plan of an earlier hunt.
fn earlier_plans(totals: &Totals) -> Vec<String> {
    let line = |(name, plan): (&String, &PlanOutcome)| {
        let count = |(outcome, count): (&String, _)| match outcome == "invalid" {
            true => format!("{count} invalid ({})", plan.kinds.iter().join(", ")),
            false => format!("{count} {outcome}"),
        };
        let outcome = match (plan.runs.is_empty(), &plan.left_out) {
            (false, _) => plan.runs.iter().map(count).join(", "),
            (true, Some(why)) => format!("left out, because {why}"),
            (true, None) => "not run".into(),
        };
        plain(&clip(&format!("Earlier plan for {name}: {outcome}"), 1000))
    };
    totals.earlier_plans.iter().map(line).collect()
}

/// How the number of states grew, if the hunt counted them.
fn coverage(totals: &Totals) -> Option<String> {
    let point = |it: &Coverage| format!("{} after {:.0} s", it.states, it.after_ms as f64 / 1000.0);
    let mut fifths = totals.coverage.iter().skip(1).step_by(2).map(point);
    (!totals.coverage.is_empty()).then(|| fifths.join(", "))
}

/// The same as a chart.
fn coverage_chart(totals: &Totals) -> Chart {
    let point = |it: &Coverage| {
        let [min, p50, max] = [it.states as f64; 3];
        (it.after_ms as f64 / 60_000.0, Spread { min, p50, max })
    };
    Chart {
        title: "States reached".into(),
        axis: "minutes",
        series: vec![Series {
            name: "states".into(),
            points: totals.coverage.iter().map(point).collect(),
        }],
        has_right_axis: false,
    }
}

fn shrinking(shrunk: &Shrunk) -> String {
    let length = counted(shrunk.steps as u64, "step");
    let result = match shrunk.steps_before {
        Some(before) if before <= shrunk.steps => {
            format!(
                "Could not be shrunk from its {}",
                counted(before as u64, "step")
            )
        }
        _ => format!("Shrunk to {length}"),
    };
    format!(
        "{result}, which failed in {} of {} fresh runs",
        shrunk.reproduced, shrunk.tries
    )
}

fn meaning(totals: &Totals) -> &'static str {
    match totals.verdict {
        Verdict::Valid if !totals.findings.is_empty() => "no new violation",
        Verdict::Valid => "no violation",
        Verdict::Invalid => "a violation",
        Verdict::Unknown if !totals.findings.is_empty() => {
            "too little was tested, with no new violation"
        }
        Verdict::Unknown if totals.interrupted => "the hunt was interrupted, with no violation",
        Verdict::Unknown if totals.with_outcome("valid") == 0 => "no valid run",
        Verdict::Unknown => "too few runs were conclusive, with no violation",
    }
}

/// Which run it is, and where to look.
struct Heading<'a>(&'a Entry);

impl Display for Heading<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Heading(entry) = self;
        let (outcome, seconds) = (entry.outcome(), entry.ended_ms as f64 / 1000.0);
        write!(f, "Seed {}, {outcome} after {seconds:.0} s", entry.seed)?;
        let mut folder = entry.folder.iter();
        folder.try_for_each(|folder| write!(f, ", kept in {}", folder.display()))
    }
}

/// The totals of one hunt or of several shards, as terminal text.
pub struct Summary<'a>(pub &'a Totals);

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Summary(totals) = self;
        let meaning = meaning(totals);
        let outcomes = totals
            .runs
            .iter()
            .map(|(outcome, count)| format!(", {count} {outcome}"))
            .join("");
        write!(
            f,
            "{}: {meaning} in {} operations; runs: {}{outcomes}",
            totals.verdict,
            totals.operations,
            totals.count()
        )?;
        for (title, counts) in [
            ("Faults applied", &totals.faults),
            ("Runs by workload", &totals.workloads),
            ("Runs by nodes", &totals.sizes),
            ("Runs by election timeout", &totals.election_timeouts),
            ("Runs by load (ops/s)", &totals.loads),
        ] {
            if !counts.is_empty() {
                write!(
                    f,
                    "\n{title}: {}",
                    counts
                        .iter()
                        .map(|(name, count)| format!("{name} \u{d7}{count}"))
                        .join(", ")
                )?;
            }
        }
        if let Some(points) = coverage(totals) {
            write!(f, "\nStates reached: {points}")?;
        }
        for line in earlier_plans(totals) {
            write!(f, "\n{line}")?;
        }
        for hunt in totals.hunts.iter().filter(|hunt| hunt.interrupted) {
            write!(
                f,
                "\nShard {} of seed {} was interrupted before its budget ended.",
                hunt.shard, hunt.seed
            )?;
        }
        let missing = totals.missing_shards();
        if !missing.is_empty() {
            write!(
                f,
                "\nShards not counted here: {}",
                missing.iter().join(", ")
            )?;
        }
        for entry in &totals.setbacks {
            write!(f, "\n\n{}", Heading(entry))?;
            if let Some(count @ 2..) = totals.causes.get(&entry.cause_class()) {
                write!(f, " (the first of {count} with this cause)")?;
            }
            write!(f, ":\n{}", entry.cause.as_deref().unwrap_or_default())?;
        }
        for (number, finding) in (1..).zip(&totals.findings) {
            let kind = plain(&finding.signature.symptom.kind);
            let runs = counted(finding.runs as u64, "run");
            write!(f, "\n\nFinding {number}: {kind}, in {runs}")?;
            for (title, text) in facts(finding) {
                write!(f, "\n{title}: {text}")?;
            }
            let first = &finding.entries[0];
            let cause = first.cause.as_deref().unwrap_or_default();
            write!(f, "\n{}:\n{cause}", Heading(first))?;
            if let Some(shrunk @ Shrunk { plan, command, .. }) = &finding.shrunk {
                write!(f, "\n\n{}:\n\n{plan}\n{command}", shrinking(shrunk))?;
            }
        }
        if totals.findings.iter().any(|it| it.shrunk.is_some()) {
            f.write_str("\n\nThe seed fixes netsplit's choices, not the database's scheduling.")?;
        }
        Ok(())
    }
}
