//! Schedules and plans, carried out on real etcd.

use std::time::Duration;

use itertools::Itertools;
use netsplit::fault::link::PARTITION;
use netsplit::fault::{ClusterShape, parse_plan, random_schedule};
use netsplit::plan::Plan;
use serde_json::json;

use crate::support::Place;
use crate::{count, nemesis, small_etcd};

#[test]
fn a_random_schedule_applies_every_kind_and_ends_them_all() {
    let place = Place::new();
    let args = format!(
        "run {} --workload set --faults partition,pause,kill,delay,loss,hold --time 6s --seed 3 --recovery 1m --json",
        small_etcd()
    );
    let results = place.netsplit(&args).exits(0).json();
    assert!(results["relay"].is_object());
    let history = place.lines("store/latest/history.jsonl");
    for kind in ["partition", "pause", "kill", "delay", "loss", "hold"] {
        assert!(count(&history, "info", kind) > 0, "{kind}");
    }
    assert!(
        nemesis(&history).any(|note| note["value"]["active"].as_array().unwrap().len() > 1),
        "faults overlap"
    );
    assert_eq!(
        nemesis(&history).last().unwrap()["value"]["active"],
        json!([])
    );
    let saved = parse_plan(&place.read("store/latest/plan.txt")).unwrap();
    assert_eq!(
        saved
            .lines
            .iter()
            .filter_map(|line| line.step.begins())
            .unique()
            .count(),
        6
    );
}

#[test]
fn schedules_follow_the_seed_and_the_election_timeout() {
    let draw = |seed, timeout| {
        let cluster = ClusterShape::any(5);
        random_schedule(
            &[PARTITION],
            Duration::from_mins(10),
            Duration::from_secs(timeout),
            cluster,
            seed,
        )
    };
    let partitions = |plan: Plan| {
        plan.lines
            .into_iter()
            .map(|line| line.step)
            .filter(|step| step.begins() == Some(PARTITION))
            .collect_vec()
    };
    assert_eq!(draw(1, 1), draw(1, 1));
    assert_ne!(draw(1, 1), draw(2, 1));
    let (quick, slow) = (partitions(draw(1, 1)), partitions(draw(1, 4)));
    assert!((3 * slow.len()..5 * slow.len()).contains(&quick.len()));
    assert!(
        quick
            .iter()
            .step_by(2)
            .all(|step| step.to_string() == "partition leader-minority")
    );
}

#[test]
fn a_paused_node_starves_only_its_own_clients_and_wakes_to_requests() {
    let place = Place::new();
    // The load begins after the pause, which could otherwise catch every client in mid-request there.
    // An election would strand them too, hence the long timeout.
    place.write(
        "p",
        "load off\nlet x = follower\npause x\nload on\nsleep 2s\nresume x\nsleep 300ms",
    );
    place
        .netsplit(&format!(
            "run {} --plan p --route random --clients 15 --mix 1:1:0 --election-timeout 3s --timeout 20s --out run",
            small_etcd()
        ))
        .exits(0);
    let history = place.lines("run/history.jsonl");
    let [pause, resume] = nemesis(&history)
        .map(|note| note["index"].as_u64().unwrap() as usize)
        .collect_array()
        .unwrap();
    let paused = &history[pause]["value"]["stopped"][0];
    let late = &history[(pause + resume) / 2..resume];
    assert!(late.iter().any(|event| event["type"] == "ok"
        && history[pause]["time"].as_u64().unwrap() + 500_000_000
            < event["time"].as_u64().unwrap()));
    let at_paused = |kind: &str| {
        history[..resume]
            .iter()
            .filter(|event| {
                event["node"] == *paused && (event["type"] == "invoke") == (kind == "invoke")
            })
            .count()
    };
    assert!(at_paused("invoke") > at_paused("completion"));
}

#[test]
fn a_cluster_killed_whole_restarts_on_its_data() {
    let place = Place::new();
    place.write(
        "p",
        "load off\nwait write n1\nkill all\nread n2\nrestart\nwait recovery --within 1m\nread n3",
    );
    place
        .netsplit(&format!("run {} --plan p --out run", small_etcd()))
        .exits(0);
    let history = place.lines("run/history.jsonl");
    assert_eq!(count(&history, "fail", "read"), 1);
    assert!(history.last().unwrap()["value"].is_i64());
}

#[test]
fn faults_that_could_not_have_shown_anything_do_not_pass() {
    let place = Place::new();
    place.write("p", "load off\npartition n1\nsleep 100ms");
    place
        .netsplit(&format!("run {} --plan p", small_etcd()))
        .exits(2)
        .says("nothing was written");
    // The last fault stays long enough for the load to meet it.
    place.write("p", "set time 1ms\nwait write\npartition follower\nload on");
    place
        .netsplit(&format!(
            "run {} --plan p --reads stale --clients 30 --mix 9:1:0 --election-timeout 1s",
            small_etcd()
        ))
        .exits(1);
}

#[test]
fn a_long_delay_does_not_outlast_the_last_heal() {
    let place = Place::new();
    place.write(
        "p",
        "wait write\ndelay 1h follower\nwait write leader\nread leader",
    );
    place
        .netsplit(&format!(
            "run {} --plan p --mix 1:1:0 --recovery 1m",
            small_etcd()
        ))
        .exits(0);
}

#[test]
fn a_missed_deadline_leaves_the_run_unknown() {
    let place = Place::new();
    place.write("p", "load off\ncut all\nwait write --within 100ms --optional\nwait write --within 200ms\nkill all");
    place
        .netsplit(&format!("run {} --plan p --out run", small_etcd()))
        .exits(2)
        .says("line 4 of the plan: `wait write all` did not end within 200ms");
    assert_eq!(count(&place.lines("run/history.jsonl"), "info", "kill"), 0);
}

#[test]
fn a_wait_for_a_log_line_names_its_node_and_takes_only_new_lines_once() {
    let place = Place::new();
    let run = |steps: &str| {
        let restart = "load off\nwait write\nkill n2\nrestart";
        place.write("p", format!("{restart}\n{steps}"));
        let _ = std::fs::remove_dir_all(place.path("run"));
        place.netsplit(&format!("run {} --plan p --out run", small_etcd()))
    };
    // Every node printed this when it first started, and n2 prints it once more.
    let wait = "wait log \"etcd Version: 3.4\"";
    run(&format!("{wait} --as x\npause x\nresume")).exits(0);
    assert!(place.read("run/plan.txt").contains(": pause n2\n"));
    for (steps, line) in [
        (format!("{wait} --on n1,n3 --within 500ms"), 5),
        (format!("{wait}\n{wait} --within 200ms"), 6),
        (
            format!("wait recovery\nsleep 1ms\n{wait} --within 200ms"),
            7,
        ),
    ] {
        let stopped = format!("line {line} of the plan: `wait log");
        run(&steps).exits(2).says(&stopped);
    }
    place.write("p", format!("{wait} --within 200ms"));
    place
        .netsplit(&format!("run {} --plan p", small_etcd()))
        .exits(2)
        .says("line 1 of the plan");
}

#[test]
fn a_cluster_that_does_not_recover_in_time_leaves_the_run_unknown() {
    let place = Place::new();
    place.write("p", "sleep 300ms\nkill all");
    place
        .netsplit(&format!("run {} --plan p --recovery 1ms", small_etcd()))
        .exits(2)
        .says("did not recover");
    place
        .netsplit("check store/latest")
        .exits(2)
        .says("did not recover");
}

#[test]
fn a_fault_that_cannot_be_applied_fails_the_run() {
    let place = Place::new();
    // One of these names the leader at both ends, which only the run can find out.
    place.write(
        "p",
        "sleep 200ms\nlet x = leader\nrepeat 200\nlet y = one\ncut x --to y\nend",
    );
    place
        .netsplit(&format!("run {} --plan p --seed 2", small_etcd()))
        .exits(255)
        .says("touches no link");
    place
        .netsplit("check store/latest")
        .exits(255)
        .says("touches no link");
}

#[test]
fn the_command_line_overrides_the_plan() {
    let place = Place::new();
    place.write(
        "p",
        "set nodes 2\nset clients 3\nset election-timeout 200ms\nset mix 1:0:0\nsleep 200ms",
    );
    let run = place
        .netsplit(&format!("run {} --plan p --nodes 1 --json", crate::etcd()))
        .exits(0)
        .json()["run"]
        .clone();
    assert_eq!(
        (&run["nodes"], &run["clients"], &run["election_timeout_ms"]),
        (&json!(1), &json!(3), &json!(200))
    );
}
