//! Verdicts on real etcd.

use std::collections::{BTreeMap, HashSet};
use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::processes::Running;
use crate::support::{Ended, Place, database};
use crate::{count, etcd, nemesis, small_etcd, with_rounds};

#[test]
fn the_default_run_is_valid_whatever_the_environment() {
    let place = Place::new();
    let mut command = place.command("run --time 8s --json");
    let folder = database("etcd-3.4.23").replace("/etcd-3.4.23/etcd", "/etcd-3.4.23");
    command.env("PATH", folder).env("ETCD_NAME", "other");
    command
        .envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, "http://127.0.0.1:9")));
    let ended = Ended::from(command.output().unwrap())
        .exits(0)
        .says("etcd 3.4.23, 5 nodes, linearizable reads, seed ");
    let results = ended.json();
    assert_eq!(
        (&results["format"], &results["verdict"]),
        (&json!(2), &json!("valid"))
    );
    assert!(results["recovery_ms"].is_u64());
    let digest = Command::new("sha256sum")
        .arg(database("etcd-3.4.23"))
        .output();
    Ended::from(digest.unwrap()).says(&format!(
        "{} ",
        results["run"]["binary"]["sha256"].as_str().unwrap()
    ));
    assert_eq!(
        results,
        serde_json::from_str::<Value>(&place.read("store/latest/results.json")).unwrap()
    );

    let history = place.lines("store/latest/history.jsonl");
    for f in ["read", "write", "cas"] {
        assert!(count(&history, "ok", f) > 0, "{f}");
    }
    assert!(results["ops"]["info"].as_u64() > Some(0));
    assert_eq!(count(&history, "info", "read"), 0);
    assert!(
        history
            .iter()
            .tuple_windows()
            .all(|(a, b)| a["time"].as_u64() <= b["time"].as_u64())
    );

    let mut retired = HashSet::new();
    for event in history.iter().filter(|event| event["process"] != "nemesis") {
        assert!(
            !retired.contains(&event["process"]),
            "{event} follows an info of its process"
        );
        retired.extend((event["type"] == "info").then_some(&event["process"]));
    }
    let written = history
        .iter()
        .filter(|event| event["type"] == "invoke" && event["f"] != "read");
    assert!(
        written
            .map(|event| event["value"].get(1).unwrap_or(&event["value"]))
            .all_unique()
    );
    let final_reads = history[history.len() - 10..]
        .iter()
        .filter(|event| event["type"] == "ok" && event["f"] == "read");
    assert_eq!(final_reads.map(|event| &event["node"]).unique().count(), 5);

    let partition = nemesis(&history).next().unwrap();
    let beliefs = place.lines("store/latest/leaders.jsonl");
    let mut before = beliefs
        .iter()
        .filter(|belief| belief["time"].as_u64() < partition["time"].as_u64());
    let leader = before
        .rfind(|belief| belief["node"] == belief["leader"])
        .unwrap()["node"]
        .as_str()
        .unwrap();
    assert_eq!(
        partition["value"]["cut"][leader].as_array().unwrap().len(),
        3,
        "the leader is in the minority"
    );
    assert_eq!(
        nemesis(&history).last().unwrap()["value"]["active"],
        json!([])
    );

    assert!(place.read("store/latest/n5.log").contains("3.4.23"));
    assert_eq!(
        place.netsplit("check store/latest --json").exits(0).json(),
        results
    );
}

#[test]
fn stale_reads_are_caught_on_both_apis_and_fail_fast_ends_the_run() {
    for system in ["etcd", "etcd-v2"] {
        let place = Place::new();
        let args = format!(
            "run {} --system {system} --reads stale --election-timeout 400ms",
            etcd()
        );
        let results = place
            .netsplit(&format!("{args} --time 5m --fail-fast --out run --json"))
            .exits(1)
            .json();
        assert!(results["timings"]["load_ms"].as_u64() < Some(290_000));
        let impossible = results["witness"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .as_u64()
            .unwrap();
        assert_eq!(
            place.lines("run/history.jsonl")[impossible as usize]["f"],
            "read"
        );
        place
            .netsplit("check run")
            .exits(1)
            .says("not linearizable");
    }
}

#[test]
fn each_version_passes_under_partitions() {
    let v3 = ["3.1", "3.2", "3.3", "3.5.16"].map(|version| ("etcd", version));
    for (system, version) in v3
        .into_iter()
        .chain([("etcd-v2", "3.1"), ("etcd-v2", "3.5.16")])
    {
        let (place, bin) = (Place::new(), database(&format!("etcd-{version}")));
        place.write(
            "p",
            "sleep 700ms\npartition leader\nwait new-leader\nwait write followers\nread leader\nsleep 300ms",
        );
        // On a busy machine few requests are made and they all overlap, so on one key every CAS could fail.
        let args = format!(
            "run --system {system} --bin '{bin}' --nodes 3 --keys 16 --election-timeout 300ms --timeout 1s --plan p"
        );
        place
            .netsplit(&args)
            .exits(0)
            .says(&format!("{system} {version}"));
    }
}

#[test]
fn the_read_index_bug_is_caught_where_it_exists() {
    let place = Place::new();
    let plan = with_rounds(&place, "read-index-retry", 20);
    place
        .netsplit(&format!("run {} {plan} --fail-fast", etcd()))
        .exits(1)
        .says("linearizable reads")
        .says("not linearizable");
    place
        .netsplit(&format!(
            "run --bin '{}' --plan read-index-retry",
            database("etcd-3.4.16")
        ))
        .exits(0);
}

#[test]
fn a_tier_that_the_version_lacks_is_refused() {
    let place = Place::new();
    place
        .netsplit(&format!("run {} --reads leader", etcd()))
        .exits(254)
        .says("it has linearizable and stale");
    assert!(!place.path("store").exists());
}

#[test]
fn a_seed_fixes_the_choices() {
    let place = Place::new();
    // The load lasts for a number of writes, so each client gets its turns on a slow machine too.
    place.write("p", "repeat 30\nwrite n1\nsleep 20ms\nend");
    let choices = |seed: u32, out: &str| {
        let workload = "--values 5 --keys 3 --clients 3 --rate 600 --route random --plan p";
        let run = format!("run {} {workload} --seed {seed} --out {out}", small_etcd());
        let ended = place.netsplit(&format!("{run} --timeout 1m"));
        // The verdict may be unknown, since all of a few CAS can expect the wrong value.
        assert!(matches!(ended.code, Some(0 | 2)), "{ended:?}");
        let mut streams = BTreeMap::<_, Vec<_>>::new();
        for event in place
            .lines(&format!("{out}/history.jsonl"))
            .iter()
            .filter(|event| event["type"] == "invoke")
        {
            let choice = ["f", "key", "value", "node"].map(|field| event[field].clone());
            streams
                .entry(event["process"].as_u64())
                .or_default()
                .push(choice);
        }
        streams
            .into_values()
            .take(3)
            .map(|stream| stream[..8].to_vec())
            .collect_vec()
    };
    let first = choices(7, "a");
    assert_eq!(first, choices(7, "b"));
    assert_ne!(first, choices(8, "c"));
    assert_eq!(
        first
            .iter()
            .flatten()
            .map(|[_, key, ..]| key)
            .unique()
            .count(),
        3
    );
}

#[test]
fn min_index_restores_sequential_consistency_but_not_linearizability() {
    let place = Place::new();
    // A node that is cut off stays behind whoever leads, and the load lasts for a number of
    // writes, however slow the machine is.
    let plan = "\
        load off
        let behind,ahead = followers
        partition behind
        wait write ahead
        read behind
        load on
        repeat 30
          write ahead
          sleep 50ms
        end";
    place.write("p", plan);
    let args = format!(
        "run {} --plan p --reads stale --route random --clients 20 --mix 4:1:0 --seed 1 --json",
        small_etcd()
    );
    let hopping = place.netsplit(&args).exits(1).json();
    for guarantee in [
        "monotonic_reads",
        "read_your_writes",
        "causal",
        "sequential",
    ] {
        assert_eq!(
            hopping["guarantees"][guarantee]["status"], "broken",
            "{guarantee}"
        );
    }
    let careful = place
        .netsplit(&format!("{args} --min-index"))
        .exits(1)
        .json();
    assert_eq!(careful["guarantees"]["sequential"]["status"], "held");
}

#[test]
fn a_kind_of_operation_that_never_succeeds_leaves_the_run_unknown() {
    let place = Place::new();
    // Every CAS expects a number, and nothing writes one.
    place
        .netsplit(&format!(
            "run {} --values 5 --mix 1:0:1 --faults none --time 500ms",
            small_etcd()
        ))
        .exits(2)
        .says("no cas ever succeeded");
    place
        .netsplit("check store/latest")
        .exits(2)
        .says("no cas ever succeeded");
    place.netsplit("check store/latest/history.jsonl").exits(0);
}

#[test]
fn eight_runs_at_once_raise_no_false_alarm_and_miss_no_violation() {
    let place = Place::new();
    let cut_off = "let x = follower\npartition x\nwait write all";
    place.write("linearizable", format!("{cut_off}\nread x &\nsleep 1s"));
    // With no load, since a write that overlapped the plan's could excuse the stale read.
    place.write("stale", format!("load off\n{cut_off}\nread x"));
    let runs = ["linearizable", "stale"].repeat(4).into_iter().map(|tier| {
        let options = "--nodes 3 --mix 1:1:0 --timeout 5s --recovery 1m --start-timeout 2m";
        let args = format!("run {} {options} --reads {tier} --plan {tier}", etcd());
        (tier, Running::start(place.command(&args)))
    });
    for (tier, running) in runs.collect_vec() {
        running.wait().exits(i32::from(tier == "stale"));
    }
}
