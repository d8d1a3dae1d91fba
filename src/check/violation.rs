//! The proof that a history is invalid.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::history::{
    FaultsAround, Function, History, Operation, Outcome, clip, excerpt, faults_around, printable,
};

/// A nemesis may record anything, at any length.
const MAX_FAULT_CHARS: usize = 300;
const MAX_FAULTS: usize = 20;

/// The rule that a violation breaks. In JSON it is its [`name`](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ViolationKind {
    /// A read returned a value that had been replaced before it began.
    StaleRead,
    /// An acknowledged write vanished.
    LostWrite,
    /// A read returned a value that nothing had written.
    NeverWritten,
    /// A CAS succeeded although the register cannot have held what it expected.
    ImpossibleCas,
    /// Several operations that are each possible fit no single order.
    NoOrder,
    /// A rule of another model. Make it with [`ViolationKind::rule`].
    Rule(&'static str),
}

impl ViolationKind {
    /// A read misses a write, which is called lost if the run lasts long enough to show that.
    pub(super) const MISSED_WRITE: &[&str] = &["stale-read", "lost-write"];

    /// The kind with this name, such as `G-single`.
    pub fn rule(name: &'static str) -> Self {
        use ViolationKind::{ImpossibleCas, LostWrite, NeverWritten, NoOrder, Rule, StaleRead};
        [StaleRead, LostWrite, NeverWritten, ImpossibleCas, NoOrder]
            .into_iter()
            .find(|kind| kind.name() == name)
            .unwrap_or(Rule(name))
    }

    /// Its name for scripts, such as `stale-read`.
    pub fn name(self) -> &'static str {
        match self {
            ViolationKind::StaleRead => "stale-read",
            ViolationKind::LostWrite => "lost-write",
            ViolationKind::NeverWritten => "never-written",
            ViolationKind::ImpossibleCas => "impossible-cas",
            ViolationKind::NoOrder => "no-order",
            ViolationKind::Rule(name) => name,
        }
    }
}

impl fmt::Display for ViolationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            ViolationKind::StaleRead => "stale read",
            ViolationKind::LostWrite => "lost write",
            ViolationKind::NeverWritten => "value never written",
            ViolationKind::ImpossibleCas => "impossible CAS",
            ViolationKind::NoOrder => "no possible order",
            ViolationKind::Rule(name) => return f.pad(&printable(name)),
        })
    }
}

impl Serialize for ViolationKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for ViolationKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The type is `Copy`, so each distinct name is kept for the life of the program.
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let name = String::deserialize(deserializer)?;
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let name = names.get(&*name).copied().unwrap_or_else(|| name.leak());
        names.insert(name);
        Ok(ViolationKind::rule(name))
    }
}

/// Why a history is invalid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    /// The rule that was broken.
    pub kind: ViolationKind,
    /// The key of the impossible operation, in a history with keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Value>,
    /// One sentence.
    pub summary: String,
    /// The proof in plain words.
    pub explanation: String,
    /// One line for each operation of the witness, the impossible one last.
    pub steps: Vec<Step>,
    /// The dependencies between those operations, where the proof is a cycle.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edges: Vec<Edge>,
    /// The node that answered the impossible operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// For at least how long the value had been replaced when that operation began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staleness_ns: Option<u64>,
    /// The faults in force during any operation of the witness.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// The other faults that ended just before one of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault_before: Option<String>,
}

/// One operation of a witness.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The index of its invocation.
    pub index: u64,
    /// What it did.
    pub text: String,
}

impl Step {
    /// The line "process 2 `deed` on n1; acknowledged at event 9", for a deed such as "wrote 4".
    pub fn new(history: &History, operation: &Operation, deed: &str) -> Self {
        let node = history
            .node(operation)
            .map(|node| format!(" on {node}"))
            .unwrap_or_default();
        let error = history
            .error(operation)
            .map(|error| format!(" ({})", excerpt(error)))
            .unwrap_or_default();
        let end = operation.completion_index().unwrap_or_default();
        let ending = match operation.outcome {
            Outcome::Ok if operation.function == Function::Read => {
                format!("answered at event {end}")
            }
            Outcome::Ok => format!("acknowledged at event {end}"),
            Outcome::Fail => format!("failed at event {end}{error}"),
            Outcome::Info => format!("outcome unknown{error}"),
            Outcome::Open => "never completed".to_owned(),
        };
        Step {
            index: operation.index,
            text: format!("process {} {deed}{node}; {ending}", operation.process),
        }
    }
}

/// Why one operation of a witness must come before another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    /// The index of the earlier one's invocation.
    pub from: u64,
    /// The index of the later one's invocation.
    pub to: u64,
    /// The kind of dependency, such as `rw`.
    pub label: String,
    /// What forces it, in plain words.
    pub sentence: String,
}

impl Violation {
    /// A violation whose key and node are those of its last step, with the faults around its steps.
    pub fn new(
        history: &History,
        kind: ViolationKind,
        summary: impl Into<String>,
        explanation: impl Into<String>,
        steps: Vec<Step>,
    ) -> Self {
        let last = steps.last().and_then(|step| history.operation(step.index));
        let faults = faults_near(history, kind, &steps);
        Violation {
            kind,
            key: last.and_then(|last| history.key(last)),
            summary: summary.into(),
            explanation: explanation.into(),
            steps,
            edges: Vec::new(),
            node: last.and_then(|last| history.node(last)).map(str::to_owned),
            staleness_ns: None,
            fault: fault_line(&faults.during),
            fault_before: fault_line(&faults.just_before),
        }
    }
}

fn faults_near(history: &History, kind: ViolationKind, steps: &[Step]) -> FaultsAround {
    let found = steps
        .iter()
        .filter_map(|step| history.operation(step.index));
    let mut witness = Vec::with_capacity(steps.len());
    witness.extend(found.cloned());
    let completed = witness.iter().filter(|op| op.outcome != Outcome::Open);
    let end = completed.map(|op| op.ret).max().unwrap_or(u32::MAX);
    // What came after the violation did not cause it, however long an operation stayed open.
    witness
        .iter_mut()
        .for_each(|op| op.ret = op.ret.min(end).max(op.call));
    // A write may have been lost at any time after it was last known to be there.
    if let (ViolationKind::LostWrite, [earlier @ .., _]) = (kind, &mut witness[..])
        && let Some(latest) = earlier.iter_mut().max_by_key(|op| op.call)
    {
        latest.ret = end.max(latest.call);
    }
    faults_around(history, &witness.iter().collect::<Vec<_>>())
}

/// The latest of `faults` in one line, if there are any.
fn fault_line(faults: &[String]) -> Option<String> {
    let skipped = faults.len().saturating_sub(MAX_FAULTS);
    let earlier = (skipped > 0).then(|| format!("{skipped} earlier"));
    let latest = faults[skipped..]
        .iter()
        .map(|fault| clip(fault, MAX_FAULT_CHARS));
    let parts: Vec<_> = earlier.into_iter().chain(latest).collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}
