//! Each anomaly is found where it was put, under its name, and nowhere else.

use netsplit::check::{Analysis, Verdict};

use crate::simulator::{self, Bug, Database, Record, Shape, Step};
use crate::{
    COMMITTED, LEVELS, REPEATABLE, SERIALIZABLE, SESSION, SESSION_SNAPSHOT, SNAPSHOT, STRICT,
};
use crate::{edn, judge, names, read, records};

fn simulated(shape: Shape, level: &str) -> Analysis {
    judge(&read(&edn(&records(shape))), level)
}

fn labels(analysis: &Analysis) -> Vec<&str> {
    let edges = &analysis.violation.as_ref().unwrap().edges;
    edges.iter().map(|edge| &*edge.label).collect()
}

#[test]
fn each_database_keeps_its_level_and_no_stronger_one() {
    let cases: [(_, _, &[&str]); 6] = [
        (Database::Strict, STRICT, &[]),
        (Database::SessionReplica, SESSION, &["G-single-realtime"]),
        (Database::Replica, SERIALIZABLE, &["G-single-process"]),
        (Database::Snapshot, SESSION_SNAPSHOT, &["G2-item"]),
        (
            Database::OldSnapshot,
            SNAPSHOT,
            &["G2-item", "G-single-process"],
        ),
        (
            Database::ReadCommitted,
            COMMITTED,
            &["internal", "lost-update", "G-single"],
        ),
    ];
    for (database, level, expected) in cases {
        for timeout_share in [0.0, 0.2] {
            let analysis = simulated(
                Shape {
                    timeout_share,
                    ..Shape::new(4_000, database)
                },
                level,
            );
            assert_eq!(analysis.verdict, Verdict::Valid, "{database:?}: {analysis}");
            assert_eq!(analysis.facts["strongest_level"], level, "{database:?}");
            assert_eq!(names(&analysis, "anomalies"), [""; 0]);
            let allowed = names(&analysis, "allowed_anomalies");
            assert!(
                expected.iter().all(|name| allowed.contains(name)),
                "{database:?}: {allowed:?}"
            );
        }
    }
}

#[test]
fn each_bug_is_found_under_its_name() {
    let cases: [(_, _, &[&str]); 7] = [
        (Database::Unisolated, None, &["G0", "G1b", "G1c"]),
        (
            Database::Strict,
            Some(Bug::ReportsFailure),
            &["G1a", "dirty-update"],
        ),
        (
            Database::Strict,
            Some(Bug::AppendsTwice),
            &["duplicate-elements"],
        ),
        (
            Database::Strict,
            Some(Bug::InventsElement),
            &["never-written"],
        ),
        (
            Database::Strict,
            Some(Bug::DropsLastElement),
            &["G1b", "internal"],
        ),
        (
            Database::Strict,
            Some(Bug::SwapsElements),
            &["incompatible-order"],
        ),
        (Database::Strict, Some(Bug::ReadsAhead), &["future-read"]),
    ];
    for (database, bug, expected) in cases {
        let analysis = simulated(
            Shape {
                bug,
                keys: 5,
                ..Shape::new(1_000, database)
            },
            STRICT,
        );
        let found = names(&analysis, "anomalies");
        assert!(
            expected.iter().all(|name| found.contains(name)),
            "{bug:?}: {found:?}"
        );
        assert!(analysis.facts["strongest_level"].is_null(), "{bug:?}");
    }
}

#[test]
fn each_cycle_has_its_name_and_breaks_its_levels() {
    let shapes: [(_, &[&str]); 5] = [
        ("G0", &["ww", "ww"]),
        ("G1c", &["ww", "wr"]),
        ("G-single", &["wr", "rw", "ww"]),
        ("G-nonadjacent", &["rw", "wr", "rw", "ww"]),
        ("G2-item", &["wr", "rw", "rw"]),
    ];
    for (shape, data_edges) in shapes {
        for order in [None, Some("process"), Some("realtime")] {
            let broken: &[&str] = match (order, shape) {
                (None, "G0" | "G1c") => &LEVELS,
                (None, "G2-item") => &[STRICT, SESSION, SERIALIZABLE, REPEATABLE],
                (None, _) => &LEVELS[..6],
                (Some("process"), "G2-item") => &[STRICT, SESSION],
                (Some("process"), _) => &[STRICT, SESSION, SESSION_SNAPSHOT],
                _ => &[STRICT],
            };
            let name = order.map_or(shape.to_owned(), |order| format!("{shape}-{order}"));
            let edges = [order.as_slice(), data_edges].concat();
            let history = read(&edn(&simulator::cycle(&edges)));
            for level in LEVELS {
                let analysis = judge(&history, level);
                if !broken.contains(&level) {
                    assert_eq!(analysis.verdict, Verdict::Valid, "{name} at {level}");
                    assert_eq!(names(&analysis, "allowed_anomalies"), [&name]);
                    continue;
                }
                assert_eq!(names(&analysis, "anomalies"), [&name], "at {level}");
                let violation = analysis.violation.as_ref().unwrap();
                assert_eq!(violation.kind.name(), name);
                assert!(
                    labels(&analysis)
                        .repeat(2)
                        .windows(edges.len())
                        .any(|turn| turn == edges)
                );
                let witness = analysis.witness.as_ref().unwrap();
                assert!(
                    violation
                        .edges
                        .iter()
                        .all(|edge| witness.contains(&edge.from))
                );
            }
        }
    }
}

#[test]
fn a_cycle_as_long_as_the_history_is_found_whole() {
    let edges = [&["rw"], &["ww", "wr"].repeat(2_000)[..]].concat();
    let analysis = judge(&read(&edn(&simulator::cycle(&edges))), SNAPSHOT);
    assert_eq!(names(&analysis, "anomalies"), ["G-single"]);
    assert_eq!(labels(&analysis).len(), edges.len());
    let text = analysis.to_string();
    assert!(text.contains("(3901 earlier edges only in the JSON)") && text.lines().count() < 250);
}

/// Transactions that succeed one after another, each in the given process.
fn serial(transactions: impl IntoIterator<Item = (usize, Vec<Step>)>) -> Vec<Record> {
    let both = |(process, steps): (usize, Vec<Step>)| {
        ["invoke", "ok"].map(|kind| Record {
            process,
            kind,
            steps: steps.clone(),
        })
    };
    transactions.into_iter().flat_map(both).collect()
}

#[test]
fn a_run_of_appends_to_one_key_is_one_edge() {
    let mut transactions: Vec<_> = (1..=50)
        .map(|n| (n as usize, vec![Step::Append(0, n)]))
        .collect();
    transactions[49].1.push(Step::Append(1, 1));
    transactions.push((
        0,
        vec![Step::Read(0, Some(vec![])), Step::Read(1, Some(vec![1]))],
    ));
    transactions.push((51, vec![Step::Read(0, Some((1..=50).collect()))]));
    let analysis = judge(&read(&edn(&serial(transactions))), SERIALIZABLE);
    assert_eq!(labels(&analysis), ["ww", "wr", "rw"]);
}

#[test]
fn a_run_within_one_process_is_one_edge() {
    let appends = (0..50).map(|key| (0, vec![Step::Append(key, 1)]));
    let history = serial(appends.chain([(0, vec![Step::Read(0, Some(vec![]))])]));
    assert_eq!(
        labels(&judge(&read(&edn(&history)), SESSION)),
        ["process", "rw"]
    );
}

#[test]
fn two_levels_can_be_the_strongest_together() {
    let history = read(&edn(&simulator::cycle(&["process", "rw", "rw"])));
    let note = format!("The strongest levels that held are {SERIALIZABLE} and {SESSION_SNAPSHOT}.");
    assert!(judge(&history, STRICT).notes.contains(&note));
}
