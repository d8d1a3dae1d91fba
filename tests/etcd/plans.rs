//! etcd's own steps, and the built-in plans that use them.

use netsplit::plan::BUILT_IN;
use serde_json::{Value, json};

use crate::etcd;
use crate::known_bugs::{KNOWN_BUGS, NEWEST};
use crate::support::Place;

#[test]
fn each_plan_shows_its_bug() {
    for (plan, rule, version) in KNOWN_BUGS {
        let ended = Place::new().netsplit(&format!("run --plan {plan} {} --json", etcd(version)));
        assert_eq!(ended.exits(1).json()["violation"]["kind"], rule, "{plan}");
    }
}

#[test]
fn a_release_with_the_fix_passes_each_plan() {
    for (plan, ..) in KNOWN_BUGS.iter().filter(|bug| bug.2 != NEWEST) {
        Place::new()
            .netsplit(&format!("audit --plan {plan} {}", etcd(NEWEST)))
            .exits(0)
            .says("not reproduced");
    }
}

#[test]
fn a_plan_that_misses_its_trigger_is_not_tried() {
    for (name, trigger, miss) in [
        (
            "killed-compaction",
            "sleep 300ms",
            "compact n1 head --physical\nput n1 b\nsleep 300ms",
        ),
        ("refused-write", " --revision head+100", ""),
        ("compacted-delete", "delete n1 a", "delete n1 b"),
    ] {
        let (_, text) = BUILT_IN.iter().find(|plan| plan.0 == name).unwrap();
        let text = text.replace("set compaction-batch 1", "");
        let place = Place::new();
        place.write("p", text.replace(trigger, miss));
        place
            .netsplit(&format!("audit --plan p {}", etcd(NEWEST)))
            .exits(2)
            .says("the trigger was not reached");
    }
}

#[test]
fn a_poll_that_gives_up_makes_the_run_inconclusive() {
    for (revision, code, said) in [
        ("head", 0, "valid"),
        (
            "head+1 --for 100ms",
            2,
            "gave up before its watches reached revision 3",
        ),
    ] {
        let place = Place::new();
        let start = "set workload watch\nset nodes 1\nset election-timeout 100ms\nload off";
        place.write("p", format!("{start}\nput n1 a\nwatch n1 a --from head\npoll n1 --until head\npoll n1 --until {revision}"));
        place
            .netsplit(&format!("run --plan p {}", etcd(NEWEST)))
            .exits(code)
            .says(said);
    }
}

#[test]
fn each_step_does_what_it_says_by_either_transport() {
    let plan = "set workload watch\nset nodes 1\nset election-timeout 100ms\nload off
        watch n1 a --prefix --no-deletes --previous
        poll n1 --until created
        put n1 a1 x
        txn n1 if value a1 != x then delete a1 else put a1 y --previous and put a2 z
        read n1 a --prefix --limit 1
        read n1 a1 --revision head-1
        poll n1 --until head
        cancel n1 0
        delete n1 a1 --end a3
        compact n1 head
        defragment n1
        read n1 a1 --revision compacted-1
        close n1";
    for transport in ["grpc", "gateway"] {
        let place = Place::new();
        place.write("p", plan);
        place
            .netsplit(&format!(
                "run --plan p --transport {transport} --out run {}",
                etcd(NEWEST)
            ))
            .exits(0);
        let history = place.lines("run/history.jsonl");
        let ended = |f: &str| -> Vec<&Value> {
            history
                .iter()
                .filter(|event| event["f"] == f && event["type"] != "invoke")
                .collect()
        };
        let (x, y) = (json!(["a1", "x", 2, 2, 1]), json!(["a1", "y", 2, 3, 2]));
        assert_eq!(
            ended("txn")[0]["value"],
            json!({"revision": 3, "replies": [{"kvs": [x]}, {}]})
        );
        let reads = ended("range");
        assert_eq!(
            reads[0]["value"],
            json!({"revision": 3, "kvs": [y], "count": 2, "more": true})
        );
        assert_eq!(
            reads[1]["value"],
            json!({"revision": 3, "kvs": [x], "count": 1})
        );
        assert_eq!(reads[2]["type"], "fail");
        assert!(
            reads[2]["error"]
                .as_str()
                .unwrap()
                .ends_with("has been compacted")
        );
        assert_eq!(
            ended("poll")[1]["value"]["responses"][1]["events"][0],
            json!({"kv": y, "previous": x})
        );
        assert_eq!(
            ended("delete")[0]["value"],
            json!({"revision": 4, "count": 2})
        );
    }
}

#[test]
fn a_mistake_in_a_step_or_a_setting_is_named() {
    let cases = [
        (
            "set workload kv\nwatch n1 a",
            "the kv workload has no `watch`",
        ),
        ("set workload kv\ncompact n1 soon", "expected a revision"),
        (
            "set workload kv\nput n1 a --lease 7",
            "has no use for \"--lease\"",
        ),
        (
            "set workload kv\ntxn n1 if size a > 1 then put a",
            "expected version, created",
        ),
        (
            "set workload kv\ntxn n1 then put a if value a = 1",
            "in that order",
        ),
        (
            "set workload kv\ntxn n1 put a and",
            "expected read, put or delete",
        ),
        (
            "set workload watch\nwatch n1 a --count 0",
            "--count is from 1",
        ),
        (
            "set workload kv\nset disable progress\nsleep 1s",
            "the kv workload has no progress",
        ),
        (
            "set enable nesting\nset disable Nesting\nsleep 1s",
            "both enabled and disabled",
        ),
        ("set leader-poll 2s\nsleep 1s", "at most 1s"),
        (
            "set snapshot-count --data-dir\nsleep 1s",
            "is not a whole number",
        ),
        (
            "set snapshot-catchup 10\nsleep 1s",
            "needs etcd 3.5.16 or later",
        ),
    ];
    for (plan, complaint) in cases {
        let place = Place::new();
        place.write("p", plan);
        place
            .netsplit(&format!("run --plan p {}", etcd("3.4.23")))
            .exits(254)
            .says(complaint);
    }
}
