//! The user's own program beside a database.

use crate::support::{Ended, Place};
use crate::{count, etcd, nemesis};

const LOCKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/locks");

fn locks(place: &Place, options: &str) -> Ended {
    let system = format!("--system '{LOCKS}/locks.toml' {}", etcd());
    place.netsplit(&format!(
        "run {system} --nodes 1 --recovery 1m --out run --json {options}"
    ))
}

#[test]
fn a_lock_holder_that_is_paused_past_its_lease_loses_updates() {
    let place = Place::new();
    let results = locks(&place, &format!("--plan '{LOCKS}/pause.plan'"))
        .exits(1)
        .json();
    assert!(results["lost"].as_u64() > Some(0), "{results}");
    let history = place.lines("run/history.jsonl");
    let paused = &nemesis(&history).next().unwrap()["value"]["stopped"][0];
    assert!(paused == "n2" || paused == "n3", "{paused}");
}

#[test]
fn a_fencing_token_keeps_those_updates() {
    let place = Place::new();
    let options = format!("--plan '{LOCKS}/pause.plan' --tune fencing=on");
    assert_eq!(locks(&place, &options).exits(0).json()["lost"], 0);
    assert!(count(&place.lines("run/history.jsonl"), "fail", "add") > 0);
}

/// Runs these keys of `[app]` beside one etcd node.
fn beside_etcd(keys: &str, command: &str) -> Ended {
    let place = Place::new();
    place.write(
        "a.toml",
        format!("name = 'a'\nsystem = 'etcd'\n[app]\nname = 'w'\n{keys}"),
    );
    place.write("p", "kill w\nwait write\nrestart w1\nsleep 200ms");
    place.netsplit(&format!(
        "{command} {} --nodes 1 --election-timeout 100ms --recovery 1m",
        etcd()
    ))
}

#[test]
fn the_exit_code_of_the_users_check_counts() {
    for (code, exit, text) in [
        (0, 0, "valid"),
        (1, 1, "status: 1\n  it is 1"),
        (7, 2, "exit status: 7"),
    ] {
        let keys = format!(
            "command = ['sleep', '600']\ncheck = ['sh', '-c', 'echo it is {code}; exit {code}']"
        );
        beside_etcd(&keys, "run --system a.toml --plan p")
            .exits(exit)
            .says(text);
    }
}

#[test]
fn an_application_whose_changes_never_succeed_has_not_been_tested() {
    let keys = |outcome: &str, read: &str| {
        let script = format!(
            r#"echo '{{"type":"invoke","f":"write","value":1}}'; read go
            echo '{{"type":"{outcome}"}}'
            echo '{{"type":"invoke","f":"read"}}'; read go
            echo '{{"type":"ok","value":{read}}}'"#
        );
        format!("model = 'register'\ncommand = ['true']\nfinal = ['sh', '-c', '''{script} ''']")
    };
    let run = "run --system a.toml --faults none --time 10ms";
    beside_etcd(&keys("ok", "1"), run).exits(0);
    beside_etcd(&keys("fail", "null"), run)
        .exits(2)
        .says("no write ever succeeded");
}

#[test]
fn lines_that_cannot_be_trusted_give_no_verdict() {
    // Without the wait, this read of what nobody added would be a violation.
    let lines = r#"{"type":"invoke","f":"read"}\n{"type":"ok","value":[1]}\n"#;
    let keys = |wait: &str| {
        let script = lines
            .replacen("\\n", &format!("\\n\\'; {wait}; printf \\'"), 1)
            .replace("\\'", "'");
        format!(
            "model = 'set'\ncommand = ['sleep', '600']\nfinal = ['sh', '-c', '''printf '{script}' ''']"
        )
    };
    beside_etcd(&keys("true"), "run --system a.toml --plan p")
        .exits(2)
        .says("must read a line");
    beside_etcd(&keys("read go"), "run --system a.toml --plan p").exits(1);
    beside_etcd("model = 'set'\ncommand = ['echo', 'hello']", "try a.toml")
        .exits(254)
        .says("line 6, app.command")
        .says("printed `hello`");
}
