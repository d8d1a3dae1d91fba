//! What a run folder says about a run, beside its history.

use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::figures::Figures;
use super::folder::read_json;
use super::spec::Spec;
use super::{FORMAT, MANIFEST};
use crate::check::{Analysis, Verdict};
use crate::lab::RelayReport;

/// The workload of a run whose history no model checks, since a command of the user's judges it.
pub const NO_WORKLOAD: &str = "none";
/// The system, and the read tier, of a lab whose nodes run no database.
pub const NO_SYSTEM: &str = "none";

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
    /// The workload. Format 1 has none, since it has only registers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// Every option, after a plan's were merged in. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<Spec>,
}

/// Which program the nodes ran.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    /// Reasons why a history without a violation would not make this run valid.
    pub doubts: Vec<String>,
    /// Nodes that died unasked. Each is a finding.
    pub crashes: Vec<Crash>,
    /// The user's own commands that judged the run.
    #[serde(rename = "commands", skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CommandCheck>,
    /// How the tool or the machine failed, if it did.
    pub failure: Option<String>,
    /// Whether a signal cut the run short.
    pub interrupted: bool,
    /// The longest of `recoveries`, or else the wait before the final reads. `None` if that wait failed.
    pub recovery_ms: Option<u64>,
    /// When the final reads began, as a `time` of the history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub final_reads_from: Option<u64>,
    /// Whether the user's application, which makes its own final reads, ran to its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub application_finished: bool,
    /// Each time that the run waited for the cluster to recover from its faults.
    pub recoveries: Vec<Recovery>,
    /// Whether the cluster stayed down although every fault had ended.
    pub stayed_down: bool,
    /// Whether the servers may have compacted their history without a client's request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub automatic_compaction: bool,
    /// What the relay did, if a fault used it.
    pub relay: Option<RelayReport>,
    /// How long the other phases took.
    pub timings: Timings,
    /// The wall-clock time at which the history's `time` is 0, in RFC 3339. Format 1 has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zero: Option<String>,
}

/// A command of the user's whose exit code counts as a check.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandCheck {
    /// Its words, with spaces between.
    pub command: String,
    /// Its exit status or signal, in words.
    pub status: String,
    /// What that status means.
    pub verdict: Verdict,
    /// The last lines that it printed, where they were kept.
    pub output: Vec<String>,
}

impl CommandCheck {
    /// Whether it found the run valid.
    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Valid
    }
}

impl Display for CommandCheck {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ended with {}", self.command, self.status)?;
        self.output
            .iter()
            .try_for_each(|line| write!(f, "\n  {line}"))
    }
}

/// From the end of the last fault until every node answered and agreed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Recovery {
    /// When the fault ended, in nanoseconds on the history's clock.
    pub healed: u64,
    /// How long the recovery took.
    pub took_ms: u64,
    /// From the start of the wait, how long TCP left some connection idle. It is 0 for a quick recovery.
    pub tcp_backoff_ms: u64,
}

/// A node that died unasked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Crash {
    /// The node's name.
    pub node: String,
    /// Its exit status or signal, in words.
    pub status: String,
    /// The first panic or fatal line that it printed as it died.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fatal_line: Option<String>,
    /// Its log from that line on, or else the last lines.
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
    /// In a run with faults: how many operations could have seen a stale value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub could_be_stale: Option<u64>,
    /// The longest time without a successful write, if any write was tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub longest_write_outage_ms: Option<u64>,
    /// How the cluster fared. The check of a bare history spares itself these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub figures: Option<Figures>,
    /// What was tested. A bare history has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Manifest>,
}

impl Manifest {
    /// The name of the workload.
    pub fn workload(&self) -> &str {
        self.workload
            .as_deref()
            .unwrap_or(crate::workload::register::NAME)
    }

    /// How long each node was left between two questions of who leads.
    pub fn leader_poll(&self) -> Duration {
        let spec = Spec {
            nodes: Some(self.nodes),
            ..self.spec.clone().unwrap_or_default()
        };
        spec.leader_poll()
    }

    /// Reads the manifest of the run in `folder`.
    pub fn read(folder: &Path) -> Result<Manifest> {
        read_versioned(folder, MANIFEST)
    }
}

/// Reads a JSON file of `folder` that states its format, and refuses a later one.
pub(super) fn read_versioned<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let path = folder.join(name);
    let Versioned { format } = read_json(&path)?;
    ensure!(
        format <= FORMAT,
        "{} has format {format}, and this netsplit reads up to {FORMAT}: upgrade it",
        folder.display()
    );
    read_json(&path)
}

pub(super) fn format_1_workload() -> String {
    crate::workload::register::NAME.into()
}
