//! A hunt's folder: what it tested, a line for each run, and the totals of one hunt or of many.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::check::Verdict;
use crate::history::counted;
use crate::store::{FORMAT, read_json, read_json_lines};

pub(super) const HEADER: &str = "hunt.json";
pub(super) const RUNS: &str = "runs.jsonl";

/// Which part of the seeds a hunt takes: the `K`th of every `N`, counting from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard(pub u32, pub u32);

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Shard> {
        let shard = text
            .split_once('/')
            .and_then(|(part, of)| Some(Shard(part.parse().ok()?, of.parse().ok()?)));
        shard
            .filter(|Shard(part, of)| (1..=*of).contains(part) && *of <= 10_000)
            .context("expected K/N, with K from 1 to N and N at most 10000")
    }
}

impl Display for Shard {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.0, self.1)
    }
}

/// The content of `hunt.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// The folder's format.
    pub format: u32,
    /// The system, its version, the number of nodes and the read tier, in words.
    pub subject: String,
    /// The seed that the runs' seeds come from.
    pub seed: u64,
    /// Its part of those seeds.
    pub shard: Shard,
    /// The first finding, cut down.
    pub shrunk: Option<Shrunk>,
}

/// A failing plan that no step could be taken from in the time allowed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shrunk {
    /// The plan's text, with its options.
    pub plan: String,
    /// How many steps it has.
    pub steps: usize,
    /// In how many fresh runs it failed.
    pub reproduced: usize,
    /// Out of how many.
    pub tries: usize,
    /// The command that runs it.
    pub command: String,
}

/// One line of `runs.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The run's seed.
    pub seed: u64,
    /// Absent if the run failed to start or to finish.
    pub verdict: Option<Verdict>,
    /// Why it is not valid.
    pub cause: Option<String>,
    /// Its folder, which is kept only for a violation, within the hunt's.
    pub folder: Option<PathBuf>,
    /// When it ended, from the start of the hunt.
    pub ended_ms: u64,
    /// How long it took.
    pub took_ms: u64,
    /// The operations that were checked.
    pub operations: u64,
    /// How many faults of each kind took effect.
    pub faults: BTreeMap<String, u64>,
    /// The election timeout, or `default`.
    pub election_timeout: String,
    /// The background load's rate, or `off`.
    pub load: String,
}

/// The totals of one hunt, or of several shards.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    /// Invalid with any violation, valid with none and a valid run, and otherwise unknown.
    pub verdict: Verdict,
    /// The hunts that were added up.
    pub hunts: Vec<Header>,
    /// Runs by `valid`, `invalid`, `unknown` and `failed`.
    pub runs: BTreeMap<String, u64>,
    /// The operations that were checked.
    pub operations: u64,
    /// The faults that took effect, by kind.
    pub faults: BTreeMap<String, u64>,
    /// Runs by election timeout.
    pub election_timeouts: BTreeMap<String, u64>,
    /// Runs by background load.
    pub loads: BTreeMap<String, u64>,
    /// The first few runs that were unknown or failed.
    pub setbacks: Vec<Entry>,
    /// The runs with a violation.
    pub violations: Vec<Entry>,
}

impl Entry {
    /// `valid`, `invalid`, `unknown` or `failed`.
    pub fn outcome(&self) -> String {
        self.verdict
            .map_or("failed".into(), |verdict| verdict.to_string())
    }
}

impl Totals {
    const SETBACKS_KEPT: usize = 3;

    /// Whether this folder is a hunt's.
    pub fn are_in(folder: &Path) -> bool {
        folder.join(HEADER).exists()
    }

    /// Adds up the hunts in these folders.
    pub fn read(folders: &[PathBuf]) -> Result<Totals> {
        let mut totals = Totals::default();
        for folder in folders {
            ensure!(
                Totals::are_in(folder),
                "{} is not a hunt's folder, and only those can be merged",
                folder.display()
            );
            let header: Header = read_json(&folder.join(HEADER))?;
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
            totals.hunts.push(header);
            read_json_lines(&folder.join(RUNS))?
                .into_iter()
                .for_each(|entry| totals.add(entry, folder));
        }
        Ok(totals)
    }

    pub(super) fn add(&mut self, mut entry: Entry, hunt: &Path) {
        *self.runs.entry(entry.outcome()).or_default() += 1;
        if entry.verdict.is_some() {
            self.operations = self.operations.saturating_add(entry.operations);
            *self
                .election_timeouts
                .entry(entry.election_timeout.clone())
                .or_default() += 1;
            *self.loads.entry(entry.load.clone()).or_default() += 1;
            for (kind, count) in &entry.faults {
                let total = self.faults.entry(kind.clone()).or_default();
                *total = total.saturating_add(*count);
            }
        }
        entry.folder = entry.folder.map(|folder| hunt.join(folder));
        match entry.verdict {
            Some(Verdict::Valid) if self.verdict == Verdict::Unknown => {
                self.verdict = Verdict::Valid
            }
            Some(Verdict::Valid) => {}
            Some(Verdict::Invalid) => {
                self.verdict = Verdict::Invalid;
                self.violations.push(entry);
            }
            _ if self.setbacks.len() < Totals::SETBACKS_KEPT => self.setbacks.push(entry),
            _ => {}
        }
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
    fn missing_shards(&self) -> Vec<Shard> {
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

impl Display for Totals {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let meaning = match self.verdict {
            Verdict::Valid => "no violation",
            Verdict::Invalid => "a violation",
            Verdict::Unknown => "no valid run",
        };
        let outcomes = self
            .runs
            .iter()
            .map(|(outcome, count)| format!(", {count} {outcome}"))
            .join("");
        write!(
            f,
            "{}: {meaning} in {} operations; runs: {}{outcomes}",
            self.verdict,
            self.operations,
            self.count()
        )?;
        for (title, counts) in [
            ("Faults applied", &self.faults),
            ("Runs by election timeout", &self.election_timeouts),
            ("Runs by load (ops/s)", &self.loads),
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
        let missing = self.missing_shards();
        if !missing.is_empty() {
            write!(
                f,
                "\nShards not counted here: {}",
                missing.iter().join(", ")
            )?;
        }
        for entry in self.setbacks.iter().chain(&self.violations) {
            write!(
                f,
                "\n\nSeed {}, {} after {:.0} s",
                entry.seed,
                entry.outcome(),
                entry.ended_ms as f64 / 1000.0
            )?;
            entry
                .folder
                .iter()
                .try_for_each(|folder| write!(f, ", kept in {}", folder.display()))?;
            write!(f, ":\n{}", entry.cause.as_deref().unwrap_or_default())?;
        }
        for Shrunk {
            plan,
            steps,
            reproduced,
            tries,
            command,
        } in self.hunts.iter().flat_map(|hunt| &hunt.shrunk)
        {
            write!(
                f,
                "\n\nShrunk to {}, which failed in {reproduced} of {tries} fresh runs:\n\n{plan}\n{command}",
                counted(*steps as u64, "step")
            )?;
            write!(
                f,
                "\nThe seed fixes netsplit's choices, not the database's scheduling."
            )?;
        }
        Ok(())
    }
}
