//! The checks, on simulated histories.

use std::time::Duration;

use netsplit::check::{Analysis, Options, Verdict};
use netsplit::history::{Builder, Event, EventType, History};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::simulator::{Flaw, Shape};
use crate::written::{as_a_run, broken};

fn events(shape: Shape) -> Vec<Event> {
    let mut events = Vec::new();
    shape.simulate(&mut |event| events.push(event));
    events
}

fn build(events: &[Event]) -> History {
    let mut builder = Builder::new();
    events.iter().for_each(|event| builder.push(event).unwrap());
    builder.finish()
}

fn judge(events: &[Event]) -> Analysis {
    as_a_run(&build(events), &Options::default())
}

#[test]
fn sound_histories_are_valid_however_many_outcomes_are_unknown() {
    for seed in 0..24 {
        let workload = ["kv", "watch"][seed as usize % 2];
        let unknown = [0.0, 0.03, 0.3, 0.8][seed as usize / 2 % 4];
        let keys = [8, 2, 30][seed as usize / 8];
        let shape = Shape {
            keys,
            ..Shape::new(workload, 1000, unknown, seed)
        };
        let analysis = judge(&events(shape));
        assert_eq!(analysis.verdict, Verdict::Valid, "{shape:?}: {analysis}");
        assert_eq!(analysis.model, workload);
        assert_eq!(
            analysis.checks.len(),
            if workload == "kv" { 5 } else { 14 },
            "{analysis}"
        );
    }
}

#[test]
fn no_prefix_of_a_sound_history_is_invalid() {
    for seed in 0..4 {
        let shape = Shape {
            keys: 3,
            disable: Some("crowded-streams"),
            ..Shape::new("watch", 300, 0.15 * seed as f64, seed)
        };
        let events = events(shape);
        for length in (1..events.len()).step_by(11) {
            let analysis = judge(&events[..length]);
            assert_ne!(
                analysis.verdict,
                Verdict::Invalid,
                "{shape:?} to {length}: {analysis}"
            );
        }
    }
}

#[test]
fn each_flaw_breaks_its_rule() {
    use Flaw::*;
    // The last column has the rules that the same flaw may break as well.
    let cases: &[(Flaw, &str, f64, &str, &[&str])] = &[
        (
            StaleRead,
            "kv",
            0.05,
            "strict-serializable",
            &["members-agree"],
        ),
        (
            OldValueAtNewRevision,
            "kv",
            0.05,
            "strict-serializable",
            &["members-agree"],
        ),
        (WrongBranch, "kv", 0.05, "strict-serializable", &[]),
        (IgnoredLimit, "kv", 0.05, "strict-serializable", &[]),
        (IgnoredOrder, "kv", 0.05, "strict-serializable", &[]),
        (PartOfUnknownWrite, "kv", 0.3, "strict-serializable", &[]),
        (
            UnknownWriteTwice,
            "kv",
            0.3,
            "strict-serializable",
            &["revisions"],
        ),
        (LostWrite, "kv", 0.05, "revisions", &["strict-serializable"]),
        (EmptyRevision, "kv", 0.0, "revisions", &[]),
        (
            RefusedButApplied,
            "kv",
            0.3,
            "failed-request",
            &["revisions"],
        ),
        (ForgottenCompaction, "kv", 0.05, "compaction", &[]),
        (
            DivergedMember,
            "kv",
            0.05,
            "members-agree",
            &["strict-serializable"],
        ),
        (
            SwappedEvents,
            "watch",
            0.05,
            "ordered",
            &["reliable", "resumable", "atomic", "bookmarkable"],
        ),
        (RepeatedEvent, "watch", 0.05, "unique", &[]),
        (SkippedRevision, "watch", 0.05, "reliable", &[]),
        (SplitRevision, "watch", 0.05, "atomic", &[]),
        (PartOfRevision, "watch", 0.05, "atomic", &[]),
        (LateStart, "watch", 0.05, "resumable", &["bookmarkable"]),
        (EarlyStart, "watch", 0.05, "resumable", &[]),
        (EarlyProgress, "watch", 0.05, "bookmarkable", &[]),
        (WrongPrevious, "watch", 0.05, "previous-values", &[]),
        (WrongEvent, "watch", 0.05, "accurate", &[]),
        (IgnoredFilter, "watch", 0.05, "accurate", &[]),
        (
            ProgressBelowStart,
            "watch",
            0.05,
            "progress-from-start",
            &[],
        ),
    ];
    for &(flaw, workload, unknown, rule, others) in cases {
        let shape = Shape {
            flaw: Some(flaw),
            disable: Some("defragment"),
            ..Shape::new(workload, 1200, unknown, 1)
        };
        let analysis = judge(&events(shape));
        let broken = broken(&analysis);
        assert!(broken.contains(&rule), "{flaw:?}: {analysis}");
        assert!(
            broken.iter().all(|it| *it == rule || others.contains(it)),
            "{flaw:?}: {analysis}"
        );
        let steps = analysis.violation.as_ref().unwrap().steps.len();
        assert!((1..=5).contains(&steps), "{flaw:?}: {analysis}");
    }
}

fn numbers<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| numbers(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| numbers(field, found)),
        Value::Number(_) => found.push(value),
        _ => {}
    }
}

#[test]
fn any_wrong_number_in_what_was_read_is_found() {
    let (sound, mut chance) = (
        events(Shape::new("kv", 200, 0.0, 3)),
        ChaCha8Rng::seed_from_u64(3),
    );
    for _ in 0..60 {
        let (mut events, mut found) = (sound.clone(), Vec::new());
        for event in events
            .iter_mut()
            .filter(|event| event.kind == EventType::Ok)
        {
            let fields = event.value.as_object_mut().into_iter().flatten();
            fields
                .filter(|(name, _)| *name != "revision")
                .for_each(|(_, field)| numbers(field, &mut found));
        }
        let number = found.swap_remove(chance.random_range(0..found.len()));
        *number = json!(number.as_i64().unwrap() + 1);
        assert_eq!(judge(&events).verdict, Verdict::Invalid);
    }
}

#[test]
fn extreme_numbers_end_in_a_verdict() {
    let shape = Shape {
        disable: Some("crowded-streams"),
        ..Shape::new("watch", 120, 0.2, 4)
    };
    let (sound, mut chance, mut invalid) = (events(shape), ChaCha8Rng::seed_from_u64(4), 0);
    for round in 0..200 {
        let (mut events, mut found) = (sound.clone(), Vec::new());
        events
            .iter_mut()
            .for_each(|event| numbers(&mut event.value, &mut found));
        for _ in 0..3 {
            *found.swap_remove(chance.random_range(0..found.len())) =
                json!([i64::MAX, i64::MIN, 0, -1][round % 4]);
        }
        invalid += usize::from(judge(&events).verdict == Verdict::Invalid);
    }
    assert!(invalid > 50, "{invalid}");
}

#[test]
fn a_check_stops_at_its_limits() {
    let history = build(&events(Shape::new("watch", 600, 0.0, 1)));
    let limited = |timeout, memory| {
        let options = Options {
            timeout,
            memory,
            ..Options::default()
        };
        as_a_run(&history, &options)
    };
    assert_eq!(limited(Duration::MAX, 1 << 20).verdict, Verdict::Valid);
    for (analysis, why) in [
        (limited(Duration::ZERO, 1 << 20), "time limit"),
        (limited(Duration::MAX, 0), "memory limit"),
    ] {
        assert_eq!(analysis.verdict, Verdict::Unknown);
        assert!(analysis.to_string().contains(why), "{analysis}");
    }
}

#[test]
fn a_violation_that_was_found_before_a_limit_stands() {
    let history = build(&events(Shape {
        flaw: Some(Flaw::StaleRead),
        ..Shape::new("watch", 600, 0.0, 1)
    }));
    for (timeout, memory) in [(Duration::ZERO, 1 << 20), (Duration::MAX, 0)] {
        let options = Options {
            timeout,
            memory,
            ..Options::default()
        };
        let analysis = as_a_run(&history, &options);
        assert_eq!(analysis.verdict, Verdict::Invalid, "{analysis}");
        assert!(analysis.to_string().contains("ended early"), "{analysis}");
        assert!(
            analysis
                .checks
                .iter()
                .all(|it| it.verdict != Verdict::Valid)
        );
    }
}
