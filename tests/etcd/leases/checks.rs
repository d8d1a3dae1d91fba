//! The checks, on simulated histories and on small written ones.

use std::time::Duration;

use netsplit::check::{self, Analysis, Options, Verdict};
use netsplit::history::{self, Builder, History, ReadOptions};
use serde_json::{Value, json};

use super::simulator::{Flaw, Shape};

fn judge(history: &History) -> Analysis {
    check::check(history, &Options::default())
}

fn shape(workload: &'static str, unknown: f64, flaw: Option<Flaw>, seed: u64) -> Shape {
    Shape {
        workload,
        events: 2500,
        unknown,
        flaw,
        seed,
    }
}

/// Operations that follow each other, each written `second f input type output`. Those of a lease
/// are all on one.
fn written(operations: &str) -> Analysis {
    let mut lines = String::new();
    for (process, operation) in operations.split(';').enumerate() {
        let words: Vec<_> = operation.split_whitespace().collect();
        let time = (words[0].parse::<f64>().unwrap() * 1e9) as u64;
        for (kind, value) in [("invoke", words[2]), (words[3], words[4])] {
            let value: Value = serde_json::from_str(&value.replace('\'', "\"")).unwrap();
            let event = json!({"process": process, "time": time, "type": kind, "f": words[1], "key": 1, "value": value});
            lines += &format!("{event}\n");
        }
    }
    judge(&history::read(lines.as_bytes(), &ReadOptions::default()).unwrap())
}

#[track_caller]
fn assert_breaks(operations: &str, rule: Option<&str>) {
    let analysis = written(operations);
    let kind = analysis.violation.as_ref().map(|it| it.kind.name());
    assert_eq!(kind, rule, "{operations}: {analysis}");
    assert_ne!(
        analysis.verdict,
        Verdict::Unknown,
        "{operations}: {analysis}"
    );
}

#[test]
fn sound_histories_and_their_prefixes_are_never_invalid() {
    let mut totals = std::collections::BTreeMap::<String, u64>::new();
    for seed in 0..16 {
        let workload = ["lease", "lock"][seed as usize % 2];
        let shape = shape(
            workload,
            [0.0, 0.02, 0.1, 0.3][seed as usize / 4],
            None,
            seed,
        );
        let mut builder = Builder::new();
        shape.simulate(&mut |event| {
            builder.push(&event).unwrap();
            if event.index % 499 == 0 || event.index < 100 {
                let prefix = judge(builder.history());
                assert_ne!(prefix.verdict, Verdict::Invalid, "{shape:?}: {prefix}");
            }
        });
        let analysis = judge(&builder.finish());
        assert_eq!(analysis.verdict, Verdict::Valid, "{shape:?}: {analysis}");
        assert_eq!(analysis.model, workload);
        for (fact, count) in analysis.facts {
            *totals.entry(fact).or_default() += count.as_u64().unwrap();
        }
    }
    assert_eq!(totals.remove("lost_updates"), Some(0));
    assert!(totals.values().all(|count| *count > 0), "{totals:?}");
}

#[test]
fn each_flaw_breaks_its_rule_with_a_short_proof() {
    for (workload, flaw, rule) in [
        ("lease", Flaw::EarlyExpiry, "promised-time"),
        ("lease", Flaw::KeysSurvive, "revocation"),
        ("lease", Flaw::RenewsTheDead, "stays-dead"),
        ("lease", Flaw::DropsKey, "attached-keys"),
        ("lease", Flaw::InventsKey, "attached-keys"),
        ("lock", Flaw::DeadWaiter, "live-lease"),
        ("lock", Flaw::JumpsQueue, "one-holder"),
        ("lock", Flaw::IgnoresGuard, "guarded-write"),
        ("lock", Flaw::Unguarded, "lost-update"),
    ] {
        for seed in 0..2 {
            let shape = Shape {
                events: if flaw == Flaw::Unguarded {
                    30_000
                } else {
                    6000
                },
                ..shape(workload, 0.01 * seed as f64, Some(flaw), seed)
            };
            let mut builder = Builder::new();
            shape.simulate(&mut |event| builder.push(&event).unwrap());
            let analysis = judge(&builder.finish());
            let verdict = analysis.checks.iter().find(|check| check.name == rule);
            assert_eq!(
                verdict.unwrap().verdict,
                Verdict::Invalid,
                "{shape:?}: {analysis}"
            );
            assert!(analysis.witness.unwrap().len() <= 5);
        }
    }
}

#[test]
fn a_lease_is_judged_by_what_was_promised_and_what_may_have_happened() {
    for (rest, rule) in [
        ("1.999 read null ok []", Some("promised-time")),
        ("2 read null ok []", None),
        (
            "1 renew null ok 2; 2.5 attach 8 ok false",
            Some("promised-time"),
        ),
        ("1 renew null info null; 2.5 read null ok []", None),
        ("1 revoke null info null; 1.5 read null ok []", None),
        (
            "1 revoke null fail null; 1.5 read null ok []",
            Some("promised-time"),
        ),
        ("1 revoke null ok false", Some("promised-time")),
        (
            "1 read null ok []; 1.5 revoke null info null",
            Some("promised-time"),
        ),
        ("60 read null ok [7]", None),
        (
            "1 revoke null ok true; 1 read null ok [7]",
            Some("revocation"),
        ),
        (
            "1 revoke null ok true; 1 renew null ok 2",
            Some("stays-dead"),
        ),
        ("3 renew null ok 0; 4 read null ok [7]", Some("stays-dead")),
        (
            "1 attach 8 info 8; 1 read null ok [7]; 1 read null ok [7,8]",
            None,
        ),
        (
            "1 attach 8 info 8; 1 read null ok [7,8]; 1 read null ok [7]",
            Some("attached-keys"),
        ),
        (
            "1 attach 8 fail 8; 1 read null ok [7,8]",
            Some("attached-keys"),
        ),
    ] {
        assert_breaks(&format!("0 grant 1 ok 2; 0 attach 7 ok true; {rest}"), rule);
    }
    assert_breaks(
        "0 grant 2 info 2; 1 renew null ok 0; 2 renew null ok 2",
        None,
    );
    for unjudged in [
        "0 grant 2 ok 2; 3 grant 2 ok 2",
        "0 grant 2 ok 'x'",
        "0 grant 2 info 2",
    ] {
        assert_eq!(written(unjudged).verdict, Verdict::Unknown, "{unjudged}");
        assert_eq!(written(unjudged).is_malformed, unjudged.contains('x'));
    }
}

#[test]
fn the_check_of_leases_stops_at_its_time_limit() {
    let mut builder = Builder::new();
    shape("lease", 0.0, None, 1).simulate(&mut |event| builder.push(&event).unwrap());
    let options = Options {
        timeout: Duration::ZERO,
        ..Options::default()
    };
    let analysis = check::check(builder.history(), &options);
    assert_eq!(analysis.verdict, Verdict::Unknown);
    assert!(analysis.to_string().contains("time limit"), "{analysis}");
    assert_eq!(judge(builder.history()).verdict, Verdict::Valid);
}

#[test]
fn a_lock_is_judged_by_its_revisions() {
    let late = "2 update {'lease':1,'locked':5} ok {'revision':9}";
    let other = "1 lock {'lease':2} ok {'revision':7}";
    for (rest, rule) in [
        ("1 revoke {'lease':1} ok {'revision':6}".into(), None),
        (
            "1 revoke {'lease':1} ok {'revision':5}".into(),
            Some("live-lease"),
        ),
        (
            "1 queue {'lease':1,'locked':5} ok {'revision':5}".into(),
            Some("live-lease"),
        ),
        (
            "1 queue {'lease':1,'locked':5} ok {'revision':5,'leases':[2,1]}".into(),
            Some("one-holder"),
        ),
        (format!("1 revoke {{'lease':1}} info null; {late}"), None),
        (
            format!("1 revoke {{'lease':1}} ok {{'revision':8}}; {late}"),
            Some("guarded-write"),
        ),
        (
            format!("1 unlock {{'lease':1}} ok {{'revision':8}}; {late}"),
            Some("guarded-write"),
        ),
        (
            format!("{other}; 1 update {{'lease':2,'locked':7}} ok {{'revision':8}}; {late}"),
            Some("guarded-write"),
        ),
    ] {
        assert_breaks(
            &format!("0 lock {{'lease':1}} ok {{'revision':5}}; {rest}"),
            rule,
        );
    }
    for (unlock, overlaps) in [("unlock {'lease':1}", 0), ("read {'lease':1}", 1)] {
        let analysis = written(&format!(
            "0 lock {{'lease':1}} ok {{'revision':5}}; 0 {unlock} info null; {other}; 2 read {{'lease':1}} ok {{}}"
        ));
        assert_eq!(analysis.verdict, Verdict::Valid);
        assert_eq!(analysis.facts["overlapping_holds"], overlaps);
        assert_eq!(analysis.tables.len(), 1 + overlaps);
    }
}
