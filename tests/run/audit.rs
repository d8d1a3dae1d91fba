//! `netsplit audit`, and the bugs that plans declare.

use netsplit::plan::{BUILT_IN, Bug};
use serde_json::{Value, json};

use crate::etcd;
use crate::support::Place;

const DECLARATION: &str = "# Symptom: Reads <b>lag</b>: a lot
# Upstream: ours/db#7
# Violation: stale-read, no-order
# Runs: 2
";

/// A cut-off follower's `stale` read is stale every time.
const STALE_READ: &str = "set nodes 3
set election-timeout 300ms
set recovery 1m
set reads stale
load off
wait write all
let x = follower
partition x
wait write leader
read x
";

const HARMLESS: &str = "set nodes 1\nset election-timeout 100ms\nload off\nwrite n1\nread n1\n";

#[test]
fn every_built_in_plan_that_shows_a_bug_declares_it() {
    for (name, text) in BUILT_IN {
        let bug = Bug::declared(text).expect(name);
        assert_eq!(
            bug.is_none(),
            ["three-regions", "unguarded-lock"].contains(name),
            "{name}"
        );
    }
}

#[test]
fn a_declaration_reads_the_same_however_it_is_typed_or_saved() {
    let bug = Bug {
        symptom: "Reads <b>lag</b>: a lot".into(),
        upstream: Some("ours/db#7".into()),
        violations: vec!["stale-read".into(), "no-order".into()],
        runs: 2,
        needs_log: None,
        needs_fact: None,
        features: Vec::new(),
    };
    for variant in [
        DECLARATION.into(),
        format!("\u{feff}{}", DECLARATION.replace('\n', "\r\n")),
        DECLARATION.replace('\n', "\r"),
        DECLARATION.replace('\n', " \t\n\n  "),
        DECLARATION.replace("# Symptom:", "#SYMPTOM :"),
    ] {
        assert_eq!(Bug::declared(&variant).unwrap().as_ref(), Some(&bug));
    }
}

#[test]
fn a_plan_that_is_no_bug_is_refused_before_anything_runs() {
    let place = Place::new();
    for (header, cause) in [
        ("", "declares no bug"),
        ("# Symptom: x", "needs both"),
        ("# Symptom: x\n# Symptom: y", "twice"),
        ("# Symptom: x\n# Violation:", "violation is empty"),
        ("# Symptom: x\n# Violation: y\n# Runs: 0", "its runs"),
        (
            "# Symptom: x\n# Violation: y\n# Needs fact: lost > 2",
            "NAME >= N",
        ),
    ] {
        place.write("p.plan", format!("{header}\n{HARMLESS}"));
        let audit = format!("audit {} --plan p.plan", etcd());
        place.netsplit(&audit).exits(254).says(cause);
    }
    let audit = format!("audit {} --system etcd-v2", etcd());
    place.netsplit(&audit).exits(254).says("no built-in plan");
    assert!(!place.path("store").exists());
}

#[test]
fn an_audit_tells_reproduced_missed_untried_and_other_violations_apart() {
    let place = Place::new();
    let other = DECLARATION.replace("stale-read, no-order", "crash");
    let plans = [
        ("hit", format!("{DECLARATION}{STALE_READ}")),
        (
            "miss",
            format!(
                "{DECLARATION}# Needs log: Became Leader\n# Needs fact: ops.ok >= 2\n{HARMLESS}"
            ),
        ),
        ("other", format!("{other}{STALE_READ}")),
        ("refused", format!("{other}set reads leader\n{HARMLESS}")),
        (
            "unreached",
            format!("{other}{HARMLESS}wait election --within 10ms").replace("Runs: 2", "Runs: 1"),
        ),
    ];
    let mut audit = format!("audit {} --out audit", etcd());
    for (name, text) in plans {
        place.write(name, text);
        audit += &format!(" --plan {name}");
    }
    (place.netsplit(&audit).exits(1))
        .says("showed 1 of 5 known bugs; 1 plan found another violation; 2 plans could not be")
        .says("ANOTHER VIOLATION: stale-read")
        .says("refused: etcd 3.4.23 has no `leader` reads")
        .says("`wait election` did not end");
    let findings: Value = serde_json::from_str(&place.read("audit/audit.json")).unwrap();
    let column = |field: &str| -> Value {
        let plans = findings["plans"].as_array().unwrap().iter();
        plans.map(|plan| plan[field].clone()).collect()
    };
    assert_eq!(column("reproduced"), json!([true, false, null, null, null]));
    assert_eq!(column("runs"), json!([1, 2, 1, 0, 2]));
    assert_eq!(column("upstream")[0], "ours/db#7");
    let proof = format!("check {}", column("folder")[0]);
    place.netsplit(&proof).exits(1).says("Stale read");
    let page = place.read("audit/report.html");
    assert!(page.contains("hit/1/report.html") && !page.contains("<b>lag"));

    let once = other.replace("Runs: 2", "Runs: 1");
    place.write(
        "quiet",
        format!("{once}# Needs log: no such line\n{HARMLESS}"),
    );
    place.write(
        "uncounted",
        format!("{once}# Needs fact: ops.ok, ops.ok >= 99\n{HARMLESS}"),
    );
    for (plan, code, verdict) in [
        ("miss", 0, "valid"),
        ("quiet", 2, "unknown"),
        ("uncounted", 2, "unknown"),
    ] {
        let ended = place.netsplit(&format!("audit {} --plan {plan} --json", etcd()));
        assert_eq!(ended.exits(code).json()["verdict"], verdict);
    }
}
