//! Starting etcd, from 0.4 on.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{Launch, Member, Protocol, Server, System, SystemName, Tier, Tuning, Version};
use crate::lab::NodeId;

const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;

pub(super) fn describe(name: &SystemName, binary: PathBuf, version: Version) -> Result<System> {
    let is_early = version < Version(2, 0, 0);
    let protocol = if *name == SystemName::EtcdV2 {
        ensure!(
            version < Version(3, 6, 0),
            "etcd {version} has no v2 API: use --system etcd"
        );
        if is_early {
            Protocol::EarlyEtcd
        } else {
            Protocol::EtcdV2
        }
    } else {
        gateway(version).with_context(|| {
            format!(
                "etcd {version} has no v3 JSON gateway that netsplit speaks: use --system etcd-v2"
            )
        })?
    };
    let tiers = [
        (Tier::Linearizable, version >= Version(0, 4, 6)),
        (Tier::Leader, is_early),
        (Tier::Stale, true),
    ];
    Ok(System {
        name: name.to_string(),
        binary,
        version: Some(version),
        tiers: tiers
            .into_iter()
            .filter_map(|(tier, has)| has.then_some(tier))
            .collect(),
        server: if is_early {
            Server::EarlyEtcd
        } else {
            Server::Etcd
        },
        protocol,
        port: CLIENT_PORT,
    })
}

pub(super) fn gateway(version: Version) -> Option<Protocol> {
    let prefix = match version {
        Version(..=2, ..) | Version(3, 0, _) => return None,
        Version(3, ..=2, _) => "/v3alpha",
        Version(3, 3, _) => "/v3beta",
        _ => "/v3",
    };
    Some(Protocol::EtcdV3(prefix))
}

/// Before 3.5, etcd refuses to run on 64-bit Arm without this.
pub(super) fn environment() -> Vec<(String, String)> {
    cfg!(target_arch = "aarch64")
        .then(|| ("ETCD_UNSUPPORTED_ARCH".into(), "arm64".into()))
        .into_iter()
        .collect()
}

pub(super) fn election_timeout(tuning: &Tuning) -> Result<Duration> {
    let timeout = tuning.election_timeout.unwrap_or(Duration::from_secs(1));
    ensure!(
        (10..=50_000).contains(&timeout.as_millis()),
        "etcd's election timeout is from 10ms to 50s"
    );
    Ok(timeout)
}

pub(super) fn early_election_timeout(tuning: &Tuning, nodes: usize) -> Result<Duration> {
    ensure!(
        nodes <= 9,
        "etcd 0.4 has at most 9 voting members, and makes the rest standbys"
    );
    tuning
        .election_timeout
        .map_or(Ok(Duration::from_millis(200)), |_| election_timeout(tuning))
}

pub(super) fn launch(system: &System, member: Member<'_>, tuning: &Tuning) -> Launch {
    let peer_url = |node: NodeId| format!("http://{}:{PEER_PORT}", node.address());
    let client_url = format!("http://{}:{CLIENT_PORT}", member.node.address());
    let cluster = member
        .cluster()
        .map(|node| format!("{node}={}", peer_url(node)))
        .join(",");
    let mut args = vec![
        format!("--name={}", member.node),
        format!("--data-dir={}", member.path("data")),
        format!("--listen-client-urls={client_url}"),
        format!("--advertise-client-urls={client_url}"),
        format!("--listen-peer-urls={}", peer_url(member.node)),
        format!("--initial-advertise-peer-urls={}", peer_url(member.node)),
        format!("--initial-cluster={cluster}"),
    ];
    if let Some(millis) = tuning.election_timeout.map(|timeout| timeout.as_millis()) {
        args.extend([
            format!("--election-timeout={millis}"),
            format!("--heartbeat-interval={}", millis / 10),
        ]);
    }
    if system.protocol == Protocol::EtcdV2 && system.version >= Some(Version(3, 4, 0)) {
        args.push("--enable-v2".into());
    }
    Launch {
        args,
        env: environment(),
        files: Vec::new(),
    }
}

pub(super) fn launch_early(member: Member<'_>, tuning: &Tuning) -> Launch {
    // Host names, since a build with current Go rejects an address in these flags.
    let node = member.node;
    let mut args = vec![
        format!("-name={node}"),
        format!("-data-dir={}", member.path("data")),
        format!("-addr={node}:{CLIENT_PORT}"),
        format!("-peer-addr={node}:{PEER_PORT}"),
    ];
    if node.index() > 0 {
        let earlier = member.cluster().take(node.index());
        args.push(format!(
            "-peers={}",
            earlier.map(|peer| format!("{peer}:{PEER_PORT}")).join(",")
        ));
    }
    if let Some(millis) = tuning.election_timeout.map(|timeout| timeout.as_millis()) {
        args.extend([
            format!("-peer-election-timeout={millis}"),
            format!("-peer-heartbeat-interval={}", millis / 4),
        ]);
    }
    Launch {
        args,
        ..Launch::default()
    }
}
