//! The random workloads and the gRPC transport, against real servers.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::etcd;
use crate::known_bugs::NEWEST;
use crate::support::{Place, database};

fn run(options: &str) -> String {
    format!(
        "run {} --nodes 3 --election-timeout 200ms --timeout 1s --out run {options}",
        etcd(NEWEST)
    )
}

fn has(history: &[Value], kind: &str, f: &str) -> bool {
    history
        .iter()
        .any(|event| event["type"] == kind && event["f"] == f)
}

#[test]
fn watches_stay_valid_through_a_partition_and_a_crash() {
    let place = Place::new();
    let plan = "sleep 500ms\npartition leader\nsleep 1200ms\nheal\nwait recovery
        kill follower\nsleep 300ms\nrestart\nwait recovery\nsleep 500ms
        watch all k --prefix\nprogress all\npoll all --until created\ncancel all 0\nclose all
        write all\ndelete all\ntxn all put k0\ncompact all head\ndefragment all";
    place.write("p", plan);
    let ended = place.netsplit(&run(
        "--workload watch --route random --rate 400 --plan p --json",
    ));
    let results = ended.exits(0).json();
    assert_eq!(results["checks"].as_array().unwrap().len(), 14, "{results}");
    let members = results["tables"][1]["rows"].as_array().unwrap();
    assert_eq!(members.len(), 3);
    let history = place.lines("run/history.jsonl");
    let is_read = |event: &&Value| event["f"] == "contents" && event["type"] == "ok";
    assert!(history.iter().filter(is_read).count() >= 2 * members.len());
    place.netsplit("check run").exits(0).says("correct watches");
}

#[test]
fn a_run_says_which_requests_it_leaves_out() {
    let options = "--workload kv --nodes 1 --timeout 20s --seed 1 --faults none --time 1s --enable bare-comparisons --disable transactions,deletes,compaction,refusals,past-reads";
    let place = Place::new();
    let ended = place
        .netsplit(&run(options))
        .exits(0)
        .says("past-reads-in-writes (members diverge)");
    assert!(!ended.stdout.contains("bare-comparisons"), "{ended:?}");
    let history = place.lines("run/history.jsonl");
    assert!(
        has(&history, "ok", "put")
            && !has(&history, "invoke", "txn")
            && !has(&history, "invoke", "delete")
    );
}

#[test]
fn an_etcd_before_3_4_is_refused_for_kv_and_watch() {
    for workload in ["kv", "watch"] {
        Place::new()
            .netsplit(&format!("run --workload {workload} {}", etcd("3.3")))
            .exits(254)
            .says(&format!("does not serve the {workload} workload"));
    }
}

#[test]
fn only_a_server_that_may_compact_by_itself_is_excused_for_it() {
    let place = Place::new();
    place.write(
        "p",
        "set workload kv\nset nodes 1\nset election-timeout 100ms\nload off
        put n1 a --times 2\ncompact n1 head\nread n1 a --revision 2\nread n1 a",
    );
    for (out, flags, code) in [
        ("plain", "-- --pre-vote", 1),
        ("automatic", "-- --auto-compaction-retention=1h", 0),
        ("quiet", "-- --log-level=error", 0),
    ] {
        let run = format!("run --plan p --out {out} {} {flags}", etcd(NEWEST));
        place.netsplit(&run).exits(0);
        // The server now seems to have compacted further than it was asked to.
        let path = format!("{out}/history.jsonl");
        let mut events = place.lines(&path);
        let is_request = |event: &&mut Value| event["f"] == "compact" && event["type"] == "invoke";
        events.iter_mut().find(is_request).unwrap()["value"]["revision"] = 2.into();
        let lines = events.iter().map(|event| format!("{event}\n"));
        place.write(&path, lines.collect::<String>());
        place.netsplit(&format!("check {out}")).exits(code);
    }
}

#[test]
fn a_wrapper_that_turns_on_compaction_raises_no_alarm() {
    for version in ["3.4.23", NEWEST] {
        let (place, program) = (Place::new(), database(&format!("etcd-{version}")));
        // Copied, so that the nodes' user is shown it beside the wrapper.
        fs::copy(program, place.path("etcd")).unwrap();
        let script = "#!/bin/sh\nexec \"${0%/*}/etcd\" \"$@\" --auto-compaction-retention=100ms\n";
        place.write("wrapper", script);
        fs::set_permissions(place.path("wrapper"), Permissions::from_mode(0o755)).unwrap();
        place.write(
            "p",
            "set workload kv\nset nodes 1\nset election-timeout 100ms\nload off
            put n1 a --times 2\nsleep 1s\nread n1 a --revision 2\nread n1 a",
        );
        place
            .netsplit("run --plan p --bin ./wrapper --fail-fast --out run")
            .exits(0);
        assert!(
            place
                .read("run/history.jsonl")
                .contains("has been compacted")
        );
        fs::remove_file(place.path("run/n1.log")).unwrap();
        place.netsplit("check run").exits(0);
    }
}

#[test]
fn stale_reads_break_strict_serializability() {
    let place = Place::new();
    place.write("p", "load off\ncut n1\nwait write n2,n3\nread n1\nheal");
    let ended = place.netsplit(&run("--workload kv --reads stale --plan p"));
    ended
        .exits(1)
        .says("A linearizable request saw an old state of the store.");
}

#[test]
fn over_grpc_only_a_request_that_left_has_an_unknown_outcome() {
    let place = Place::new();
    // The second write finds its connection closed, and the third has never had one.
    let plan =
        "load off\nwait write n1\nkill n1\nsleep 200ms\nwrite n1\nwrite n1\nrestart\nwait recovery
        wait write n1\npause n1\nwrite n1 &\nsleep 200ms\nkill n1\nwait requests\nrestart";
    place.write("p", plan);
    place.netsplit(&run("--transport grpc --plan p"));
    let history = place.lines("run/history.jsonl");
    let after_kill = history.iter().skip_while(|event| event["f"] != "kill");
    let writes = after_kill.filter(|event| event["f"] == "write" && event["type"] != "invoke");
    let kinds: Vec<_> = writes
        .map(|event| event["type"].as_str().unwrap())
        .collect();
    assert_eq!(
        (&kinds[..2], kinds.last()),
        (&["fail", "fail"][..], Some(&"info")),
        "{history:?}"
    );
}

#[test]
fn a_system_file_can_choose_grpc() {
    let place = Place::new();
    let file = r#"
        name = "gatewayless"
        [node]
        program = "etcd"
        args = [
            "--enable-grpc-gateway=false", "--election-timeout=100", "--heartbeat-interval=10",
            "--listen-client-urls=http://{{ address }}:2379",
            "--advertise-client-urls=http://{{ address }}:2379",
        ]
        [client]
        protocol = "etcd-grpc"
        port = 2379
    "#;
    place.write("s.toml", file);
    let watching = "watch n1 --from head\npoll n1 --until head";
    for (workload, more) in [("register", ""), ("set", ""), ("watch", watching)] {
        place.write("p", format!("load off\nwrite n1\nread n1\n{more}"));
        let options = format!("--system s.toml --nodes 1 --workload {workload} --plan p");
        place
            .netsplit(&format!("run {options} {}", etcd(NEWEST)))
            .exits(0);
    }
}

/// etcd does this now and then after an election, but not on demand.
#[test]
fn a_final_read_is_repeated_after_leader_changed() {
    let adapter = r#"
import json, sys
values, refusals = {}, 1
for request in map(json.loads, sys.stdin):
    reply = {"id": request["id"], "type": "ok", "value": values.get(request["key"])}
    if request["f"] == "write":
        values[request["key"]] = request["value"]
    elif request["key"] == "netsplit/0" and refusals:
        refusals -= 1
        reply.update(type="info", error="etcdserver: leader changed")
    print(json.dumps(reply), flush=True)
"#;
    let place = Place::new();
    let node = "[node]\nprogram = 'sleep'\nargs = ['600']";
    let client = format!("[client]\ncommand = ['python3', '-c', '''{adapter}''']");
    place.write("s.toml", format!("name = 'once'\n{node}\n{client}"));
    place.write("p", "load off\nsleep 10ms");
    place.netsplit("run --system s.toml --nodes 1 --clients 1 --plan p --out run");
    let history = place.lines("run/history.jsonl");
    let reads = history.iter().filter(|event| event["f"] == "read");
    let kinds: Vec<_> = reads.map(|event| &event["type"]).collect();
    assert_eq!(kinds, ["invoke", "fail", "invoke", "ok"]);
    assert!(
        !place
            .read("run/results.json")
            .contains("no final read succeeded")
    );
}
