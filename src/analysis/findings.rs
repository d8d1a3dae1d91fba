//! A hunt's failing runs, gathered so that one bug is one finding.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::reason::reason;
use crate::check::MODELS;
use crate::store::hunt::{Entry, Header, Ingredients, Shrunk, Signature, Symptom};
use crate::store::{PLAN, RESULTS, Results, read_json, read_stored};
use crate::workload::{kv, register, set, watch};

/// The kind of finding in which the cluster stays down after every fault has ended.
pub const NO_RECOVERY: &str = "no-recovery";
/// The kind of finding in which a node dies unasked.
const CRASH: &str = "crash";
/// A fatal line was cut at a length that its numbers shift, so only its beginning is compared.
const FATAL_LINE_CHARS: usize = 160;

/// The runs of a hunt that failed in one way.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What they have in common.
    #[serde(flatten)]
    pub signature: Signature,
    /// How many there are.
    pub runs: usize,
    /// When the first ended, from the start of its hunt.
    pub first_seen_ms: u64,
    /// The folder of the first that kept one.
    pub folder: Option<PathBuf>,
    /// Whether `--known` had it.
    pub known: bool,
    /// The plans of `audit` whose bugs it may be.
    pub audit_plans: Vec<String>,
    /// A short plan that shows it.
    pub shrunk: Option<Shrunk>,
    /// The runs, the earliest first.
    #[serde(skip)]
    pub entries: Vec<Entry>,
}

impl Finding {
    /// What went wrong, in a line. `hunts` are the folders that may be read.
    pub fn reason(&self, hunts: &[PathBuf]) -> String {
        let results = self.file(RESULTS, hunts);
        let results = results.and_then(|path| read_json::<Results>(&path).ok());
        (results.as_ref().and_then(reason))
            .or_else(|| Some(self.entries[0].cause.as_ref()?.lines().next()?.into()))
            .unwrap_or_default()
    }

    /// The plan that the run in its folder carried out.
    pub fn plan(&self, hunts: &[PathBuf]) -> Option<String> {
        read_stored(&self.file(PLAN, hunts)?).ok()
    }

    /// What a later hunt may excuse. Without needs, its signature would excuse any bug that breaks
    /// the same rule, so each of its runs stands for itself.
    pub fn known_signatures(&self) -> Vec<Signature> {
        let of_run = |entry: &Entry| self.signature.within(entry.ingredients.clone());
        match self.signature.needs {
            Some(_) => vec![self.signature.clone()],
            None => self.entries.iter().map(of_run).collect(),
        }
    }

    fn file(&self, name: &str, hunts: &[PathBuf]) -> Option<PathBuf> {
        Some(kept_folder(self.folder.as_ref()?, hunts)?.join(name))
    }
}

/// What went wrong in a run, if anything did.
pub fn symptom(results: &Results) -> Option<Symptom> {
    let Results {
        analysis, ending, ..
    } = results;
    let stayed_down = ending.stayed_down && ending.failure.is_none();
    let (kind, fatal_line) = match (&analysis.violation, ending.crashes.first()) {
        // A crash is the rarer of the two, and its line tells more exactly which bug it is.
        (_, Some(crash)) => (CRASH, crash.fatal_line.as_deref().map(without_numbers)),
        (Some(violation), None) => (violation.kind.name(), None),
        (None, None) => (stayed_down.then_some(NO_RECOVERY)?, None),
    };
    Some(Symptom {
        kind: kind.into(),
        fatal_line,
    })
}

/// The beginning of a log line, with `#` for each word that has a digit in it.
fn without_numbers(line: &str) -> String {
    let words = line.chars().chunk_by(char::is_ascii_alphanumeric);
    let words = words.into_iter().map(|(_, word)| word.collect::<String>());
    let mask = |word: String| match word.contains(|c: char| c.is_ascii_digit()) {
        true => "#".into(),
        false => word,
    };
    let masked: String = words.map(mask).collect();
    masked.chars().take(FATAL_LINE_CHARS).collect()
}

/// Whether a workload sends the requests of another. Sets and registers both send plain reads and writes.
pub fn includes(workload: &str, other: &str) -> bool {
    let pairs = [
        (watch::NAME, kv::NAME),
        (set::NAME, register::NAME),
        (register::NAME, set::NAME),
    ];
    workload == other || pairs.contains(&(workload, other))
}

/// Whether one bug may show as either kind of failure.
pub fn are_alike(kind: &str, other: &str) -> bool {
    let mut groups = MODELS.iter().flat_map(|model| model.alike_rules);
    kind == other || groups.any(|rules| rules.contains(&kind) && rules.contains(&other))
}

impl Symptom {
    /// Whether two runs failed in the same way.
    pub fn is_like(&self, other: &Symptom) -> bool {
        are_alike(&self.kind, &other.kind) && self.fatal_line == other.fatal_line
    }
}

impl Signature {
    /// Whether a run of this workload with these ingredients has all that the bug is known to need.
    pub fn is_within_reach(&self, workload: &str, ingredients: &Ingredients) -> bool {
        // A node can die or stay down whatever its clients ask.
        let is_of_any_workload = [CRASH, NO_RECOVERY].contains(&&*self.symptom.kind);
        (is_of_any_workload || includes(workload, &self.workload))
            && self.needs.iter().all(|needs| needs.is_subset(ingredients))
    }

    /// The same for a bug that is only known to show with these ingredients.
    pub fn within(&self, ingredients: Ingredients) -> Signature {
        Signature {
            needs: Some(ingredients),
            may_need_less: true,
            ..self.clone()
        }
    }

    /// Whether it accounts for a failing run.
    pub fn covers(&self, entry: &Entry) -> bool {
        let own = Signature::of(entry);
        self.symptom.is_like(&own.symptom)
            && self.is_within_reach(&own.workload, &entry.ingredients)
    }

    /// That of a failing run, before anything is known of what it needs.
    pub fn of(entry: &Entry) -> Signature {
        Signature {
            // Format 1 has only registers.
            workload: entry.workload.as_deref().unwrap_or(register::NAME).into(),
            symptom: Symptom {
                kind: entry.kind.as_deref().unwrap_or("violation").into(),
                fatal_line: entry.fatal_line.clone(),
            },
            needs: None,
            may_need_less: false,
        }
    }
}

/// The real path of `run`, if it lies in one of `hunts`: a stranger's list may name any folder.
pub fn kept_folder(run: &Path, hunts: &[PathBuf]) -> Option<PathBuf> {
    let run = run.canonicalize().ok()?;
    let mut hunts = hunts.iter().flat_map(|hunt| hunt.canonicalize());
    hunts.any(|hunt| run.starts_with(hunt)).then_some(run)
}

/// Gathers the failing runs of the hunts in `folders`. Each goes to the widest signature that
/// covers it, or else to those of its workload and symptom that none covers.
pub(super) fn gather(violations: &[Entry], hunts: &[Header], folders: &[PathBuf]) -> Vec<Finding> {
    let diagnoses = hunts
        .iter()
        .zip(folders)
        .flat_map(|(hunt, folder)| hunt.diagnoses.iter().map(move |found| (found, folder)));
    let diagnoses = diagnoses.collect_vec();
    let mut widths = HashMap::new();
    let mut groups = IndexMap::<Signature, Vec<Entry>>::new();
    for entry in violations.iter().sorted_by_key(|entry| entry.ended_ms) {
        let known = hunts.iter().flat_map(|hunt| &hunt.known);
        let own = diagnoses.iter().map(|(found, _)| &found.signature);
        let signatures = known.filter(|_| entry.known).chain(own);
        let covering = signatures.filter(|it| it.needs.is_some() && it.covers(entry));
        let best = covering.min_by_key(|it| {
            let covered = || violations.iter().filter(|run| it.covers(run)).count();
            let width = *widths.entry(*it).or_insert_with(covered);
            (Reverse(width), it.needs.as_ref().map(Ingredients::len))
        });
        let alike = || (groups.keys()).find(|it| it.needs.is_none() && it.covers(entry));
        let signature = best.or_else(alike).cloned();
        let signature = signature.unwrap_or_else(|| Signature::of(entry));
        groups.entry(signature).or_default().push(entry.clone());
    }
    let finding = |(signature, entries): (Signature, Vec<Entry>)| {
        let own = diagnoses.iter().filter(|it| it.0.signature == signature);
        let shrunk = own.clone().find_map(|(found, hunt)| {
            let mut shrunk = found.shrunk.clone()?;
            shrunk.folder = shrunk.folder.map(|folder| hunt.join(folder));
            Some(shrunk)
        });
        let mut matches = own.map(|(found, _)| &found.audit_plans);
        Finding {
            audit_plans: matches.next().unwrap_or(&entries[0].audit_plans).clone(),
            runs: entries.len(),
            first_seen_ms: entries[0].ended_ms,
            folder: entries.iter().find_map(|entry| entry.folder.clone()),
            known: entries.iter().all(|entry| entry.known),
            shrunk,
            signature,
            entries,
        }
    };
    groups.into_iter().map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_that_was_not_isolated_excuses_only_runs_like_its_own() {
        let run = |ingredients: &[&str]| Entry {
            kind: Some("reliable".into()),
            ingredients: ingredients.iter().copied().map(String::from).collect(),
            ..Entry::default()
        };
        let runs = [run(&["deletes", "kill"]), run(&["deletes", "pause"])];
        let known = gather(&runs, &[], &[])[0].known_signatures();
        let is_excused = |has| known.iter().any(|it| it.covers(&run(has)));
        assert!(is_excused(&["deletes", "kill", "ranges"]));
        assert!(!is_excused(&["deletes", "ranges"]));
    }

    #[test]
    fn two_deaths_of_one_cause_have_one_fatal_line() {
        let [one, other, third] = [
            "panic: page 17 of 8e9e05c52164694d is freed twice",
            "panic: page 2048 of 91bc3c398fb3c146 is freed twice",
            "panic: page 17 of 8e9e05c52164694d is missing",
        ]
        .map(without_numbers);
        assert_eq!(one, "panic: page # of # is freed twice");
        assert_eq!(one, other);
        assert_ne!(one, third);
    }
}
