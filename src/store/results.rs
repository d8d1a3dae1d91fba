//! What a run folder says about a run, beside its history.

use serde::{Deserialize, Serialize};

use super::FORMAT;
use crate::check::{Analysis, Verdict};
use crate::lab::RelayReport;

/// What was tested, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// The folder's [`FORMAT`].
    pub format: u32,
    /// The version of netsplit that made the run.
    pub netsplit: String,
    /// When the run began, in RFC 3339.
    pub started: String,
    /// `etcd`, `etcd-v2`, `consul`, or the name in a system file.
    pub system: String,
    /// The system file, for a system that is not built in.
    pub system_file: Option<String>,
    /// The server program.
    pub binary: Binary,
    /// What followed `--` on the command line.
    pub server_flags: Vec<String>,
    /// The read tier.
    pub reads: String,
    /// The seed of every choice that netsplit made.
    pub seed: u64,
    /// The number of nodes.
    pub nodes: usize,
    /// The number of clients in the background load.
    pub clients: usize,
    /// The servers' election timeout.
    pub election_timeout_ms: u64,
    /// A shell command that repeats the run.
    pub command: String,
}

/// Which program the nodes ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binary {
    /// Where it was. For people only: a replay never starts it.
    pub path: String,
    /// The version that it reported.
    pub version: Option<String>,
    /// Its SHA-256, in hexadecimal.
    pub sha256: String,
}

/// All that a run learned which its history does not show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    /// Reasons why a linearizable history would not make this run valid.
    pub doubts: Vec<String>,
    /// Nodes that died unasked. Each is a finding.
    pub crashes: Vec<Crash>,
    /// How the tool or the machine failed, if it did.
    pub failure: Option<String>,
    /// Whether a signal cut the run short.
    pub interrupted: bool,
    /// From the last heal until every node answered and agreed.
    pub recovery_ms: Option<u64>,
    /// What the relay did, if a fault used it.
    pub relay: Option<RelayReport>,
    /// How long the other phases took.
    pub timings: Timings,
}

/// A node that died unasked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Crash {
    /// The node's name.
    pub node: String,
    /// Its exit status or signal, in words.
    pub status: String,
    /// The last lines of its log.
    pub log: Vec<String>,
}

/// The lengths of a run's phases.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Timings {
    /// From starting the first node until all served.
    pub start_ms: u64,
    /// From the start of the history until the plan ended.
    pub load_ms: u64,
}

/// A change in who one node believes is the leader. It holds until that node's next one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Belief {
    /// Nanoseconds on the history's clock.
    pub time: u64,
    /// The believer.
    pub node: String,
    /// False while the node does not answer.
    pub answers: bool,
    /// Whom it names, if anyone.
    pub leader: Option<String>,
    /// Its term, where the system tells.
    pub term: Option<u64>,
}

/// The content of `results.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Results {
    /// The folder's [`FORMAT`].
    pub format: u32,
    /// The checker's findings, with the verdict of the run as a whole.
    #[serde(flatten)]
    pub analysis: Analysis,
    /// What qualifies them.
    #[serde(flatten)]
    pub ending: Ending,
    /// What was tested. A bare history has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Manifest>,
}

impl Results {
    /// The results of a run that has ended, before its history is checked.
    pub fn unchecked(ending: Ending, run: Manifest) -> Results {
        let mut analysis = Analysis::default();
        analysis.keys.why_unsettled = Some("the check did not end: run `netsplit check`".into());
        Results::judge(analysis, ending, Some(run))
    }

    /// Adds a failure that came after the check.
    pub fn fail(&mut self, error: &anyhow::Error) {
        self.ending.failure.get_or_insert(format!("{error:#}"));
        self.analysis.verdict = self.analysis.verdict.merge(Verdict::Unknown);
    }

    /// Weighs the checker's verdict with how the run ended. Nothing downgrades a violation.
    pub fn judge(mut analysis: Analysis, ending: Ending, run: Option<Manifest>) -> Results {
        if !ending.crashes.is_empty() {
            analysis.verdict = Verdict::Invalid;
        }
        if ending.failure.is_some() || ending.interrupted || !ending.doubts.is_empty() {
            analysis.verdict = analysis.verdict.merge(Verdict::Unknown);
        }
        Results {
            format: FORMAT,
            analysis,
            ending,
            run,
        }
    }
}
