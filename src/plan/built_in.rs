//! The plans that netsplit carries.

macro_rules! plans {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("plans/", $name, ".plan")))),*]
    };
}

/// The name and text of each plan that netsplit carries. The first line of each describes it, and
/// one that declares a [`Bug`](super::Bug) is part of `netsplit audit`.
pub const BUILT_IN: &[(&str, &str)] = plans![
    // One line a plan.
    "ack-before-sync",
    "bare-comparison",
    "compacted-delete",
    "crowded-stream",
    "dead-waiter",
    "deposed-revoker",
    "early-progress",
    "falling-revision",
    "full-defragment",
    "future-progress",
    "future-snapshot",
    "killed-compaction",
    "lease-freeze",
    "lease-pause",
    "log-gap",
    "old-heartbeats",
    "read-index-retry",
    "refused-write",
    "snapshot-replay",
    "stale-renewal",
    "three-regions",
    "unguarded-lock",
];
