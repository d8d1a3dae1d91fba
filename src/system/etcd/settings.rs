//! etcd's own options. They are numbers and choices, so a stranger's plan can do no harm with them.

use anyhow::{Result, ensure};

use super::transport::Transport;
use crate::plan::{Setting, Settings, Variation, choice, whole_number};
use crate::system::program::Version;
use crate::system::tls::TLS;

pub(super) const TRANSPORT: Setting = Setting {
    name: "transport",
    value_name: "gateway|grpc",
    help: "How clients reach etcd [default: the JSON gateway for register and set, else grpc]",
    normalize: |text| Ok(choice::<Transport>(text)?.to_string()),
};
const SNAPSHOT_COUNT: Setting = Setting {
    name: "snapshot-count",
    value_name: "N",
    help: "Log entries between etcd's snapshots [default: etcd's own]",
    normalize: count,
};
const SNAPSHOT_CATCHUP: Setting = Setting {
    name: "snapshot-catchup",
    value_name: "N",
    help: "Log entries that etcd keeps from before a snapshot, from 3.5.16 on [default: etcd's own]",
    normalize: count,
};
const COMPACTION_BATCH: Setting = Setting {
    name: "compaction-batch",
    value_name: "N",
    help: "Revisions that etcd compacts between pauses, from 3.4 on [default: etcd's own]",
    normalize: count,
};

pub(super) const SETTINGS: &[Setting] = &[
    TLS,
    TRANSPORT,
    SNAPSHOT_COUNT,
    SNAPSHOT_CATCHUP,
    COMPACTION_BATCH,
];

/// A short run reaches a threshold only if it is low. gRPC costs etcd less time than its gateway.
pub(super) const VARIATIONS: &[Variation] = &[
    (TRANSPORT, &["grpc"]),
    (SNAPSHOT_COUNT, &["5", "50"]),
    (SNAPSHOT_CATCHUP, &["1", "10"]),
    (COMPACTION_BATCH, &["1", "2", "10"]),
];

fn count(text: &str) -> Result<String> {
    Ok(whole_number(text, 1..=1_000_000_000)?.to_string())
}

/// The server's flags for the thresholds that were given.
pub(super) fn flags(settings: &Settings, version: Version) -> Result<Vec<String>> {
    let experimental = if version < Version(3, 6, 0) {
        "experimental-"
    } else {
        ""
    };
    let thresholds = [
        (SNAPSHOT_COUNT, Version(2, 0, 0), "", "snapshot-count"),
        (
            SNAPSHOT_CATCHUP,
            Version(3, 5, 16),
            experimental,
            "snapshot-catchup-entries",
        ),
        (
            COMPACTION_BATCH,
            Version(3, 4, 0),
            experimental,
            "compaction-batch-limit",
        ),
    ];
    let mut flags = Vec::new();
    for (setting, since, prefix, flag) in thresholds {
        if let Some(number) = settings.get::<u64>(&setting)? {
            ensure!(
                version >= since,
                "--{} needs etcd {since} or later, not {version}",
                setting.name
            );
            flags.push(format!("--{prefix}{flag}={number}"));
        }
    }
    Ok(flags)
}
