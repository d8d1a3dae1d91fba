//! What the relay did.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Counts of packets since the lab was made. Packets that a cut or netem drops are not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RelayReport {
    /// Sent on to their destination.
    pub relayed: u64,
    /// Made to wait by delay, jitter or a rate limit.
    pub delayed: u64,
    pub held: u64,
    /// Dropped because the link was asked to lose them.
    pub lost: u64,
    /// Dropped unasked, because a queue of the relay, of its socket or of netem was full.
    pub overflowed: u64,
    pub duplicated: u64,
    /// Sent ahead of a packet that had come before them.
    pub reordered: u64,
    pub corrupted: u64,
    /// How long after they were due packets were sent, in microseconds.
    pub lateness_p50_us: u64,
    pub lateness_p99_us: u64,
    pub lateness_max_us: u64,
}

impl RelayReport {
    /// Whether there is nothing to tell.
    pub fn is_idle(&self) -> bool {
        *self == RelayReport::default()
    }
}

impl fmt::Display for RelayReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} packets relayed", self.relayed)?;
        for (count, what) in [
            (self.delayed, "delayed"),
            (self.held, "held"),
            (self.lost, "lost"),
            (self.duplicated, "duplicated"),
            (self.reordered, "reordered"),
            (self.corrupted, "corrupted"),
            (self.overflowed, "DROPPED UNASKED by a full queue"),
        ] {
            if count > 0 {
                write!(f, ", {count} {what}")?;
            }
        }
        if self.relayed > 0 {
            let [p50, p99, max] = [
                self.lateness_p50_us,
                self.lateness_p99_us,
                self.lateness_max_us,
            ]
            .map(|micros| micros as f64 / 1000.0);
            write!(
                f,
                "; late by {p50:.2} ms (median), {p99:.2} ms (p99), {max:.2} ms (max)"
            )?;
        }
        Ok(())
    }
}
