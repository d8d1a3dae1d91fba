//! `netsplit lab` around somebody's own tests.

use crate::support::Place;
use crate::{count, etcd};

/// Waits until `do status` says this.
const UNTIL: &str = "until_status() { for _ in $(seq 3000); do netsplit do status | grep \"$1\" && return; sleep 0.02; done; exit 9; }";

#[test]
fn a_plan_runs_beside_the_command_and_the_folder_keeps_its_report() {
    let place = Place::new();
    place.write(
        "p",
        "set nodes 2\nset election-timeout 200ms\nwait leader\ndelay 5ms n1\nsleep 1h",
    );
    place.write(
        "t.sh",
        format!("{UNTIL}\nuntil_status 'faults: delay 5ms n1'\nuntil_status 'leader: n'\nexit $1"),
    );
    for (code, exit, verdict) in [(0, 0, "valid"), (101, 101, "invalid")] {
        place
            .netsplit(&format!(
                "lab {} --plan p --out run{code} --junit j.xml -- sh t.sh {code}",
                etcd()
            ))
            .exits(exit)
            .says("report.html");
        assert_eq!(place.read("j.xml").contains("<failure"), code != 0);
        assert_eq!(
            count(
                &place.lines(&format!("run{code}/history.jsonl")),
                "info",
                "delay"
            ),
            1
        );
        assert!(
            place
                .read(&format!("run{code}/report.html"))
                .contains("delay 5ms n1")
        );
        assert!(place.read(&format!("run{code}/n2.log")).contains("etcd"));
        assert_eq!(
            place.netsplit(&format!("check run{code} --json")).json()["verdict"],
            verdict
        );
    }
}

#[test]
fn a_command_that_met_no_fault_has_not_passed() {
    let place = Place::new();
    place.write("p", "sleep 1h\npartition n1");
    place
        .netsplit("lab --nodes 2 --plan p --junit j.xml -- true")
        .exits(2)
        .says("ended before these faults took effect: partition");
    assert!(place.read("j.xml").contains("<skipped"));
    assert!(place.read("j.xml").contains("2 nodes without a database"));
    place
        .netsplit("lab --nodes 2 --junit j.xml -- false")
        .exits(1);
    assert!(place.read("j.xml").contains("<failure"));
    place.write("t.sh", format!("{UNTIL}\nuntil_status 'faults: cut'"));
    place
        .netsplit("lab --nodes 2 --faults cut -- sh t.sh")
        .exits(0);
}

#[test]
fn programs_started_with_on_are_reached_by_faults_on_their_node() {
    let place = Place::new();
    place.write(
        "t.sh",
        r#"set -ex
        netsplit on n1 -- sleep 600 & first=$!
        netsplit on n2 -- sleep 600 & second=$!
        state() { cut -d' ' -f2,3 "/proc/$1/stat"; }
        until [ "$(state $first) $(state $second)" = "(sleep) S (sleep) S" ]; do sleep 0.01; done
        netsplit do pause n1
        [ "$(state $first) $(state $second)" = "(sleep) T (sleep) S" ]
        netsplit do resume
        [ "$(state $first)" != "(sleep) T" ]
        netsplit do kill n1
        wait $first || echo "killed with $?"
        [ "$(state $second)" = "(sleep) S" ]"#,
    );
    for database in [
        String::new(),
        format!("{} --election-timeout 200ms", etcd()),
    ] {
        place
            .netsplit(&format!("lab --nodes 2 {database} -- sh t.sh"))
            .exits(0)
            .says("killed with 137");
    }
}

#[test]
fn a_step_that_changes_nothing_or_needs_another_workload_says_so() {
    let place = Place::new();
    place.write(
        "t.sh",
        "for step in 'kill n1' 'kill n1' restart restart 'sleep 1ms'; do netsplit do $step; done >out 2>err
        netsplit do put n1 a",
    );
    place
        .netsplit(&format!(
            "lab --nodes 1 {} --election-timeout 200ms -- sh t.sh",
            etcd()
        ))
        .exits(254)
        .says("give --workload kv");
    assert_eq!(
        place.read("out"),
        "kill n1\nkill n1\nrestart all\nrestart all\nsleep 1ms\n"
    );
    assert_eq!(
        place.read("err"),
        "netsplit: `kill n1` changed nothing\nnetsplit: `restart all` changed nothing\n"
    );
}

#[test]
fn the_steps_that_a_command_asks_for_are_in_the_plan_as_carried_out() {
    let place = Place::new();
    place
        .netsplit("lab --nodes 2 --out lab -- sh -c 'netsplit do cut n1; netsplit do heal'")
        .exits(0);
    let plan = netsplit::fault::parse_plan(&place.read("lab/plan.txt")).unwrap();
    let steps: Vec<_> = plan
        .lines
        .iter()
        .map(|line| line.step.to_string())
        .collect();
    assert_eq!(steps, ["cut n1", "heal"]);
}
