//! Starting Consul server agents.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Launch, Member, Protocol, Server, System, Tier, Tuning, Version};

const HTTP_PORT: u16 = 8500;

pub(super) fn describe(binary: PathBuf, version: Version) -> System {
    System {
        name: "consul".into(),
        binary,
        version: Some(version),
        tiers: vec![Tier::Linearizable, Tier::Leader, Tier::Stale],
        server: Server::Consul,
        protocol: Protocol::Consul,
        port: HTTP_PORT,
    }
}

/// Consul's only handle on its timeouts: the election timeout is 1 s times this, the lease 500 ms.
pub(super) fn multiplier(tuning: &Tuning) -> Result<u8> {
    let Some(timeout) = tuning.election_timeout else {
        return Ok(tuning.raft_multiplier.unwrap_or(1));
    };
    let seconds = u8::try_from(timeout.as_secs())
        .ok()
        .filter(|seconds| (1..=10).contains(seconds) && timeout.subsec_nanos() == 0);
    let seconds = seconds.context("Consul's election timeout is its raft multiplier times 1s: give whole seconds from 1s to 10s")?;
    ensure!(
        tuning
            .raft_multiplier
            .is_none_or(|multiplier| multiplier == seconds),
        "--election-timeout and --raft-multiplier disagree: on Consul they are one setting"
    );
    Ok(seconds)
}

pub(super) fn launch(system: &System, member: Member<'_>, tuning: &Tuning) -> Result<Launch> {
    let address = member.node.address();
    let peers: Vec<_> = member
        .cluster()
        .filter(|node| *node != member.node)
        .map(|node| node.address())
        .collect();
    let mut config = json!({
        "server": true,
        "node_name": member.node.to_string(),
        "data_dir": member.path("data"),
        "bind_addr": address,
        "client_addr": address,
        "ports": {"http": HTTP_PORT, "dns": -1, "serf_wan": -1},
        "bootstrap_expect": member.nodes,
        "retry_join": peers,
        "retry_interval": "50ms",
        "disable_update_check": true,
        "performance": {"raft_multiplier": multiplier(tuning)?},
        // Or a long fault would shrink the cluster under test.
        "autopilot": {"cleanup_dead_servers": false},
    });
    if system.version >= Some(Version(1, 6, 3)) {
        // All our clients share one address, and the default allows it 200 connections.
        config["limits"] = json!({"http_max_conns_per_client": 0});
    }
    Ok(Launch {
        args: vec![
            "agent".into(),
            format!("-config-file={}", member.path("consul.json")),
        ],
        env: Vec::new(),
        files: vec![("consul.json".into(), config.to_string())],
    })
}
