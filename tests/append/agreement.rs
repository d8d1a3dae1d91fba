//! The checker beside a brute-force search and the adya crate, on small random histories.

use std::collections::BTreeMap;

use netsplit::check::{self, Monitor, Verdict};
use netsplit::history::{Event, Process};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::simulator::{Bug, Database, Record, Shape, Step};
use crate::{LEVELS, SERIALIZABLE, SESSION, SESSION_SNAPSHOT, STRICT};
use crate::{brute, edn, judge, names, promise, read, records};

/// A history from any database, perhaps with a bug, and perhaps with reads moved in time.
fn random_history(seed: u64, most: usize) -> Vec<Record> {
    use Bug::{
        AppendsTwice, DropsLastElement, InventsElement, ReadsAhead, ReportsFailure, SwapsElements,
    };
    use Database::{
        OldSnapshot, ReadCommitted, Replica, SessionReplica, Snapshot, Strict, Unisolated,
    };
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let databases = [
        Strict,
        SessionReplica,
        Replica,
        Snapshot,
        OldSnapshot,
        ReadCommitted,
        Unisolated,
    ];
    let bugs = [
        ReportsFailure,
        AppendsTwice,
        InventsElement,
        DropsLastElement,
        SwapsElements,
        ReadsAhead,
    ];
    let mut history = records(Shape {
        seed,
        clients: random.random_range(1..=4),
        keys: random.random_range(1..=4),
        timeout_share: *[0.0, 0.3].choose(&mut random).unwrap(),
        bug: bugs
            .choose(&mut random)
            .copied()
            .filter(|_| random.random_bool(0.3)),
        ..Shape::new(
            random.random_range(3..=most),
            *databases.choose(&mut random).unwrap(),
        )
    });
    let mut longest = BTreeMap::<usize, Vec<u32>>::new();
    let share = *[0.0, 0.2].choose(&mut random).unwrap();
    // Going backwards, a read can be given what only a later one had seen.
    for step in history
        .iter_mut()
        .rev()
        .flat_map(|record| &mut record.steps)
    {
        if let Step::Read(key, Some(list)) = step {
            let known = longest.entry(*key).or_insert_with(|| list.clone());
            if random.random_bool(share) {
                *list = known[..random.random_range(0..=known.len())].to_vec();
            }
        }
    }
    history
}

fn has_result(history: &[Record]) -> bool {
    let mut steps = history.iter().flat_map(|record| &record.steps);
    steps.any(|step| matches!(step, Step::Read(_, Some(_))))
}

#[test]
fn the_serializable_levels_agree_with_a_search_of_all_orders() {
    let mut outcomes = BTreeMap::<_, u32>::new();
    for seed in 0..5_000 {
        let mut history = random_history(seed, 7);
        // Some histories end while transactions are open.
        history.truncate(history.len() - (seed % 8).saturating_sub(5) as usize);
        let analysis = judge(&read(&edn(&history)), STRICT);
        if !has_result(&history) {
            assert_eq!(analysis.verdict, Verdict::Unknown);
            continue;
        }
        let levels = [STRICT, SESSION, SERIALIZABLE];
        let ours = levels.map(|level| names(&analysis, "levels_held").contains(&level));
        let expected = levels.map(|level| brute::holds(&history, level));
        assert_eq!(ours, expected, "seed {seed}\n{}{analysis}", edn(&history));
        assert_eq!(analysis.verdict == Verdict::Valid, ours[0]);
        *outcomes.entry(ours).or_default() += 1;
    }
    assert_eq!(outcomes.len(), 4, "{outcomes:?}");
    assert!(outcomes.values().all(|&count| count >= 50), "{outcomes:?}");
}

fn adya_verdict(history: &adya::History, level: &str) -> adya::Valid {
    let options = adya::Opts {
        models: vec![level.to_owned()],
        timeout: std::time::Duration::from_hours(1),
        ..adya::Opts::default()
    };
    adya::check(history, adya::Workload::ListAppend, &options).valid
}

/// The same history, with each transaction of unknown outcome moved to a process of its own.
fn without_timeouts_in_sessions(history: &[Record]) -> Vec<Record> {
    let mut moved = history.to_vec();
    for (at, record) in history
        .iter()
        .enumerate()
        .filter(|(_, record)| record.kind == "info")
    {
        let invoked = history[..at]
            .iter()
            .rposition(|other| other.process == record.process);
        (moved[at].process, moved[invoked.unwrap()].process) = (1000 + at, 1000 + at);
    }
    moved
}

/// Why netsplit may call invalid what adya calls valid. Any other difference fails the test.
fn explain_difference(history: &[Record], level: &str) -> Option<&'static str> {
    let analysis = judge(&read(&edn(history)), level);
    let anomalies = names(&analysis, "anomalies");
    let explanation = &analysis.violation.as_ref()?.explanation;
    let apart = || judge(&read(&edn(&without_timeouts_in_sessions(history))), level);
    if anomalies.contains(&"never-written") {
        Some("adya passes over an element that nothing appended")
    } else if anomalies.first() == Some(&"incompatible-order") && explanation.ends_with("first.") {
        Some("adya does not compare a read with the order of one transaction's appends")
    } else if anomalies.contains(&"future-read")
        && names(&analysis, "allowed_anomalies").contains(&"internal")
    {
        Some("adya looks no further in a transaction than its first internal anomaly")
    } else if [SESSION, SESSION_SNAPSHOT].contains(&level) && apart().verdict == Verdict::Valid {
        Some("adya leaves a transaction of unknown outcome out of its session, even if it was seen")
    } else {
        None
    }
}

#[test]
fn every_level_agrees_with_adya_or_differs_for_a_known_reason() {
    let mut outcomes = BTreeMap::<_, u32>::new();
    for seed in 0..2_000 {
        let history = random_history(seed, 14);
        if !has_result(&history) {
            continue;
        }
        let text = edn(&history);
        let (analysis, theirs) = (
            judge(&read(&text), STRICT),
            adya::History::from_edn(&text).unwrap(),
        );
        for level in LEVELS {
            let held = names(&analysis, "levels_held").contains(&level);
            // Where adya finds no dependency at all, it says unknown. Nothing can be out of order.
            if held != (adya_verdict(&theirs, level) != adya::Valid::False) {
                let reason = explain_difference(&history, level);
                assert!(reason.is_some(), "seed {seed} at {level}\n{text}{analysis}");
                *outcomes.entry((reason.unwrap(), held)).or_default() += 1;
                // Where the definition can be tried, it sides with netsplit.
                if [STRICT, SESSION, SERIALIZABLE].contains(&level) && history.len() <= 16 {
                    assert!(!brute::holds(&history, level), "seed {seed} at {level}");
                }
            } else {
                *outcomes.entry((level, held)).or_default() += 1;
            }
        }
    }
    for level in LEVELS {
        assert!(
            outcomes[&(level, true)] >= 100 && outcomes[&(level, false)] >= 100,
            "{outcomes:?}"
        );
    }
}

/// Asks a new monitor about these events, since one that has just looked waits before it looks again.
fn alarm(history: &[Record], level: &str) -> bool {
    let mut monitor =
        Monitor::with_checks((check::model("append").unwrap().checks)(&promise(level)));
    for (index, record) in (0..).zip(history) {
        let steps = record.steps.iter().map(|step| match step {
            Step::Append(key, element) => json!(["append", key, element]),
            Step::Read(key, list) => json!(["r", key, list]),
        });
        monitor.push(&Event {
            index,
            time: None,
            process: Process::Client(record.process as u64),
            kind: serde_json::from_value(record.kind.into()).unwrap(),
            f: "txn".into(),
            value: steps.collect(),
            key: None,
            node: None,
            revision: None,
            error: None,
            due: None,
        });
    }
    monitor.violated()
}

#[test]
fn a_monitor_raises_an_alarm_only_on_what_stays_invalid() {
    let mut early = 0;
    for seed in 0..700 {
        let (history, level) = (random_history(seed, 8), LEVELS[seed as usize % 7]);
        let analysis = judge(&read(&edn(&history)), level);
        let first = (1..=history.len()).find(|&length| alarm(&history[..length], level));
        if analysis.verdict != Verdict::Invalid {
            assert_eq!(first, None, "seed {seed} at {level}\n{}", edn(&history));
        } else if level == STRICT || names(&analysis, "anomalies") != ["never-written"] {
            early += usize::from(first.expect("an alarm") < history.len());
        }
    }
    assert!(early >= 100, "{early}");
}
