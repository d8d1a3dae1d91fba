//! What a caller can ask of a check.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

/// The model's starting point, and the limits of a check.
#[derive(Clone)]
pub struct Options {
    /// What every register holds at first. Null by default.
    pub initial: Value,
    /// How long the search may take. A minute by default.
    pub timeout: Duration,
    /// How many bytes the search's states may take, on top of the history. 1 GiB by default.
    pub memory: usize,
    /// Called from another thread, ten times a second.
    pub progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            initial: Value::Null,
            timeout: Duration::from_mins(1),
            memory: 1 << 30,
            progress: None,
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("initial", &self.initial)
            .field("timeout", &self.timeout)
            .field("memory", &self.memory)
            .finish_non_exhaustive()
    }
}

/// How far a check has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The operations that the search has passed.
    pub done: u64,
    /// All operations.
    pub total: u64,
}

/// What the system under test promises, where a model leaves a choice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModelOptions {
    /// One of the model's [`levels`](super::Model::levels), in place of the first.
    pub consistency: Option<String>,
    /// Whether a read of a set may lag behind acknowledged adds, unless `consistency` says.
    /// Registers ignore this.
    pub stale_reads_allowed: bool,
    /// How the test ended, which says what a set's last reads prove.
    pub recovery: Recovery,
    /// Whether the store discards old revisions only when the history asks it to.
    pub only_clients_compact: bool,
}

/// What is known, beyond the history, about the system's state at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recovery {
    /// Nothing, as with a file.
    #[default]
    Unknown,
    /// The test ended before its final reads.
    Unfinished,
    /// An application ran to its end, and chose for itself which nodes to read last.
    ApplicationFinished,
    /// Every node served again, and was then read. Times are nanoseconds on the history's clock.
    Finished {
        /// When the final reads began.
        final_reads_from: u64,
        /// By then each node had applied all that was acknowledged before this time, if that is known.
        caught_up_to: Option<u64>,
    },
}
