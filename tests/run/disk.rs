//! Disk faults on real databases.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use netsplit::fault::parse_step;
use serde_json::Value;

use crate::support::{Ended, Place, database};
use crate::{nemesis, with_rounds};

/// The options of a small etcd that elects quickly.
pub fn quick_etcd(program: &str, nodes: usize) -> String {
    format!("--bin '{program}' --nodes {nodes} --election-timeout 200ms --recovery 2m")
}

pub fn run_plan(place: &Place, plan: &str, options: &str) -> Ended {
    place.write("test.plan", plan);
    place.netsplit(&format!(
        "run --plan test.plan --timeout 5s --json --out run {options}"
    ))
}

/// What was in force after each fault event.
pub fn faults_in_force(place: &Place) -> Vec<String> {
    let history = place.lines("run/history.jsonl");
    let joined = |event: &Value| {
        let active = event["value"]["active"].as_array().unwrap().iter();
        Vec::from_iter(active.map(|step| step.as_str().unwrap())).join("; ")
    };
    nemesis(&history).map(joined).collect()
}

/// A program that runs `script` in the node's folder, and then etcd.
pub fn wrapped_etcd(place: &Place, script: &str) -> String {
    let etcd = place.path("real-etcd");
    fs::copy(database("etcd-3.5.30"), &etcd).unwrap();
    let start = format!("exec '{}' \"$@\"", etcd.display());
    let text = format!("#!/bin/sh\n[ $# -le 1 ] && {start}\n{script}\n{start}\n");
    place.write("etcd", text);
    fs::set_permissions(place.path("etcd"), Permissions::from_mode(0o755)).unwrap();
    place.path("etcd").to_str().unwrap().to_owned()
}

fn lone_etcd() -> String {
    quick_etcd(&database("etcd-3.5.30"), 1)
}

#[test]
fn steps_are_written_as_they_are_read_and_mistakes_are_named() {
    for step in [
        "power-off leader",
        "power-off n1,n2 --torn",
        "slow-disk 20ms all",
        "slow-disk stall n1",
        "disk-error EIO n1",
        "disk-error ENOSPC n1 --on write,create --file member/snap/db.tmp.* --must-survive",
        "crash-point power-off one",
        "crash-point power-off n1 --after sync --file db --nth 4 --torn",
        "crash-point stall n1 --before write,rename --for 300ms",
        "crash-point EIO n1 --before sync --must-survive",
        "heal crash-point n1",
    ] {
        assert_eq!(parse_step(step).unwrap().to_string(), step);
        assert_eq!(parse_step(&step.to_uppercase()).unwrap().to_string(), step);
    }
    let typed = parse_step("disk-error  eio --file='wal/*.wal' --on sync, write n1").unwrap();
    assert_eq!(typed.to_string(), "disk-error EIO n1 --file wal/*.wal");
    for (step, cause) in [
        ("slow-disk n1", "a duration or `stall`"),
        ("slow-disk 0ms n1", "above zero"),
        ("disk-error EPERM n1", "EIO or ENOSPC"),
        (
            "disk-error EIO n1 --on read",
            "write or sync or rename or create",
        ),
        ("disk-error EIO n1 --file /var/db", "in the node's folder"),
        ("disk-error EIO n1 --file [db", "not a pattern"),
        ("crash-point n1", "power-off, stall, EIO or ENOSPC"),
        ("crash-point stall n1 --file db", "need a call"),
        ("crash-point stall n1 --after sync --nth 0", "from 1"),
        (
            "crash-point stall n1 --after sync --before write",
            "only one",
        ),
        ("crash-point EIO n1 --for 1s", "goes with `stall`"),
        ("heal power-off", "`restart`"),
    ] {
        let error = format!("{:#}", parse_step(step).unwrap_err());
        assert!(error.contains(cause), "{step}: {error}");
    }
}

#[test]
fn a_power_loss_takes_acknowledged_writes_only_from_an_etcd_that_does_not_sync() {
    let plan = "load off\nwait write\nwait write\npower-off all\nrestart\nwait write\n";
    let options = format!("{} --workload set", quick_etcd(&database("etcd-3.5.30"), 3));
    let place = Place::new();
    assert_eq!(run_plan(&place, plan, &options).exits(0).json()["lost"], 0);
    assert_eq!(faults_in_force(&place), ["power-off n1,n2,n3", ""]);

    let unsafe_options = format!("{options} -- --unsafe-no-fsync");
    let results = run_plan(&Place::new(), plan, &unsafe_options)
        .exits(1)
        .json();
    assert!(results["lost"].as_u64() >= Some(2), "{results}");
}

#[test]
fn only_an_affected_etcd_acknowledges_a_write_before_its_sync() {
    for (version, rounds, code) in [("etcd-3.4.16", 2, 1), ("etcd-3.5.30", 1, 0)] {
        let options = quick_etcd(&database(version), 1);
        let place = Place::new();
        let plan = with_rounds(&place, "ack-before-sync", rounds);
        let command = format!("run {plan} --fail-fast --timeout 5s {options}");
        place.netsplit(&command).exits(code);
    }
}

#[test]
fn only_an_affected_etcd_fails_in_a_compaction_or_a_defragmentation() {
    for (plan, affected, finding) in [
        ("falling-revision", "etcd-3.4.23", "revision"),
        ("full-defragment", "etcd-3.5.16", "nil pointer"),
    ] {
        let run = |version| {
            let options = format!("--bin '{}' --timeout 5s --recovery 2m", database(version));
            Place::new().netsplit(&format!("run --plan {plan} {options}"))
        };
        run(affected).exits(1).says(finding);
        run("etcd-3.5.30").exits(0);
    }
}

#[test]
fn etcd_may_die_of_a_disk_fault_and_comes_back_whole() {
    let plan = "\
        load off
        wait write
        slow-disk 5ms n1
        wait write
        heal
        disk-error EIO n1 --on sync --file *.wal
        write n1
        heal
        wait write
        crash-point power-off n1 --after write --file *.wal --torn
        write n1
        heal
        wait write";
    let place = Place::new();
    run_plan(&place, plan, &format!("{} --workload set", lone_etcd())).exits(0);
    let mut faults = faults_in_force(&place);
    // The heal may come before the death is seen.
    faults.retain(|faults| !faults.contains(';'));
    let expected = [
        "slow-disk 5ms n1",
        "disk-error EIO n1 --on sync --file *.wal",
        "crash-point power-off n1 --after write --file *.wal --torn",
    ];
    assert_eq!(faults, expected.map(|step| [step, ""]).concat());
    assert!(place.read("run/n1.log").contains("input/output error"));
    assert!(place.read("run/report.html").contains("slow-disk 5ms n1"));
}

#[test]
fn a_disk_error_is_recorded_before_the_reply_that_tells_of_it() {
    let round = "disk-error ENOSPC n1 --on create --file db.tmp.* --must-survive\n\
                 defragment n1\nput n1 a\nheal";
    let (place, plan) = (Place::new(), format!("load off\nrepeat 10\n{round}\nend"));
    run_plan(&place, &plan, &format!("{} --workload kv", lone_etcd()));
    let history = place.lines("run/history.jsonl");
    let events = history.iter().map(|event| event["f"].as_str().unwrap());
    let events = events.filter(|f| ["defragment", "disk-error"].contains(f));
    let expected = ["defragment", "disk-error", "defragment"].repeat(10);
    assert_eq!(Vec::from_iter(events), expected);
}

#[test]
fn a_death_is_a_finding_if_the_node_had_to_survive() {
    let plan = "disk-error ENOSPC n1 --must-survive\nwrite n1\nsleep 2m\n";
    let results = run_plan(&Place::new(), plan, &lone_etcd()).exits(1).json();
    assert_eq!(results["crashes"][0]["node"], "n1");
}

#[test]
fn nothing_excuses_a_refusal_to_start_after_a_power_loss() {
    // Its second start writes without a sync, and its third cannot bear the loss.
    let place = Place::new();
    let script = "if [ -e state ]; then [ -s state ] || exit 3; fi; [ -d data ] && echo 1 > state";
    let options = quick_etcd(&wrapped_etcd(&place, script), 1);
    let plan = "\
        kill n1
        restart
        wait recovery
        disk-error EIO n1 --file unused
        power-off n1
        restart
        sleep 2m";
    let results = run_plan(&place, plan, &options).exits(1).json();
    assert_eq!(results["crashes"][0]["status"], "exit status: 3");
}

#[test]
fn a_fault_that_no_call_met_is_not_recorded_and_leaves_the_run_unknown() {
    let place = Place::new();
    let plan = "crash-point power-off n1 --before sync --file absent\nwait write\n";
    let ended = run_plan(&place, plan, &lone_etcd()).exits(2);
    ended.says("crash-point never took effect");
    assert!(faults_in_force(&place).is_empty());
}

#[test]
fn a_crash_point_without_a_call_takes_one_that_the_node_has_made() {
    let place = Place::new();
    let plan = "load off\nwait write\ncrash-point stall n1 --for 1ms\n\
                repeat 8\nwait write\nsleep 110ms\nend\n";
    run_plan(&place, plan, &format!("{} --workload set", lone_etcd())).exits(0);
    let step = &faults_in_force(&place)[0];
    assert!(step.contains(" --file data/member/"), "{step}");
    assert_eq!(&parse_step(step).unwrap().to_string(), step);
}

#[test]
fn only_runs_with_disk_faults_have_volumes() {
    for (faults, has_volume) in [("none", false), ("slow-disk", true)] {
        let place = Place::new();
        let options = quick_etcd(&wrapped_etcd(&place, "stat -f -c 'on %T' ."), 1);
        place.netsplit(&format!(
            "run {options} --faults {faults} --time 100ms --out run"
        ));
        let log = place.read("run/n1.log");
        assert!(log.starts_with("on ") && log.starts_with("on fuse") == has_volume);
    }
    let command = format!("run {} --faults power-off --data-dir data", lone_etcd());
    Place::new()
        .netsplit(&command)
        .exits(254)
        .says("cannot go with --data-dir");
}

#[test]
fn a_hunt_says_which_kinds_it_leaves_out() {
    let options = "--faults power-off,kill,slow-disk --data-dir data --runs 1 --time 1ms";
    let ended = Place::new().netsplit(&format!("hunt {} {options}", lone_etcd()));
    ended.says("Leaving out power-off, slow-disk: disk faults keep");
}

#[test]
fn a_lab_shows_a_fault_as_armed_until_a_call_meets_it() {
    let place = Place::new();
    let script = "netsplit do disk-error EIO n1 --file never
        netsplit do heal
        netsplit do disk-error EIO n1 --file never
        netsplit do crash-point stall n1 --before sync --file '*.wal' --for 1ms
        netsplit do wait write
        netsplit do status";
    place.write("script", script);
    let ended = place.netsplit(&format!("lab {} -- sh -e script", lone_etcd()));
    let ended = ended.exits(0).says(
        "faults: crash-point stall n1 --before sync --file *.wal --for 1ms\n\
         armed: disk-error EIO n1 --file never\n",
    );
    assert!(!ended.stderr.contains("changed nothing"), "{ended:?}");
}

#[test]
fn a_lab_takes_disk_steps() {
    let script = "netsplit do slow-disk stall n1 && netsplit do power-off n1 && \
                  netsplit do heal && netsplit do restart && netsplit do wait write";
    let lab = |options: &str| {
        let command = format!("lab {} {options} -- sh -c '{script}'", lone_etcd());
        Place::new().netsplit(&command)
    };
    lab("").exits(0).says("power-off n1");
    lab("--data-dir data")
        .exits(254)
        .says("cannot go with --data-dir");
}
