//! The set model.

use netsplit::check::Verdict::{Invalid, Unknown, Valid};
use netsplit::check::{self, Analysis, ModelOptions, Monitor, Options, Recovery, ViolationKind};
use netsplit::history::{Event, EventType, Function, Operation, Outcome, Process};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::{analyse_serial, build, event};

fn promised(stale_reads_allowed: bool) -> ModelOptions {
    ModelOptions {
        stale_reads_allowed,
        ..ModelOptions::default()
    }
}

fn judge(events: &[Event], stale_reads_allowed: bool) -> Analysis {
    let model = check::model("set").unwrap();
    model.check(
        &build(events),
        &promised(stale_reads_allowed),
        &Options::default(),
    )
}

/// Steps ten seconds apart: `n1 add 3`, `n2 read [3]`, or a fault that lasts until the next step.
fn run(steps: &[&'static str]) -> Vec<Event> {
    let pair = |step: &&'static str| match step.split(' ').collect::<Vec<_>>()[..] {
        [node, f, value] => [EventType::Invoke, EventType::Ok].map(|kind| Event {
            node: Some(node.to_owned()),
            key: Some(json!(0)),
            ..event(0, 0, kind, f, value.parse().unwrap())
        }),
        _ => [vec![step], vec![]].map(|active| Event {
            process: Process::Nemesis,
            ..event(
                0,
                0,
                EventType::Info,
                "fault",
                json!({"step": step, "active": active}),
            )
        }),
    };
    let stamp = |(event, index)| Event {
        index,
        time: Some(index * 5_000_000_000),
        ..event
    };
    steps.iter().flat_map(pair).zip(0..).map(stamp).collect()
}

fn counts(analysis: &Analysis) -> [u64; 4] {
    ["lost", "stale", "never_added", "failed_but_present"]
        .map(|fact| analysis.facts[fact].as_u64().unwrap())
}

#[test]
fn without_nodes_the_last_read_decides_as_in_jepsen() {
    let cases: [(&[&str], _, _); 10] = [
        (
            &[
                "0 ok add 1",
                "0 info add 2",
                "1 fail add 3",
                "1 ok read [1]",
            ],
            Valid,
            [0; 4],
        ),
        (
            &["0 ok add 1", "1 ok read []", "1 ok read [1 1]"],
            Valid,
            [0, 1, 0, 0],
        ),
        (
            &["0 ok add 1", "1 ok read [1]", "2 ok read nil"],
            Invalid,
            [1, 0, 0, 0],
        ),
        (
            &["0 info add 1", "1 ok read [1]", "1 ok read []"],
            Invalid,
            [1, 0, 0, 0],
        ),
        (&["0 ok add 1", "1 ok read [1 2]"], Invalid, [0, 0, 1, 0]),
        (&["1 ok read [1]", "0 ok add 1"], Invalid, [0, 0, 1, 0]),
        (&["0 fail add 1", "1 ok read [1]"], Invalid, [0, 0, 0, 1]),
        (
            &["0 fail add 1", "0 ok add 1", "1 ok read [1]"],
            Valid,
            [0; 4],
        ),
        (
            &[
                "0 ok add {:a 1 :b 2}",
                "0 ok add :x",
                "1 ok read #{:x {:b 2 :a 1}}",
            ],
            Valid,
            [0; 4],
        ),
        (&["1 ok read []", "0 ok add 1"], Unknown, [0; 4]),
    ];
    for (operations, verdict, expected) in cases {
        let analysis = analyse_serial(operations);
        assert_eq!(
            (analysis.verdict, counts(&analysis)),
            (verdict, expected),
            "{operations:?}\n{analysis}"
        );
    }
}

#[test]
fn an_element_is_lost_only_when_no_stale_read_explains_it() {
    let start = ["n1 add 1", "n1 read [1]", "n2 read [1]", "n1 add 2"];
    let cases: [(&[&str], _, _); 7] = [
        (&["n1 read [1]", "n2 read [1]"], Invalid, 1),
        (
            &["n1 read [1,2]", "kill all", "n2 read []", "n1 read []"],
            Invalid,
            2,
        ),
        (&["n1 read [1,2]", "n2 read [1]"], Valid, 0),
        (&["n2 read [1]", "n1 read [1,2]"], Valid, 0),
        // These end before every node has been read.
        (&["n2 read [1]"], Unknown, 0),
        (&["n1 read [1,2]", "kill n1", "n2 read [1]"], Unknown, 0),
        (&["n1 read [1]", "n2 read [1]", "n1 add 3"], Unknown, 0),
    ];
    for (end, verdict, lost) in cases {
        let events = run(&[&start, end].concat());
        let (lenient, strict) = (judge(&events, true), judge(&events, false));
        assert_eq!(
            (lenient.verdict, counts(&lenient)[0]),
            (verdict, lost),
            "{end:?}\n{lenient}"
        );
        assert_eq!(
            (strict.verdict, counts(&strict)),
            (Invalid, counts(&lenient)),
            "{end:?}"
        );
        let kind = if lost > 0 {
            ViolationKind::LostWrite
        } else {
            ViolationKind::StaleRead
        };
        assert_eq!(strict.violation.unwrap().kind, kind);
    }
}

#[test]
fn a_final_read_that_was_repeated_on_another_node_counts_for_that_node() {
    // The read on n1 fails. Unless the same client made the next, n1 may still have the element.
    for (next_client, lost) in [(0, 1), (1, 0)] {
        let mut events = run(&["n1 add 1", "n1 read null", "n2 read []"]);
        events[3].kind = EventType::Fail;
        for event in &mut events[4..] {
            event.process = Process::Client(next_client);
        }
        let options = ModelOptions {
            recovery: Recovery::Finished {
                final_reads_from: 8_000_000_000,
                caught_up_to: None,
            },
            ..promised(true)
        };
        let model = check::model("set").unwrap();
        let analysis = model.check(&build(&events), &options, &Options::default());
        assert_eq!(analysis.facts["lost"], lost, "{analysis}");
    }
}

#[test]
fn after_recovery_a_node_that_has_caught_up_must_have_every_element() {
    let start = [
        "n1 add 1",
        "n3 read [1]",
        "n1 read [1]",
        "n1 add 2",
        "n2 read [1]",
    ];
    let seconds = |count: u64| count * 1_000_000_000;
    // The verdict and the counts of lost and diverged elements. The second add ends at 35 s.
    let cases: [(&[&str], _, _); 7] = [
        (&["n1 read [1,2]", "n2 read [1,2]"], Some(40), (Valid, 0, 0)),
        (&["n1 read [1]", "n2 read [1]"], Some(40), (Invalid, 1, 0)),
        (&["n1 read [1]", "n2 read [1]"], None, (Invalid, 1, 0)),
        (&["n1 read [1,2]", "n2 read [1]"], Some(40), (Invalid, 0, 1)),
        (&["n2 read [1]", "n1 read [1,2]"], Some(40), (Invalid, 0, 1)),
        (&["n1 read [1,2]", "n2 read [1]"], Some(32), (Valid, 0, 0)),
        (&["n1 read [1,2]", "n2 read [1]"], None, (Unknown, 0, 0)),
    ];
    for (end, caught_up_to, (verdict, lost, diverged)) in cases {
        let options = ModelOptions {
            recovery: Recovery::Finished {
                final_reads_from: seconds(50),
                caught_up_to: caught_up_to.map(seconds),
            },
            ..promised(true)
        };
        let history = build(&run(&[&start, end].concat()));
        let analysis = check::model("set")
            .unwrap()
            .check(&history, &options, &Options::default());
        assert_eq!(
            (
                analysis.verdict,
                &analysis.facts["lost"],
                &analysis.facts["diverged"]
            ),
            (verdict, &json!(lost), &json!(diverged)),
            "{end:?}\n{analysis}"
        );
        if diverged > 0 {
            assert!(analysis.witness.unwrap()[1] >= 10);
            assert_eq!(analysis.violation.unwrap().node.unwrap(), "n2");
        }
    }
}

#[test]
fn a_node_that_is_dead_at_the_end_hides_no_loss_unless_the_test_was_cut_short() {
    let mut events = run(&[
        "n1 add 1",
        "n2 read [1]",
        "n1 add 2",
        "n1 read [1]",
        "n2 read []",
    ]);
    events.last_mut().unwrap().kind = EventType::Fail;
    for (recovery, verdict) in [
        (Recovery::Unknown, Invalid),
        (Recovery::Unfinished, Unknown),
        (Recovery::ApplicationFinished, Unknown),
    ] {
        let options = ModelOptions {
            recovery,
            ..promised(true)
        };
        let analysis =
            check::model("set")
                .unwrap()
                .check(&build(&events), &options, &Options::default());
        assert_eq!(analysis.verdict, verdict, "{analysis}");
    }
}

#[test]
fn a_run_that_was_cut_short_calls_a_missing_element_stale_and_not_lost() {
    let history = build(&run(&[
        "n1 add 1",
        "n1 read [1]",
        "n2 add 2",
        "n1 read [1]",
    ]));
    for (recovery, kind, lost) in [
        (Recovery::Unknown, "lost-write", 1),
        (Recovery::ApplicationFinished, "lost-write", 1),
        (Recovery::Unfinished, "stale-read", 0),
    ] {
        let options = ModelOptions {
            recovery,
            ..promised(false)
        };
        let model = check::model("set").unwrap();
        let analysis = model.check(&history, &options, &Options::default());
        assert_eq!(analysis.facts["lost"], lost);
        assert_eq!(analysis.violation.unwrap().kind.name(), kind);
    }
}

#[test]
fn an_add_may_name_its_element_only_when_it_completes() {
    for (seen, verdict) in [("[4]", Valid), ("[]", Invalid)] {
        let log =
            format!("0 :invoke :add nil\n0 :ok :add 4\n0 :invoke :read nil\n0 :ok :read {seen}\n");
        assert_eq!(crate::analyse(&crate::read(log).unwrap()).verdict, verdict);
    }
}

#[test]
fn a_loss_names_the_add_the_node_the_time_and_the_faults() {
    let events = run(&[
        "pause n2",
        "n1 add 7",
        "n1 add 8",
        "kill all",
        "n2 add 9",
        "n2 read [9]",
        "n1 read [9]",
    ]);
    let analysis = judge(&events, false);
    let text = analysis.to_string();
    for expected in [
        "invalid: not durable;",
        "Lost write in set 0: 7 was added and then vanished (the first of 2 such elements).",
        "add of 7 on n1 (event 2) was acknowledged at 15.000 s",
        "fault in force: kill all\n",
        "Elements: 1 kept, 2 lost,",
    ] {
        assert!(text.contains(expected), "{text}");
    }
    assert_eq!(
        (json!(analysis)["lost"].as_u64(), analysis.witness),
        (Some(2), Some(vec![2, 10]))
    );
    assert_eq!(
        analysis.tables[1].rows[1],
        ["8", "0", "4", "n1", "25.000 s", "10"]
    );
}

/// Concurrent clients of two sets on three nodes. A read may lack the newest `lag` elements,
/// except that the last read of each set on each node is up to date.
fn simulate(seed: u64, lag: usize) -> Vec<Event> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let (mut sets, mut events) = ([vec![], vec![]], Vec::<Event>::new());
    let mut open: [Option<Event>; 3] = Default::default();
    let invoke = |index, client: usize, key: usize, f| Event {
        key: Some(json!(key)),
        node: Some(format!("n{client}")),
        ..event(
            index,
            client as u64,
            EventType::Invoke,
            f,
            json!((f == "add").then_some(index)),
        )
    };
    for turn in 0.. {
        let (client, index) = (random.random_range(0..3), events.len());
        match open[client].take() {
            None if turn < 60 => {
                let f = if random.random() { "add" } else { "read" };
                events.push(
                    open[client]
                        .insert(invoke(index, client, turn / 30, f))
                        .clone(),
                );
            }
            None if open.iter().all(Option::is_none) => break,
            None => {}
            Some(mut request) if request.kind == EventType::Invoke => {
                let set = &mut sets[usize::from(request.key == Some(json!(1)))];
                request.kind = [
                    EventType::Ok,
                    EventType::Ok,
                    EventType::Info,
                    EventType::Fail,
                ][random.random_range(0..4)];
                if request.f == "read" {
                    request.value =
                        json!(set[..set.len().saturating_sub(random.random_range(0..=lag))]);
                } else if request.kind == EventType::Ok
                    || request.kind == EventType::Info && random.random()
                {
                    set.push(request.value.clone());
                }
                open[client] = Some(request);
            }
            Some(reply) => events.push(Event {
                index: index as u64,
                ..reply
            }),
        }
    }
    for (key, client) in (0..6).map(|n| (n / 3, n % 3)) {
        let [request, reply] = [0, 1].map(|n| invoke(events.len() + n, client, key, "read"));
        events.extend([
            request,
            Event {
                kind: EventType::Ok,
                value: json!(sets[key]),
                ..reply
            },
        ]);
    }
    events
}

/// How many elements some read lacks that began after they were known, by trying every pair.
fn missed(events: &[Event]) -> u64 {
    let history = build(events);
    let successes = || {
        history
            .operations()
            .iter()
            .filter(|op| op.outcome == Outcome::Ok)
    };
    let shows = |op: &Operation, element: &Value| match history.output(op).to_json() {
        Value::Array(elements) => elements.contains(element),
        added => added == *element,
    };
    let is_missed = |add: &&Operation| {
        let element = history.input(add).to_json();
        let known = successes()
            .filter(|op| shows(op, &element))
            .filter_map(|op| op.completion_index())
            .min();
        let mut reads = successes().filter(|op| op.function == Function::Read && op.key == add.key);
        reads.any(|read| known.is_some_and(|known| known < read.index) && !shows(read, &element))
    };
    let adds = history
        .operations()
        .iter()
        .filter(|op| op.function != Function::Read);
    adds.filter(is_missed).count() as u64
}

fn raises_alarm(events: &[Event], stale_reads_allowed: bool) -> bool {
    let mut monitor = Monitor::with_checks((check::model("set").unwrap().checks)(&promised(
        stale_reads_allowed,
    )));
    events.iter().for_each(|event| monitor.push(event));
    monitor.violated()
}

#[test]
fn stale_elements_are_counted_exactly_and_are_never_called_lost() {
    let mut with_stale = 0;
    for seed in 0..150 {
        let events = simulate(seed, seed as usize % 3);
        let (analysis, stale) = (judge(&events, true), missed(&events));
        assert_eq!(counts(&analysis), [0, stale, 0, 0], "seed {seed}");
        assert_ne!(analysis.verdict, Invalid, "seed {seed}");
        assert_eq!(
            judge(&events, false).verdict == Invalid,
            stale > 0,
            "seed {seed}"
        );
        for prefix in (0..events.len()).step_by(7).map(|length| &events[..length]) {
            assert!(!raises_alarm(prefix, true), "seed {seed}");
            assert_eq!(
                raises_alarm(prefix, false),
                missed(prefix) > 0,
                "seed {seed}"
            );
        }
        with_stale += u32::from(stale > 0);
    }
    assert!((30..=100).contains(&with_stale), "{with_stale}");
}

#[test]
fn the_monitor_waits_for_the_end_to_call_an_element_lost_but_not_to_call_it_made_up() {
    assert!(!raises_alarm(&run(&["n1 add 1", "n1 read []"]), true));
    assert!(raises_alarm(&run(&["n1 add 1", "n1 read [2]"]), true));
}

#[test]
fn a_set_whose_elements_were_mostly_never_read_is_unknown() {
    let verdict = |steps: &[&'static str]| judge(&run(steps), true).verdict.to_string();
    assert_eq!(verdict(&["n1 add 1", "n1 read [1]", "n1 add 2"]), "valid");
    assert_eq!(
        verdict(&["n1 add 1", "n1 read [1]", "n1 add 2", "n1 add 3"]),
        "unknown"
    );
}
