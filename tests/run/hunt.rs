//! `netsplit hunt`.

use std::fs;
use std::process::Command;

use itertools::Itertools;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::scenes::etcd_after;
use crate::support::processes::Running;
use crate::support::{Ended, NETSPLIT, Place, eventually};
use crate::{etcd, small_etcd};

fn listing(place: &Place, folder: &str) -> Vec<String> {
    fs::read_dir(place.path(folder))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .sorted()
        .collect()
}

#[test]
fn a_violation_is_found_kept_and_shrunk() {
    let place = Place::new();
    // A node that forgets its data fails every time that it is killed after a write. A bug that
    // needs a race to be won could not be relied on to show.
    let bin = etcd_after(&place, "rm -rf data");
    let args = format!(
        "hunt {bin} --nodes 1 --election-timeout 100ms --faults kill --mix 1:0:0 --rate 50 --time 400ms --seed 2 --runs 1 --jobs 4"
    );
    let totals = place
        .netsplit(&format!("{args} --out hunt --json"))
        .exits(1)
        .json();
    let folder = totals["violations"][0]["folder"].as_str().unwrap();
    place.netsplit(&format!("check {folder}")).exits(1);
    let kept = listing(&place, "hunt")
        .into_iter()
        .filter(|name| name.starts_with("seed-"))
        .count();
    assert_eq!(json!(kept), totals["runs"]["invalid"]);
    assert_eq!(
        place.read("hunt/junit.xml").matches("<failure ").count(),
        kept
    );

    let shrunk = &totals["hunts"][0]["shrunk"];
    assert_eq!(shrunk["plan"], place.read("hunt/shrunk.plan"));
    let plan = shrunk["plan"].as_str().unwrap();
    assert!(
        plan.ends_with("\nwait write all --optional\nkill minority\n"),
        "{plan}"
    );
    assert_eq!(
        ["steps", "reproduced", "tries"].map(|count| &shrunk[count]),
        [2, 10, 10]
    );
    assert!(
        shrunk["command"]
            .as_str()
            .unwrap()
            .ends_with("--plan hunt/shrunk.plan")
    );
    place.netsplit("check hunt/shrunk").exits(1);
}

#[test]
fn stale_reads_are_found_and_the_kept_run_replays_by_its_own_command() {
    let place = Place::new();
    let args = "--reads stale --faults partition --rate 300 --time 2s --seed 1 --jobs 2 --shrink 0";
    let totals = place
        .netsplit(&format!("hunt {} {args} --json", small_etcd()))
        .exits(1)
        .json();
    let folder = totals["violations"][0]["folder"].as_str().unwrap();
    let stored = place
        .netsplit(&format!("check {folder} --json"))
        .exits(1)
        .json();

    let command = stored["run"]["command"].as_str().unwrap();
    let mut replay = place.command(&command.replacen("netsplit", "", 1).replacen(
        " .",
        " . --json",
        1,
    ));
    let again = Ended::from(replay.current_dir(place.path(folder)).output().unwrap()).json();
    for field in ["seed", "reads", "binary"] {
        assert_eq!(again["run"][field], stored["run"][field]);
    }
}

#[test]
fn shards_under_gnu_parallel_share_no_seed_and_merge() {
    let place = Place::new();
    // One node, since more might spend a short episode on a split vote, and leave a run unknown.
    let shard = format!(
        "'{NETSPLIT}' hunt {} --nodes 1 --faults pause --mix 1:0:0 --recovery 1m --time 1s --runs 2 --seed 5 --shard {{}}/2 --out shard-{{}}",
        small_etcd()
    );
    let mut parallel = Command::new("parallel");
    Ended::from(
        parallel
            .args([&shard, ":::", "1", "2"])
            .current_dir(place.path(""))
            .output()
            .unwrap(),
    )
    .exits(0);
    let seeds = |name: &str| {
        place
            .lines(name)
            .iter()
            .map(|run| run["seed"].as_u64().unwrap() % 1000)
            .sorted()
            .collect_vec()
    };
    assert_eq!(
        (seeds("shard-1/runs.jsonl"), seeds("shard-2/runs.jsonl")),
        (vec![0, 2], vec![1, 3])
    );
    assert_eq!(
        listing(&place, "shard-1"),
        ["hunt.json", "junit.xml", "report.html", "runs.jsonl"]
    );

    place
        .netsplit("report shard-1 shard-2 --out all.html")
        .exits(0)
        .says("runs: 4, 4 valid")
        .says("pause");
    assert!(place.read("all.html").contains("runs: 4, 4 valid"));
    place
        .netsplit("report shard-1 --out one.html")
        .exits(0)
        .says("Shards not counted here: 2/2");
    place
        .netsplit("report shard-1 shard-1 --out twice.html")
        .exits(254)
        .says("given twice");
}

#[test]
fn runs_that_fail_to_start_neither_end_the_hunt_nor_count_as_valid() {
    let place = Place::new();
    let totals = place
        .netsplit(&format!(
            "hunt {} --nodes 1 --runs 3 --jobs 1 --out hunt --json -- '--<&>'",
            etcd()
        ))
        .exits(255)
        .json();
    assert_eq!(
        (&totals["verdict"], &totals["runs"]),
        (&json!("unknown"), &json!({"failed": 3}))
    );
    let count_errors = "import sys, xml.etree.ElementTree as x; print(len(x.parse(sys.argv[1]).findall('.//testcase/error')), 'errors')";
    let parsed = Command::new("python3")
        .args(["-c", count_errors])
        .arg(place.path("hunt/junit.xml"))
        .output();
    Ended::from(parsed.unwrap()).exits(0).says("3 errors");
}

#[test]
fn ctrl_c_and_sigkill_leave_nothing_behind() {
    for (signal, code) in [(Signal::SIGINT, Some(130)), (Signal::SIGKILL, None)] {
        let place = Place::new();
        let running = Running::start(place.command(&format!(
            "hunt {} --jobs 2 --faults delay --data-dir disk --out hunt",
            small_etcd()
        )));
        eventually("two clusters", || {
            (running.with_argument("--name=n3").len() == 2).then_some(())
        });
        assert_eq!(running.end_with(signal).code, code);
        assert_eq!(listing(&place, "disk"), [""; 0]);
        assert!(
            listing(&place, "hunt")
                .iter()
                .all(|name| place.path("hunt").join(name).is_file())
        );
    }
}
