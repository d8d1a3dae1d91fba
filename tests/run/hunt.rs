//! `netsplit hunt`.

use std::fs;
use std::process::Command;

use itertools::Itertools;
use netsplit::workload::kv::Feature;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::scenes::etcd_after;
use crate::support::processes::Running;
use crate::support::{Ended, NETSPLIT, Place, eventually};
use crate::{etcd, small_etcd};

/// One node that starts quickly. The default timeout follows the election timeout, and a busy
/// machine would miss it.
const ONE_NODE: &str = "--nodes 1 --election-timeout 100ms --timeout 20s";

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
    // needs a race to be won could not be relied on to show. In a set, no later write can hide the
    // loss. This seed draws no load, so the plan needs a write of its own.
    let bin = etcd_after(&place, "rm -rf data");
    let args = format!(
        "hunt {bin} {ONE_NODE} --faults kill --workload set --time 400ms --seed 2 --runs 1 --jobs 4"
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
        plan.contains("\nload off\nwait write all --optional\nkill "),
        "{plan}"
    );
    assert_eq!(
        ["steps", "reproduced", "tries"].map(|count| &shrunk[count]),
        [3, 10, 10]
    );
    assert!(
        shrunk["command"]
            .as_str()
            .unwrap()
            .ends_with("--plan hunt/shrunk.plan")
    );
    place.netsplit("check hunt/shrunk").exits(1);

    // A later hunt starts with that plan, whatever its own seed would draw.
    const NAME: &str = "lost-write of seed 2000000";
    let later = |args: &str| place.netsplit(&format!("hunt --shrink 0 --runs 1 {args}"));
    let again = later(&format!("{bin} --from hunt --seed 7 --json"));
    let again = again.exits(1).json();
    let outcome = json!({"runs": {"invalid": 1}, "kinds": ["lost-write"], "left_out": null});
    assert_eq!(again["earlier_plans"], json!({NAME: outcome}));
    // Its three runs are shared among the shards, and pass on a program without the bug.
    let args = format!("{} --from hunt --shard 3/3 --out mended --json", etcd());
    let mended = later(&args).exits(0).json();
    assert_eq!(
        ["workloads", "sizes", "faults"].map(|field| mended[field].clone()),
        [json!({"set": 1}), json!({"1": 1}), json!({"kill": 1})]
    );
    let outcome = format!("Earlier plan for {NAME}: 1 valid");
    assert!(place.read("mended/report.html").contains(&outcome));
    // That hunt found nothing, and still passes the plan on.
    let calm = format!("{ONE_NODE} --workload set --faults none --time 1s");
    later(&format!("{bin} --from mended {calm}"))
        .exits(0)
        .says(&format!(
            "{NAME}: left out, because this hunt has no kill faults"
        ));
    later(&format!("{bin} --from hunt --reads stale"))
        .exits(254)
        .says("--from: hunt tested another system or read tier");
}

#[test]
fn a_hunt_that_keeps_going_isolates_a_bug_avoids_it_and_tells_the_next_hunt() {
    let place = Place::new();
    // A watch from the future is told of its progress too early, with no race to be won.
    let hunt = |args: &str| {
        let load = format!("{ONE_NODE} --workload watch --faults none --rate 300");
        let disabled = Feature::of("watch").filter(|it| !VARIED.contains(it));
        let disabled = disabled.format(",");
        let options = format!("{load} --disable {disabled} --time 2s --seed 1 --shrink 0 --json");
        place.netsplit(&format!("hunt {} {options} {args}", etcd()))
    };
    const VARIED: [Feature; 3] = [Feature::Ranges, Feature::FutureWatches, Feature::Progress];
    let always = "--enable future-watches,progress";
    let args = format!("{always} --keep-going --runs 2 --jobs 2 --out first");
    let totals = hunt(&args).exits(1).json();
    let [finding] = &totals["findings"].as_array().unwrap()[..] else {
        panic!("{totals:#}");
    };
    assert_eq!(
        ["workload", "kind", "runs", "needs", "audit_plans"].map(|field| finding[field].clone()),
        [
            json!("watch"),
            json!("progress-from-start"),
            json!(2),
            json!(["future-watches", "progress"]),
            json!(["future-progress"])
        ]
    );
    let folder = finding["folder"].as_str().unwrap();
    place.netsplit(&format!("check {folder}")).exits(1);

    let avoided = hunt("--known first --runs 3 --out second").exits(0).json();
    assert_eq!(avoided["runs"], json!({"valid": 3}));
    // Alike runs reach mostly the same states.
    let runs = place.lines("second/runs.jsonl");
    let new = |run: usize| runs[run]["new_states"].as_array().map_or(0, Vec::len);
    assert!(new(0) > new(1) + new(2));
    assert_eq!(avoided["coverage"][9]["states"], new(0) + new(1) + new(2));
    // The second hunt never met the bug, and still passes it on.
    let met = hunt(&format!("{always} --known second --runs 1"));
    assert_eq!(met.exits(0).json()["findings"][0]["known"], true);
    hunt("--known first --reads stale")
        .exits(254)
        .says("another system or read tier");
    hunt("--known nowhere").exits(254).says("--known");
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
    assert!(place.read("all.html").contains("no violation in 4 runs"));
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
            "hunt {} --nodes 1 --runs 4 --jobs 1 --out hunt --json -- '--<&>'",
            etcd()
        ))
        .exits(255)
        .json();
    assert_eq!(
        (&totals["verdict"], &totals["runs"]),
        (&json!("unknown"), &json!({"failed": 4}))
    );
    let count_errors = "import sys, xml.etree.ElementTree as x; print(len(x.parse(sys.argv[1]).findall('.//testcase/error')), 'errors')";
    let parsed = Command::new("python3")
        .args(["-c", count_errors])
        .arg(place.path("hunt/junit.xml"))
        .output();
    Ended::from(parsed.unwrap()).exits(0).says("4 errors");
    assert_eq!(listing(&place, "hunt/inconclusive").len(), 3);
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
            place
                .read("hunt/hunt.json")
                .contains(r#""interrupted": true"#)
        );
        if code.is_some() {
            assert!(
                place
                    .read("hunt/junit.xml")
                    .contains("<error message=\"the hunt was interrupted")
                    && place.read("hunt/report.html").contains("was interrupted")
            );
        }
        // Even with a valid run among its own, it is no pass.
        place.write("hunt/runs.jsonl", run_line(0, "valid"));
        place
            .netsplit("report hunt --out page.html")
            .exits(2)
            .says("was interrupted");
        assert!(
            listing(&place, "hunt")
                .iter()
                .all(|name| place.path("hunt").join(name).is_file())
        );
    }
}

fn run_line(seed: u64, verdict: &str) -> String {
    let run = json!({"seed": seed, "verdict": verdict, "ended_ms": 1, "took_ms": 1, "operations": 10, "faults": {}, "election_timeout": "default", "load": "off"});
    format!("{run}\n")
}

fn write_shard(
    place: &Place,
    name: &str,
    shard: [u32; 2],
    runs: &[(u64, &str)],
    shrunk: serde_json::Value,
) {
    fs::create_dir(place.path(name)).unwrap();
    let header =
        json!({"format": 2, "subject": "etcd", "seed": 0, "shard": shard, "shrunk": shrunk});
    place.write(&format!("{name}/hunt.json"), header.to_string());
    place.write(
        &format!("{name}/runs.jsonl"),
        runs.iter()
            .map(|(seed, verdict)| run_line(*seed, verdict))
            .join(""),
    );
}

#[test]
fn totals_count_each_seed_once_and_need_most_runs_to_be_valid() {
    let place = Place::new();
    write_shard(
        &place,
        "half",
        [1, 2],
        &[(0, "valid"), (2, "valid")],
        json!(null),
    );
    write_shard(
        &place,
        "quarter",
        [1, 4],
        &[(0, "valid"), (4, "unknown")],
        json!(null),
    );
    write_shard(
        &place,
        "unknown",
        [2, 2],
        &[(1, "valid"), (3, "unknown"), (5, "unknown")],
        json!(null),
    );
    let shrunk = json!({"plan": "", "steps": 131, "steps_before": 131, "reproduced": 0, "tries": 10, "command": ""});
    write_shard(&place, "found", [1, 8], &[(0, "invalid")], shrunk);
    let report = |folders: &str| place.netsplit(&format!("report {folders} --out page.html"));
    report("half quarter")
        .exits(0)
        .says("in 30 operations; runs: 3, 1 unknown, 2 valid");
    report("unknown")
        .exits(2)
        .says("too few runs were conclusive");
    report("half found")
        .exits(1)
        .says("runs: 2, 1 invalid, 1 valid")
        .says("Could not be shrunk from its 131 steps");
}

#[test]
fn failures_are_one_finding_only_if_they_have_its_rule_and_all_that_it_needs() {
    let place = Place::new();
    fs::create_dir(place.path("hunt")).unwrap();
    let diagnosis = |needs: &[&str]| {
        let signature = json!({"workload": "kv", "kind": "revisions", "needs": needs});
        json!({"seed": 0, "signature": signature, "audit_plans": []})
    };
    let diagnoses = [diagnosis(&["deletes", "kill"]), diagnosis(&["kill"])];
    let header =
        json!({"format": 2, "subject": "x", "seed": 0, "shard": [1, 1], "diagnoses": diagnoses});
    place.write("hunt/hunt.json", header.to_string());
    let failures = [
        ("kv", "revisions", ["deletes", "kill"]),
        ("watch", "revisions", ["kill", "progress"]),
        ("kv", "revisions", ["deletes", "pause"]),
        ("kv", "compaction", ["deletes", "kill"]),
        ("kv", "members-agree", ["kill", "ranges"]),
        ("watch", "failed-request", ["pause", "ranges"]),
    ];
    let lines = (0..).zip(failures).map(|(seed, (workload, kind, has))| {
        let mut run: serde_json::Value = run_line(seed, "invalid").parse().unwrap();
        (run["workload"], run["kind"]) = (json!(workload), json!(kind));
        run["ingredients"] = json!(has);
        format!("{run}\n")
    });
    place.write("hunt/runs.jsonl", lines.collect::<String>());
    let totals = place.netsplit("report hunt --json").exits(1).json();
    let findings = totals["findings"].as_array().unwrap().iter();
    assert_eq!(
        json!(
            findings
                .map(|it| [&it["kind"], &it["needs"], &it["runs"]])
                .collect_vec()
        ),
        json!([
            ["revisions", ["kill"], 3],
            ["revisions", null, 2],
            ["compaction", null, 1]
        ])
    );
}

#[test]
fn a_cluster_that_stays_down_is_a_finding_once_a_second_run_confirms_it() {
    let place = Place::new();
    let bin = etcd_after(&place, "[ -e data ] && exec sleep 1h");
    let args = "--nodes 1 --election-timeout 100ms --recovery 1s --workload register --faults kill --time 400ms --seed 2 --runs 1 --shrink 0";
    let totals = place
        .netsplit(&format!("hunt {bin} {args} --json"))
        .exits(1)
        .json();
    assert_eq!(totals["violations"][0]["kind"], "no-recovery");
    let folder = totals["violations"][0]["folder"].as_str().unwrap();
    place
        .netsplit(&format!("check {folder}"))
        .exits(2)
        .says("did not recover");
}

#[test]
fn a_hunt_folder_of_format_1_opens_whole() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1-hunt");
    let place = Place::new();
    place
        .netsplit(&format!("report '{fixture}' --out page.html"))
        .exits(1)
        .says("runs: 1, 1 invalid")
        .says("Shrunk to 2 steps");
    for run in ["seed-2000000", "shrunk"] {
        place.netsplit(&format!("check '{fixture}/{run}'")).exits(1);
    }
}
