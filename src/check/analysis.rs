//! What a check found.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::guarantees::Guarantees;
use super::violation::Violation;
use crate::history::{History, Outcome};

/// Whether a history keeps the rules of its model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It keeps them.
    Valid,
    /// It breaks one.
    Invalid,
    /// Neither was shown.
    #[default]
    Unknown,
}

impl Verdict {
    /// The verdict on two parts together: invalid outranks unknown, which outranks valid.
    #[must_use]
    pub fn merge(self, other: Verdict) -> Verdict {
        match (self, other) {
            (Verdict::Invalid, _) | (_, Verdict::Invalid) => Verdict::Invalid,
            (Verdict::Valid, Verdict::Valid) => Verdict::Valid,
            _ => Verdict::Unknown,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Verdict::Valid => "valid",
            Verdict::Invalid => "invalid",
            Verdict::Unknown => "unknown",
        })
    }
}

/// The result of [`check`](super::check). `Display` gives an account for a terminal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Analysis {
    /// Whether the claim holds.
    pub verdict: Verdict,
    /// How the operations ended.
    pub ops: OpCounts,
    /// The index of each invocation in the proof of a violation, the impossible one last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<Vec<u64>>,
    /// A violation, in words. For a register it is the earliest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub violation: Option<Violation>,
    /// How the keys fared, and why the verdict is unknown if it is.
    #[serde(default)]
    pub keys: KeyCounts,
    /// The guarantees weaker than linearizability. Empty in a model that has none.
    #[serde(default, skip_serializing_if = "Guarantees::is_empty")]
    pub guarantees: Guarantees,
    /// The name of the model.
    #[serde(default = "format_1_model")]
    pub model: String,
    /// What holds or does not. It completes "the history is" and "the history is not".
    #[serde(default = "format_1_claim")]
    pub claim: String,
    /// Each check with its own verdict. [`check_all`](super::check_all) fills it in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckVerdict>,
    /// Further sentences for the reader.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The model's own view of the history.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<Table>,
    /// Whether the verdict is unknown because an operation does not have the form that the model needs.
    #[serde(skip)]
    pub is_malformed: bool,
    /// The model's own figures, such as `lost`. In JSON they stand beside the other fields.
    #[serde(flatten, with = "flat_facts")]
    pub facts: Map<String, Value>,
}

fn format_1_model() -> String {
    "register".to_owned()
}

fn format_1_claim() -> String {
    "linearizable".to_owned()
}

/// An analysis is itself flattened into a run's results, so `facts` lists the fields that are facts.
mod flat_facts {
    use serde::{Deserialize, Deserializer, Serializer};
    use serde_json::{Map, Value};

    const NAMES: &str = "facts";

    pub fn serialize<S: Serializer>(facts: &Map<String, Value>, to: S) -> Result<S::Ok, S::Error> {
        let names: Value = facts.keys().cloned().collect();
        let list = (!facts.is_empty()).then_some((NAMES, &names));
        to.collect_map(facts.iter().map(|(name, fact)| (&**name, fact)).chain(list))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Map<String, Value>, D::Error> {
        let mut fields = Map::deserialize(from)?;
        let names = fields.remove(NAMES).unwrap_or_default();
        let names = names.as_array().into_iter().flatten();
        Ok(names
            .filter_map(|name| fields.remove_entry(name.as_str()?))
            .collect())
    }
}

impl Analysis {
    /// A valid verdict on a history, for a check to add its findings to.
    pub fn new(model: &str, claim: &str, history: &History) -> Self {
        let mut ops = OpCounts::default();
        for operation in history.operations() {
            ops.ok += u64::from(operation.outcome == Outcome::Ok);
            ops.fail += u64::from(operation.outcome == Outcome::Fail);
        }
        ops.info = history.operations().len() as u64 - ops.total();
        Analysis {
            verdict: Verdict::Valid,
            ops,
            model: model.to_owned(),
            claim: claim.to_owned(),
            ..Analysis::default()
        }
    }

    /// The same, made invalid by a violation whose steps become the witness.
    #[must_use]
    pub fn with_violation(mut self, violation: Violation) -> Self {
        self.verdict = Verdict::Invalid;
        self.witness = Some(violation.steps.iter().map(|step| step.index).collect());
        self.violation = Some(violation);
        self
    }

    pub(super) fn add_facts<'a, N: Into<Value>>(
        &mut self,
        facts: impl IntoIterator<Item = (&'a str, N)>,
    ) {
        let facts = facts.into_iter();
        (self.facts).extend(facts.map(|(name, fact)| (name.to_owned(), fact.into())));
    }

    /// The same, made unknown unless it is invalid, for a reason such as "no read succeeded".
    #[must_use]
    pub fn unsettled(mut self, why: impl Into<String>) -> Self {
        self.verdict = self.verdict.merge(Verdict::Unknown);
        self.keys.why_unsettled.get_or_insert(why.into());
        self
    }
}

/// The verdict of one named check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckVerdict {
    /// The check's name.
    pub name: String,
    /// What it found.
    pub verdict: Verdict,
}

/// Rows of text that a report can draw without knowing the model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// What it shows.
    pub title: String,
    /// The heading of each column.
    pub columns: Vec<String>,
    /// One cell for each column, row by row.
    pub rows: Vec<Vec<String>>,
}

/// Operations by outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpCounts {
    /// Took effect.
    pub ok: u64,
    /// Did not take effect.
    pub fail: u64,
    /// May have taken effect, including those that never completed.
    pub info: u64,
}

impl OpCounts {
    /// All operations.
    pub fn total(&self) -> u64 {
        self.ok + self.fail + self.info
    }
}

/// Keys by verdict. A history without keys has one, and a model that does not judge keys has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyCounts {
    /// All keys.
    pub total: u64,
    /// Those with a violation.
    pub affected: u64,
    /// Those without a verdict.
    pub unsettled: u64,
    /// What stopped the check, and how far it had come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_unsettled: Option<String>,
}
