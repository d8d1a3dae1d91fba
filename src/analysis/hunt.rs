//! The totals and the verdict of one hunt, or of several shards.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::coverage::{Coverage, over_time};
use super::findings::{Finding, gather, kept_folder, symptom};
use crate::check::Verdict;
use crate::store::hunt::{
    Diagnosis, Entry, HEADER, Header, RUNS, SHRUNK_RUN, Shard, Shrunk, Signature,
};
use crate::store::{FORMAT, RESULTS, Results, read_json, read_json_lines};

/// The totals of one hunt, or of several shards.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    /// Invalid with any new finding. Valid with none, if most runs were conclusive and no search was cut short.
    pub verdict: Verdict,
    /// Whether a signal ended any of the searches.
    pub interrupted: bool,
    /// The failing runs, gathered so that one bug is one finding.
    pub findings: Vec<Finding>,
    /// What became of each plan of an earlier hunt, by its name.
    pub earlier_plans: BTreeMap<String, PlanOutcome>,
    /// The hunts that were added up.
    pub hunts: Vec<Header>,
    /// The folder of each.
    #[serde(skip)]
    pub folders: Vec<PathBuf>,
    /// Runs by `valid`, `invalid`, `unknown` and `failed`.
    pub runs: BTreeMap<String, u64>,
    /// The operations that were checked.
    pub operations: u64,
    /// The faults that took effect, by kind.
    pub faults: BTreeMap<String, u64>,
    /// How many states the runs had reached as time went on.
    pub coverage: Vec<Coverage>,
    /// Runs by workload.
    pub workloads: BTreeMap<String, u64>,
    /// Runs by number of nodes.
    pub sizes: BTreeMap<String, u64>,
    /// Runs by election timeout.
    pub election_timeouts: BTreeMap<String, u64>,
    /// Runs by background load.
    pub loads: BTreeMap<String, u64>,
    /// The first run of each cause for which runs were unknown or failed.
    pub setbacks: Vec<Entry>,
    /// The runs with a violation.
    pub violations: Vec<Entry>,
    /// Every run.
    #[serde(skip)]
    pub entries: Vec<Entry>,
    /// How many of those other runs each cause has.
    #[serde(skip)]
    pub causes: HashMap<String, usize>,
}

/// What became of the plan of an earlier hunt's finding.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PlanOutcome {
    /// Its runs by `valid`, `invalid`, `unknown` and `failed`.
    pub runs: BTreeMap<String, u64>,
    /// What the invalid ones found, which may differ from what the earlier hunt did.
    pub kinds: BTreeSet<String>,
    /// Why a hunt could not run it.
    pub left_out: Option<String>,
}

impl Totals {
    const CAUSES_SHOWN: usize = 10;

    /// Whether this folder is a hunt's.
    pub fn are_in(folder: &Path) -> bool {
        folder.join(HEADER).exists()
    }

    /// Adds up the hunts in these folders. A seed that several of them ran counts once: as a finding
    /// if it ever was one, and else as valid if it ever was that.
    pub fn read(folders: &[PathBuf]) -> Result<Totals> {
        let (mut totals, mut runs) = (Totals::default(), IndexMap::<u64, (Entry, &Path)>::new());
        for folder in folders {
            ensure!(
                Totals::are_in(folder),
                "{} is not a hunt's folder, and only those can be merged",
                folder.display()
            );
            let mut header: Header = read_json(&folder.join(HEADER))?;
            ensure!(
                header.format <= FORMAT,
                "{} is from a later netsplit: upgrade this one",
                folder.display()
            );
            for earlier in &totals.hunts {
                ensure!(
                    earlier.subject == header.subject,
                    "these hunts tested different things: {} and {}",
                    earlier.subject,
                    header.subject
                );
                let is_repeat = (earlier.seed, earlier.shard) == (header.seed, header.shard);
                ensure!(
                    !is_repeat,
                    "shard {} of seed {} is given twice",
                    header.shard,
                    header.seed
                );
            }
            let mut entries = read_json_lines(&folder.join(RUNS))?;
            complete_format_1(&mut header, &mut entries, folder);
            totals.add_hunt(header, folder);
            for entry in entries {
                let rank = |entry: &Entry| {
                    [Verdict::Valid, Verdict::Invalid]
                        .iter()
                        .position(|verdict| Some(*verdict) == entry.verdict)
                };
                if runs
                    .get(&entry.seed)
                    .is_none_or(|(earlier, _)| rank(earlier) < rank(&entry))
                {
                    runs.insert(entry.seed, (entry, folder));
                }
            }
        }
        runs.into_values()
            .for_each(|(entry, folder)| totals.count_run(entry, folder));
        totals.judge();
        Ok(totals)
    }

    /// Counts a hunt, but none of its runs.
    pub fn add_hunt(&mut self, header: Header, folder: &Path) {
        for plan in &header.earlier_plans {
            let outcome = self.earlier_plans.entry(plan.name.clone()).or_default();
            outcome.left_out = outcome.left_out.take().or(plan.left_out.clone());
        }
        self.hunts.push(header);
        self.folders.push(folder.into());
        self.judge();
    }

    /// Changes the header of the last hunt that was added.
    pub fn amend(&mut self, change: impl FnOnce(&mut Header)) {
        self.hunts.last_mut().map(change);
        self.judge();
    }

    /// Counts a run of the hunt in this folder.
    pub fn add(&mut self, entry: Entry, hunt: &Path) {
        self.count_run(entry, hunt);
        self.judge();
    }

    fn count_run(&mut self, mut entry: Entry, hunt: &Path) {
        *self.runs.entry(entry.outcome()).or_default() += 1;
        if let Some(name) = &entry.earlier_plan {
            let outcome = self.earlier_plans.entry(name.clone()).or_default();
            *outcome.runs.entry(entry.outcome()).or_default() += 1;
            outcome.kinds.extend(entry.kind.clone());
        }
        if entry.verdict.is_some() {
            self.operations = self.operations.saturating_add(entry.operations);
            *self
                .election_timeouts
                .entry(entry.election_timeout.clone())
                .or_default() += 1;
            *self.loads.entry(entry.load.clone()).or_default() += 1;
            if let (Some(workload), Some(nodes)) = (&entry.workload, entry.nodes) {
                *self.workloads.entry(workload.clone()).or_default() += 1;
                *self.sizes.entry(nodes.to_string()).or_default() += 1;
            }
            for (kind, count) in &entry.faults {
                let total = self.faults.entry(kind.clone()).or_default();
                *total = total.saturating_add(*count);
            }
        }
        entry.folder = entry.folder.map(|folder| hunt.join(folder));
        self.entries.push(entry.clone());
        // The lists below are printed, and hashes tell a reader nothing.
        entry.new_states.clear();
        match entry.verdict {
            Some(Verdict::Valid) => {}
            Some(Verdict::Invalid) => self.violations.push(entry),
            Some(Verdict::Unknown) | None => {
                let count = self.causes.entry(entry.cause_class()).or_default();
                *count += 1;
                if *count == 1 && self.setbacks.len() < Totals::CAUSES_SHOWN {
                    self.setbacks.push(entry);
                }
            }
        }
    }

    fn judge(&mut self) {
        self.interrupted = self.hunts.iter().any(|hunt| hunt.interrupted);
        self.findings = gather(&self.violations, &self.hunts, &self.folders);
        self.coverage = over_time(&self.entries);
        let conclusive = self.with_outcome("valid") + self.with_outcome("invalid");
        self.verdict = if self.findings.iter().any(|finding| !finding.known) {
            Verdict::Invalid
        } else if 2 * conclusive > self.count() && !self.interrupted {
            Verdict::Valid
        } else {
            Verdict::Unknown
        };
    }

    /// The signatures, found here or earlier, that say what their bugs need.
    pub fn isolated_signatures(&self) -> Vec<&Signature> {
        let signatures = self.hunts.iter().flat_map(|hunt| {
            let own = hunt.diagnoses.iter().map(|found| &found.signature);
            own.chain(&hunt.known)
        });
        signatures.filter(|it| it.needs.is_some()).collect()
    }

    /// How many runs were `valid`, `invalid`, `unknown` or `failed`.
    pub fn with_outcome(&self, outcome: &str) -> u64 {
        self.runs.get(outcome).copied().unwrap_or(0)
    }

    /// How many runs have ended.
    pub fn count(&self) -> u64 {
        self.runs.values().sum()
    }

    /// Whether runs were tried and none got as far as a verdict.
    pub fn all_failed(&self) -> bool {
        self.runs.keys().eq(["failed"])
    }

    /// The shards that the others imply and that are not among them.
    pub fn missing_shards(&self) -> Vec<Shard> {
        let implied = self
            .hunts
            .iter()
            .map(|hunt| hunt.shard.1.min(10_000))
            .unique()
            .flat_map(|of| (1..=of).map(move |part| Shard(part, of)));
        implied
            .filter(|shard| self.hunts.iter().all(|hunt| hunt.shard != *shard))
            .collect()
    }
}

/// Format 1 lists no kinds, and has one shrunk plan, which is that of its first violation.
fn complete_format_1(header: &mut Header, entries: &mut [Entry], hunt: &Path) {
    let is_invalid = |entry: &&mut Entry| entry.verdict == Some(Verdict::Invalid);
    for entry in entries.iter_mut().filter(is_invalid) {
        entry.kind = entry.kind.take().or_else(|| {
            let run = kept_folder(&hunt.join(entry.folder.as_ref()?), &[hunt.into()])?;
            let results: Results = read_json(&run.join(RESULTS)).ok()?;
            Some(symptom(&results)?.kind)
        });
        if let (Some(shrunk), []) = (&header.shrunk, &header.diagnoses[..]) {
            header.diagnoses.push(Diagnosis {
                seed: entry.seed,
                signature: Signature::of(entry),
                audit_plans: Vec::new(),
                shrunk: Some(Shrunk {
                    folder: Some(SHRUNK_RUN.into()),
                    ..shrunk.clone()
                }),
            });
        }
    }
}
