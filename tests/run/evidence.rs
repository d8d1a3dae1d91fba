//! "Valid" needs evidence, a sound system is never blamed, and each stated fact is right.

use std::os::unix::fs::PermissionsExt;

use netsplit::fault::{ClusterShape, allows, parse_step};
use serde_json::Value;

use crate::support::{Place, database};
use crate::{count, etcd, nemesis, small_etcd};

fn script(place: &Place, name: &str, body: &str) {
    place.write(name, format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(place.path(name), PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn every_node_has_a_client_and_a_faulted_node_without_one_leaves_the_run_unknown() {
    let place = Place::new();
    place.write(
        "p",
        "wait write\nsleep 200ms\npartition n7\nwait write n1,n2\nsleep 1s",
    );
    let run = format!(
        "run {} --nodes 7 --reads stale --mix 4:1:0 --timeout 300ms --recovery 1m --plan p",
        small_etcd()
    );
    // Any follower may be the first to give a stale answer, so the proof need not name n7.
    place.netsplit(&format!("{run} --out all")).exits(1);
    let history = place.lines("all/history.jsonl");
    let is_answer_of_n7 = |event: &Value| event["node"] == "n7" && event["type"] == "ok";
    assert!(history.iter().any(is_answer_of_n7));
    place
        .netsplit(&format!("{run} --clients 5 --reads linearizable"))
        .exits(2)
        .says("no client ever asked n7");
}

#[test]
fn a_load_that_could_not_have_seen_a_stale_value_is_unknown() {
    let place = Place::new();
    let run = format!("run {} --time 2s --recovery 1m --json", small_etcd());
    let writes = place
        .netsplit(&format!("{run} --reads stale --mix 0:1:0 --out writes"))
        .exits(2)
        .json();
    assert_eq!(writes["could_be_stale"], 0);
    let checked = place.netsplit("check writes --json").exits(2).json();
    assert_eq!(checked["doubts"], writes["doubts"]);

    let share = |results: &Value| {
        results["could_be_stale"].as_f64().unwrap() / results["ops"]["ok"].as_f64().unwrap()
    };
    // A random partition could leave every client waiting for the leader until the run ends.
    place.write(
        "p",
        "partition follower\nwait write leader\nread leader\nsleep 1500ms",
    );
    let one = place
        .netsplit(&format!("{run} --plan p --mix 1:1:0 --out one"))
        .exits(0)
        .json();
    let many = place
        .netsplit(&format!("{run} --plan p --mix 1:1:0 --keys 1000"))
        .json();
    assert!(share(&many) < share(&one) / 4.0, "{many} {one}");
    place
        .netsplit("check one")
        .says("could have seen a stale value");
}

#[test]
fn consul_is_not_blamed_for_the_index_of_an_unchanged_value() {
    let place = Place::new();
    // Each key gets a value that a CAS can expect, and the load lasts for a number of reads.
    let writes = (0..3).map(|key| format!("write n1 --key {key}\n"));
    place.write(
        "p",
        String::from_iter(writes) + "repeat 60\nread n1\nsleep 15ms\nend",
    );
    let args = format!(
        "run --system consul --bin '{}' --nodes 1 --keys 3 --values 2 --min-index --plan p --timeout 30s --json --out run",
        database("consul-1.7.3")
    );
    let results = place.netsplit(&args).exits(0).json();
    for guarantee in results["guarantees"].as_object().unwrap().values() {
        assert_eq!(guarantee["status"], "held");
    }
    assert_eq!(count(&place.lines("run/history.jsonl"), "fail", "read"), 0);
}

#[test]
fn a_death_is_told_by_its_first_fatal_line() {
    let place = Place::new();
    let dump = "echo 'panic: the real cause' >&2; for i in $(seq 3000); do echo \"r$i 0x0\" >&2; done; exit 2";
    let etcd = database("etcd-3.4.23");
    script(
        &place,
        "dies",
        &format!(
            "[ \"$1\" = --version ] && exec \"$(dirname \"$0\")/etcd\" \"$1\"\n[ -e data ] && {{ {dump}; }}\nexec \"$(dirname \"$0\")/etcd\" \"$@\""
        ),
    );
    std::fs::copy(etcd, place.path("etcd")).unwrap();
    place.write("p", "wait write\nkill n1\nrestart\nsleep 1m");
    let ended = place
        .netsplit("run --bin ./dies --nodes 1 --election-timeout 100ms --plan p")
        .exits(1)
        .says("panic: the real cause");
    assert!(!ended.stdout.contains("r3000"));
}

#[test]
fn a_long_cut_ends_valid_and_its_recovery_is_counted_from_the_heal() {
    let place = Place::new();
    place.write(
        "p",
        "partition leader\nsleep 14s\nheal\nwait recovery\nsleep 300ms",
    );
    let results = place
        .netsplit(&format!(
            "run {} --nodes 3 --rate 20 --mix 1:1:0 --plan p --json --out run",
            etcd()
        ))
        .exits(0)
        .json();
    let history = place.lines("run/history.jsonl");
    let healed = nemesis(&history).last().unwrap()["time"].as_u64().unwrap() / 1_000_000;
    // The plan ended 300 ms or more after its wait did.
    let until_end = results["timings"]["load_ms"].as_u64().unwrap() - healed;
    let took = results["recoveries"][0]["took_ms"].as_u64().unwrap();
    assert!(
        took + 299 <= until_end && results["recovery_ms"].as_u64() >= Some(took),
        "{results}"
    );
    let line = place
        .read("run/plan.txt")
        .lines()
        .last()
        .unwrap()
        .to_owned();
    let slept: f64 = line
        .rsplit("# ")
        .next()
        .unwrap()
        .trim_end_matches('s')
        .parse()
        .unwrap();
    assert!(
        (slept * 1000.0 - (healed + took) as f64).abs() < 250.0,
        "{line} {results}"
    );
}

#[test]
fn a_pause_aimed_at_a_dead_leader_takes_a_node_that_runs() {
    let place = Place::new();
    place.write("p", "wait write\nlet old = leader\nkill old\nlet x = old --running\npause x\nsleep 100ms\nresume\nrestart\nwait write --within 1m\nsleep 200ms");
    place
        .netsplit(&format!(
            "run {} --mix 1:1:0 --recovery 1m --plan p --out run",
            small_etcd()
        ))
        .exits(0);
    let history = place.lines("run/history.jsonl");
    let paused = nemesis(&history).find(|note| note["f"] == "pause").unwrap();
    assert_eq!(paused["value"]["stopped"].as_array().unwrap().len(), 2);
}

#[test]
fn a_replay_says_that_it_has_no_disk_and_a_violation_shows_its_doubts() {
    let place = Place::new();
    place.write("p", "load off\nlet x = follower\nwait write\nwait recovery\npartition x\nwait write leader\nread x\nwait write x --within 50ms");
    let run = format!(
        "run {} --reads stale --recovery 1m --plan p --data-dir disk --out run",
        small_etcd()
    );
    place
        .netsplit(&run)
        .exits(1)
        .says("also: the run stopped at line 8");
    place
        .netsplit(&format!("replay run {}", etcd()))
        .says("give --data-dir");
}

#[test]
fn a_fault_on_a_port_that_nothing_uses_leaves_the_run_unknown() {
    const UNUSED: &str = "never took effect: nothing on its links used the port";
    let place = Place::new();
    let options = format!("{} --nodes 1 --election-timeout 100ms --plan p", etcd());
    let run = |faults: &str| {
        let rest = "wait write --within 300ms --optional\nheal\nresume\nwait write\nread n1";
        place.write("p", format!("{faults}\n{rest}"));
        place.netsplit(&format!("run {options} --mix 1:1:0 --recovery 1m"))
    };
    run("cut clients --port 2379").exits(0);
    run("cut clients --port 2397").exits(2).says(UNUSED);
    run("reset clients --port 2397\npause n1")
        .exits(2)
        .says(UNUSED);

    // The nodes use this port between them, but that does not vouch for a cut of it to the clients.
    let plan = "delay 1ms n1 --port 2380\nwait write n1\nloss 0% n1 --port 2380\nread n1";
    for (more, code) in [("", 0), ("cut clients --port 2380\n", 2)] {
        place.write("p", format!("{more}{plan}"));
        let run = format!("run {} --plan p --mix 1:1:0 --recovery 1m", small_etcd());
        place.netsplit(&run).exits(code);
    }

    place.write("p", "cut clients --port 2397");
    let guest = "until netsplit do status | grep cut; do sleep 0.1; done";
    place
        .netsplit(&format!("lab {options} -- sh -c '{guest}'"))
        .exits(2)
        .says(UNUSED);
}

#[test]
fn a_plan_none_of_whose_faults_took_effect_is_unknown() {
    let place = Place::new();
    place.write("idle.toml", IDLE_SYSTEM);
    place.write("p", "reset n1 --with n2\nsleep 100ms");
    place
        .netsplit("run --system idle.toml --nodes 2 --mix 1:0:0 --plan p")
        .exits(2)
        .says("none of the plan's faults took effect: reset");
}

/// Nodes that do nothing, and an adapter that keeps values itself from its first read on.
const IDLE_SYSTEM: &str = r#"name = "idle"
[node]
program = "sleep"
args = ["1h"]
[client]
command = ["python3", "-uc", """
import json, sys
values, has_read = dict(), False
for line in sys.stdin:
    request = json.loads(line)
    has_read |= request['f'] == 'read'
    if request['f'] == 'write' and has_read:
        values[request['key']] = request['value']
    print(json.dumps(dict(id=request['id'], type='ok', value=values.get(request['key']))))
"""]
"#;

#[test]
fn a_node_serves_even_if_the_first_write_of_a_probe_is_gone() {
    let place = Place::new();
    place.write("idle.toml", IDLE_SYSTEM);
    place
        .netsplit("lab --system idle.toml --nodes 1 -- true")
        .exits(0);
}

#[test]
fn a_wait_for_a_write_through_an_applications_host_is_refused() {
    let allowed = |text| allows(&parse_step(text).unwrap(), ClusterShape::any(3));
    assert!(allowed("wait write n3,n4").is_ok());
    let error = allowed("wait write n4").unwrap_err().to_string();
    assert!(error.contains("the database's nodes"), "{error}");
}

#[test]
fn a_lone_holder_that_updates_twice_is_not_blamed_on_the_lock() {
    let place = Place::new();
    place.write("p", "set workload lock\nload off\ngrant n1 a --ttl 600\nlock n1 a\nread n1 a\nupdate n1 a\nupdate n1 a");
    place
        .netsplit(&format!("run {} --nodes 1 --plan p", small_etcd()))
        .exits(0);
}
