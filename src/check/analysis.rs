//! What a check found.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::history::{counted, printable};

/// Whether a history is linearizable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// An order was found and replayed against the model.
    Valid,
    /// No order exists.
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
    /// Whether every key is linearizable.
    pub verdict: Verdict,
    /// How the operations ended.
    pub ops: OpCounts,
    /// The index of each invocation in the proof of a violation, the impossible one last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<Vec<u64>>,
    /// The earliest violation, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub violation: Option<Violation>,
    /// How the keys fared.
    #[serde(default)]
    pub keys: KeyCounts,
    /// The guarantees weaker than linearizability.
    #[serde(default)]
    pub guarantees: Guarantees,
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

/// Keys by verdict. A history without keys has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyCounts {
    /// All keys.
    pub total: u64,
    /// Those that are not linearizable.
    pub affected: u64,
    /// Those without a verdict.
    pub unsettled: u64,
    /// What stopped the check of the first unsettled key, and how far it had come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_unsettled: Option<String>,
}

/// The shape of a violation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ViolationKind {
    /// A read returned a value that had been replaced before it began.
    StaleRead,
    /// An acknowledged write was never seen, and the register went on from the value before it.
    LostWrite,
    /// A read returned a value that nothing had written.
    NeverWritten,
    /// A CAS succeeded although the register cannot have held what it expected.
    ImpossibleCas,
    /// Several operations that are each possible fit no single order.
    NoOrder,
}

impl fmt::Display for ViolationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            ViolationKind::StaleRead => "stale read",
            ViolationKind::LostWrite => "lost write",
            ViolationKind::NeverWritten => "value never written",
            ViolationKind::ImpossibleCas => "impossible CAS",
            ViolationKind::NoOrder => "no possible order",
        })
    }
}

/// Why a history is not linearizable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    /// Its shape.
    pub kind: ViolationKind,
    /// The register, in a history with keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Value>,
    /// One sentence.
    pub summary: String,
    /// The proof in plain words.
    pub explanation: String,
    /// One line for each operation of [`Analysis::witness`], in the same order.
    pub steps: Vec<Step>,
    /// The node that answered the impossible operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// For at least how long the value had been replaced when that operation began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staleness_ns: Option<u64>,
    /// The faults in force during that operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

/// One operation of a witness.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The index of its invocation.
    pub index: u64,
    /// What it did.
    pub text: String,
}

/// Whether a guarantee was kept. Both `Held` and `Broken` are proved. The worse is the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The history keeps it.
    Held,
    /// Neither was shown.
    #[default]
    Unknown,
    /// The history breaks it.
    Broken,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Status::Held => "held",
            Status::Unknown => "unknown",
            Status::Broken => "broken",
        })
    }
}

/// Session guarantees, each judged key by key. One process number is one session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Guarantees {
    /// No session reads a version older than one that it has read.
    pub monotonic_reads: Guarantee,
    /// No session reads a version older than one that it has written.
    pub read_your_writes: Guarantee,
    /// Broken with either of those two, and held with sequential consistency.
    pub causal: Guarantee,
    /// One order of a key's operations explains every result and keeps each session's order.
    pub sequential: Guarantee,
}

impl Guarantees {
    /// Each guarantee with its name, the strongest first.
    pub fn named(&self) -> [(&'static str, &Guarantee); 4] {
        [
            ("sequential consistency", &self.sequential),
            ("causal consistency", &self.causal),
            ("monotonic reads", &self.monotonic_reads),
            ("read-your-writes", &self.read_your_writes),
        ]
    }
}

/// One guarantee over all keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Guarantee {
    /// The worst of any key.
    pub status: Status,
    /// On how many keys it is broken.
    pub broken_keys: u64,
    /// On how many keys it is unknown.
    pub unknown_keys: u64,
    /// Up to ten of those keys, broken ones first. It held on every key that is not counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
}

/// A key on which a guarantee is broken or unknown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The register, in a history with keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Value>,
    /// Broken or unknown.
    pub status: Status,
    /// The invocations that show a break.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub witness: Vec<u64>,
    /// The reason in plain words.
    pub explanation: String,
}

impl fmt::Display for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Analysis {
            verdict, ops, keys, ..
        } = self;
        let meaning = match verdict {
            Verdict::Valid => "linearizable",
            Verdict::Invalid => "not linearizable",
            Verdict::Unknown => "not settled",
        };
        let (total, on) = (
            counted(ops.total(), "operation"),
            counted(keys.total, "key"),
        );
        write!(f, "{verdict}: {meaning}; {total} on {on}")?;
        write!(f, " ({} ok, {} fail, {} info)", ops.ok, ops.fail, ops.info)?;
        if let Some(violation) = &self.violation {
            write!(f, "\n\n{violation}")?;
            write!(f, "\n  keys affected: {} of {}", keys.affected, keys.total)?;
        }
        if let Some(why) = &keys.why_unsettled {
            write!(
                f,
                "\n\nNo verdict on {} of {on}: {}",
                keys.unsettled,
                printable(why)
            )?;
        }
        if keys.affected + keys.unsettled == 0 {
            if self.guarantees.sequential.status != Status::Broken {
                return Ok(());
            }
            write!(
                f,
                "\n\nThe values are linearizable, but the revisions go backwards."
            )?;
        }
        write!(f, "\n\nWeaker guarantees, key by key:")?;
        for (name, guarantee) in self.guarantees.named() {
            write!(f, "\n  {name:<24}{}", guarantee.status)?;
            if keys.total > 1 && guarantee.status != Status::Held {
                let broken = guarantee.status == Status::Broken;
                let count = if broken {
                    guarantee.broken_keys
                } else {
                    guarantee.unknown_keys
                };
                write!(f, " on {}", counted(count, "key"))?;
            }
            if let Some(finding) = guarantee.findings.first() {
                write!(f, ": {}", printable(&finding.explanation))?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}\n{}\n",
            printable(&self.summary),
            printable(&self.explanation)
        )?;
        let width = self
            .steps
            .iter()
            .map(|step| step.index.to_string().len())
            .max()
            .unwrap_or(0);
        for step in &self.steps {
            writeln!(
                f,
                "  event {:>width$}  {}",
                step.index,
                printable(&step.text)
            )?;
        }
        if let Some(node) = &self.node {
            write!(f, "\n  node: {}", printable(node))?;
        }
        if let Some(nanoseconds) = self.staleness_ns {
            write!(
                f,
                "\n  stale by: at least {:.1?}",
                std::time::Duration::from_nanos(nanoseconds)
            )?;
        }
        if let Some(fault) = &self.fault {
            write!(f, "\n  fault in force: {}", printable(fault))?;
        }
        Ok(())
    }
}
