//! A hunt's folder: what it tested, and a line for each run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use crate::check::Verdict;

/// The file of the [`Header`].
pub const HEADER: &str = "hunt.json";
/// One [`Entry`] a line.
pub const RUNS: &str = "runs.jsonl";
/// The folder of a run of the first shrunk plan, and that plan's name.
pub const SHRUNK_RUN: &str = "shrunk";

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
    /// A shell command that repeats it. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Whether a signal ended the search. It is true on disk until the search has run its course.
    #[serde(default)]
    pub interrupted: bool,
    /// The findings of earlier hunts, which do not count against this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known: Vec<Signature>,
    /// The plans of earlier hunts, with which this one started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_plans: Vec<EarlierPlan>,
    /// What was learned by running its failures again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diagnoses: Vec<Diagnosis>,
    /// The first finding, cut down.
    pub shrunk: Option<Shrunk>,
}

/// The plan of an earlier hunt's finding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EarlierPlan {
    /// The kind of that finding, and the seed of its first run.
    pub name: String,
    /// The plan with its options, unless the earlier hunt's folder had lost it.
    pub text: Option<String>,
    /// What that hunt passed to the servers, which a plan cannot say.
    pub server_flags: Vec<String>,
    /// Why this hunt could not run it.
    pub left_out: Option<String>,
}

/// What a bug may need: features of a workload, kinds of fault and a system's settings, each by its
/// name, and `3 nodes` or `5 nodes` for a cluster of at least that size. A run that has a kind of
/// fault also has the milder kinds that it includes.
pub type Ingredients = BTreeSet<String>;

/// The hash of a state that a run reached.
pub type State = u32;

/// How a run failed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Symptom {
    /// The kind of its violation, `crash` or `no-recovery`.
    pub kind: String,
    /// What a node printed as it crashed, without the numbers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fatal_line: Option<String>,
}

/// What tells one finding from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature {
    /// The workload.
    pub workload: String,
    /// How its runs fail.
    #[serde(flatten)]
    pub symptom: Symptom,
    /// The ingredients without which they pass, if that was found out.
    pub needs: Option<Ingredients>,
    /// Whether those are only all that one failing run had, of which the bug may need fewer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_need_less: bool,
}

/// What was learned by running one failure again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The seed of the run that failed.
    pub seed: u64,
    /// Its signature.
    pub signature: Signature,
    /// The plans of `audit` whose bugs it may be.
    pub audit_plans: Vec<String>,
    /// Its plan, cut down.
    pub shrunk: Option<Shrunk>,
}

/// A failing plan that no step could be taken from in the time allowed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shrunk {
    /// The plan's text, with its options.
    pub plan: String,
    /// How many steps it has.
    pub steps: usize,
    /// How many the run that found it had. Format 1 does not say.
    #[serde(default)]
    pub steps_before: Option<usize>,
    /// In how many fresh runs it failed.
    pub reproduced: usize,
    /// Out of how many.
    pub tries: usize,
    /// How long isolating, shrinking and those runs took. Format 1 does not say.
    #[serde(default)]
    pub took_ms: Option<u64>,
    /// The command that runs it.
    pub command: String,
    /// The folder, within the hunt's, of a fresh run in which it failed. Format 1 does not say.
    #[serde(default)]
    pub folder: Option<PathBuf>,
}

/// One line of `runs.jsonl`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// The run's seed.
    pub seed: u64,
    /// Absent if the run failed to start or to finish.
    pub verdict: Option<Verdict>,
    /// Why it is not valid.
    pub cause: Option<String>,
    /// What it found: the kind of its violation, `crash` or `no-recovery`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The [`Symptom::fatal_line`] of a crash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fatal_line: Option<String>,
    /// What it had, if it found something.
    #[serde(default, skip_serializing_if = "Ingredients::is_empty")]
    pub ingredients: Ingredients,
    /// The plans of `audit` whose bugs it may have found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub audit_plans: Vec<String>,
    /// Whether an earlier hunt had found the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub known: bool,
    /// The name of the [`EarlierPlan`] that it repeated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_plan: Option<String>,
    /// The workload. Format 1 has none.
    #[serde(default)]
    pub workload: Option<String>,
    /// The number of nodes. Format 1 has none.
    #[serde(default)]
    pub nodes: Option<usize>,
    /// Its folder within the hunt's, which is kept for a finding and for the first few runs of each other cause.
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
    /// The states that it reached and no earlier run of its hunt did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new_states: Vec<State>,
}

impl Entry {
    /// `valid`, `invalid`, `unknown` or `failed`.
    pub fn outcome(&self) -> String {
        self.verdict
            .map_or("failed".into(), |verdict| verdict.to_string())
    }

    /// The first line of its cause, without the numbers that differ from run to run.
    pub fn cause_class(&self) -> String {
        let line = self
            .cause
            .as_deref()
            .unwrap_or_default()
            .lines()
            .next()
            .unwrap_or_default();
        line.replace(|c: char| c.is_ascii_digit(), "")
    }
}
