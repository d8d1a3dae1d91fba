//! Verdicts on real Consul.

use crate::support::{Place, database};
use crate::{count, with_rounds};

fn consul() -> String {
    format!("--system consul --bin '{}'", database("consul-1.7.3"))
}

#[test]
fn under_partitions_stale_reads_fail_and_linearizable_ones_pass() {
    let place = Place::new();
    place
        .netsplit(&format!(
            "run {} --reads stale --time 5m --fail-fast",
            consul()
        ))
        .exits(1);
    place
        .netsplit(&format!("run {} --keys 4 --time 6s", consul()))
        .exits(0)
        .says("consul 1.7.3, 5 nodes, linearizable reads");
    let history = place.lines("store/latest/history.jsonl");
    assert!(
        ["read", "write", "cas"]
            .iter()
            .all(|f| count(&history, "ok", f) > 0)
    );
    assert!(
        history
            .iter()
            .filter(|event| event["type"] == "ok")
            .all(|event| event["revision"].is_u64())
    );
}

#[test]
fn a_pause_defeats_the_lease_but_not_linearizable_reads() {
    let place = Place::new();
    let plan = with_rounds(&place, "lease-pause", 60);
    place
        .netsplit(&format!(
            "run {} {plan} --reads leader --fail-fast",
            consul()
        ))
        .exits(1)
        .says("Stale read");
    let plan = with_rounds(&place, "lease-pause", 3);
    place
        .netsplit(&format!("run {} {plan} --reads linearizable", consul()))
        .exits(0);
}

#[test]
fn old_heartbeat_replies_defeat_linearizable_reads() {
    let place = Place::new();
    let plan = with_rounds(&place, "old-heartbeats", 60);
    place
        .netsplit(&format!("run {} {plan} --fail-fast", consul()))
        .exits(1)
        .says("linearizable reads")
        .says("Stale read");
}

#[test]
fn a_timeout_that_consul_cannot_have_is_refused() {
    Place::new()
        .netsplit(&format!("run {} --election-timeout 300ms", consul()))
        .exits(254)
        .says("whole seconds");
}
