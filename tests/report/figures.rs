//! The statistics, on histories whose answers are known.

use std::time::Duration;

use netsplit::analysis::stats::{self, Availability, Side, Summary};
use netsplit::store::Manifest;
use netsplit::store::figures::Outage;
use serde_json::{Value, json};

use crate::story::Story;
use crate::support::{Place, database};

const MS: u64 = 1_000_000;

fn of(served: u64, asked: u64) -> Availability {
    Availability { served, asked }
}

#[test]
fn quantiles_count_timeouts_but_not_quick_refusals() {
    let mut story = Story::default();
    for took in 1..=98 {
        story.op(
            0,
            [took * 1000, took * 1001],
            "read",
            Value::Null,
            json!({}),
        );
        story.op(
            1,
            [took * 1000, took * 1000],
            "read",
            Value::Null,
            json!({"type": "fail", "error": "no leader"}),
        );
    }
    story.op(
        2,
        [0, 500],
        "read",
        Value::Null,
        json!({"type": "fail", "error": "timeout"}),
    );
    story.op(
        3,
        [0, 700],
        "read",
        Value::Null,
        json!({"type": "fail", "error": "etcdserver: request timed out"}),
    );
    let history = story.run().history;

    let summaries = Summary::by_function(&history, history.operations());
    let reads = summaries["read"];
    assert_eq!((reads.served, reads.timeouts, reads.errors), (98, 2, 98));
    let latency = reads.latency.unwrap();
    assert_eq!(
        [latency.p50, latency.p90, latency.p99, latency.max],
        [50.0, 90.0, 500.0, 700.0]
    );
    assert!(!summaries.contains_key("write"));
}

#[test]
fn latency_counts_from_the_intended_start() {
    let mut story = Story::default();
    story.op(0, [300, 310], "write", json!(1), json!({"due": 100 * MS}));
    assert_eq!(
        stats::latency(&story.run().history.operations()[0]),
        Some(210 * MS)
    );
}

#[test]
fn a_partition_has_its_availability_election_and_recovery() {
    let run = Story::partition(json!(1), json!(2)).run();
    let periods = stats::periods(&run.history);
    let nodes = stats::nodes(&run, &periods);
    let figures = stats::period_stats(&run.history, &run.beliefs, &periods, &nodes);

    // A read was in flight when the cut came, and counts nowhere. One was stalled at the heal, and counts as unserved.
    assert_eq!(
        figures.iter().map(|period| period.all).collect::<Vec<_>>(),
        [of(2, 2), of(2, 5), of(3, 3)]
    );
    let sides = stats::by_side(&periods, &figures, &nodes);
    assert_eq!(
        sides[&(Side::Minority, "n1")],
        stats::Served {
            reads: of(1, 2),
            writes: of(0, 1)
        }
    );
    assert_eq!(
        sides[&(Side::Majority, "n3")],
        stats::Served {
            reads: of(0, 0),
            writes: of(0, 1)
        }
    );
    assert_eq!(
        figures
            .iter()
            .map(|period| period.new_leader)
            .collect::<Vec<_>>(),
        [None, Some(("n2", 800 * MS)), None]
    );
    assert_eq!(
        figures
            .iter()
            .map(|period| period.recovery)
            .collect::<Vec<_>>(),
        [None, None, Some(400 * MS)]
    );

    let causes = stats::causes(&run.history);
    let causes: Vec<_> = causes
        .iter()
        .map(|cause| (&*cause.error, cause.fail, cause.info))
        .collect();
    assert_eq!(causes, [("no leader", 1, 0), ("timeout", 0, 1)]);
}

#[test]
fn a_node_that_never_writes_again_has_not_recovered() {
    let mut story = Story::partition(json!(1), json!(2));
    story.op(
        2,
        [3300, 3301],
        "write",
        json!(10),
        json!({"key": "b", "type": "fail", "error": "no leader"}),
    );
    let run = story.run();
    let figures = stats::period_stats(&run.history, &[], &stats::periods(&run.history), &[]);
    assert_eq!(figures[2].recovery, None);
}

#[test]
fn two_leaders_at_once_are_found_and_a_clean_handover_is_not() {
    let story = Story::partition(json!(1), json!(2));
    let rivalries = stats::rivalries(&story.beliefs);
    assert_eq!(
        rivalries
            .iter()
            .map(|rivalry| rivalry.during.clone())
            .collect::<Vec<_>>(),
        vec![1800 * MS..2400 * MS; 1]
    );
    assert_eq!(stats::leaderless(&story.beliefs, &(0..4000 * MS)), 0);

    let mut clean = Story::default();
    clean.believe(0, "n1", Some("n1"), None);
    clean.believe(100, "n1", None, None);
    clean.believe(350, "n2", Some("n2"), None);
    assert_eq!(stats::rivalries(&clean.beliefs), []);
    assert_eq!(
        stats::leaderless(&clean.beliefs, &(150 * MS..4000 * MS)),
        200 * MS
    );
    assert_eq!(stats::elections(&clean.beliefs), 1);
}

#[test]
fn a_deposed_leader_that_wakes_is_no_election() {
    for term in [Some, |_| None] {
        let mut story = Story::default();
        story.believe(0, "n1", Some("n1"), term(2));
        story.believe(100, "n1", None, None);
        story.beliefs[1].answers = false;
        story.believe(200, "n2", Some("n2"), term(3));
        story.believe(300, "n1", Some("n1"), term(2));
        assert_eq!(stats::elections(&story.beliefs), 1);
        assert_eq!(stats::elections(&story.beliefs[..2]), 0);
    }
}

#[test]
fn jepsen_notes_become_periods() {
    let mut story = Story::default();
    story.op(0, [0, 1], "write", json!(1), json!({}));
    let grudge = json!(["isolated", {"n1": ["n2", "n3"], "n2": ["n1"], "n3": ["n1"]}]);
    for (time, f, result) in [
        (10, "start-partition", grudge),
        (20, "kill", json!("n2")),
        (30, "start", json!("n2")),
        (40, "stop-partition", json!("healed")),
    ] {
        story.note(time, f, Value::Null);
        story.note(time + 1, f, result);
    }
    let run = story.run();
    let periods = stats::periods(&run.history);
    let shape: Vec<_> = periods
        .iter()
        .map(|period| (period.time.unwrap() / MS, period.faults.active.len()))
        .collect();
    assert_eq!(shape, [(0, 0), (10, 1), (20, 2), (30, 1), (40, 0)]);
    let nodes = stats::nodes(&run, &periods);
    assert_eq!(
        ["n1", "n2"].map(|node| periods[1].side(node, &nodes)),
        [Side::Minority, Side::Majority]
    );
}

#[test]
fn a_share_rounds_to_all_or_none_only_when_it_is() {
    let percents = [
        of(0, 0),
        of(0, 9),
        of(1, 100_000),
        of(99_999, 100_000),
        of(9, 9),
    ]
    .map(|share| share.percent());
    assert_eq!(
        percents,
        [None, Some(0.0), Some(0.1), Some(99.9), Some(100.0)]
    );
}

#[test]
fn an_adapter_that_hung_in_format_1_timed_out() {
    let mut story = Story::default();
    let error = "the adapter hung: it answered nothing in time for 10s";
    let fields = json!({"type": "info", "error": error});
    story.op(0, [0, 900], "write", json!(1), fields);
    let summary = stats::figures(&story.run()).functions[0].summary;
    assert_eq!((summary.timeouts, summary.errors), (1, 0));
}

/// All three nodes are killed at 1 s and restarted at 6 s, and n2 leads from 6.6 s.
fn all_killed() -> Story {
    let mut story = Story::default();
    story.believe(0, "n1", Some("n1"), Some(2));
    story.op(0, [900, 950], "write", json!(1), json!({}));
    story.believe(999, "n1", None, None);
    let nodes = ["n1", "n2", "n3"];
    let kill = json!({"step": "kill all", "active": ["kill all"], "stopped": nodes});
    story.note(1000, "kill", kill);
    for time in (1100..6500).step_by(100) {
        let refused = json!({"type": "fail", "error": "refused"});
        story.op(1, [time, time + 1], "write", json!(0), refused);
    }
    story.note(6000, "restart", json!({"step": "restart", "active": []}));
    story.believe(6600, "n2", Some("n2"), Some(3));
    story
}

#[test]
fn a_new_leader_counts_from_the_fault_that_felled_the_old_one() {
    let figures = stats::figures(&all_killed().run());
    let leaders = figures.periods.iter().map(|period| &period.new_leader);
    let times = leaders.map(|leader| Some(leader.as_ref()?.after_ms));
    assert_eq!(times.collect::<Vec<_>>(), [None, Some(5600.0), None]);
}

#[test]
fn neither_reads_nor_false_compares_end_a_write_outage() {
    let mut story = all_killed();
    story.op(2, [3000, 3010], "read", json!(1), json!({}));
    story.op(
        2,
        [4000, 4010],
        "cas",
        json!([7, 8]),
        json!({"type": "fail"}),
    );
    let unended = Outage {
        start_ms: 950.0,
        length_ms: 5451.0,
        ended: false,
        faults: vec!["kill all".into()],
        faults_before: Vec::new(),
        leader_before: Some("n1".into()),
        leader_after: None,
    };
    let outage = |story: &Story| stats::figures(&story.run()).write_outage;
    assert_eq!(outage(&story).as_ref(), Some(&unended));

    // The new leader serves this write before a poll has seen it.
    story.op(1, [6500, 6550], "write", json!(2), json!({}));
    let ended = Outage {
        length_ms: 5600.0,
        ended: true,
        leader_after: Some("n2".into()),
        ..unended
    };
    assert_eq!(outage(&story), Some(ended));
}

#[test]
fn an_outage_shorter_than_the_leader_poll_names_no_leader_after_it() {
    let mut story = Story::default();
    story.believe(0, "n1", Some("n1"), Some(2));
    story.op(0, [0, 10], "write", json!(1), json!({}));
    story.op(0, [20, 310], "write", json!(2), json!({}));
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2");
    let leader_after = |nodes, poll_ms: Option<u64>| {
        let (mut run, mut manifest) = (story.run(), Manifest::read(stored.as_ref()).unwrap());
        manifest.nodes = nodes;
        manifest.spec.as_mut().unwrap().leader_poll = poll_ms.map(Duration::from_millis);
        run.results.run = Some(manifest);
        stats::figures(&run).write_outage.unwrap().leader_after
    };
    assert_eq!(leader_after(20, Some(200)).as_deref(), Some("n1"));
    assert_eq!(leader_after(5, Some(400)), None);
    assert_eq!(leader_after(5, None).as_deref(), Some("n1"));
    assert_eq!(
        leader_after(20, None),
        None,
        "these are polled every 400 ms"
    );
}

#[test]
fn a_time_without_load_is_no_outage() {
    let mut story = Story::default();
    story.op(0, [0, 10], "read", Value::Null, json!({}));
    assert_eq!(stats::figures(&story.run()).write_outage, None);
    story.op(0, [20, 30], "write", json!(1), json!({}));
    story.op(0, [9000, 9200], "write", json!(2), json!({}));
    let outage = stats::figures(&story.run()).write_outage.unwrap();
    assert_eq!((outage.start_ms, outage.length_ms), (9000.0, 200.0));
}

#[test]
fn a_real_outage_agrees_with_the_history() {
    let place = Place::new();
    let plan = "wait write all\nsleep 300ms\nkill all\nsleep 1500ms\nrestart\nwait write all\n";
    place.write("p", plan);
    let run = format!(
        "run --bin {} --nodes 1 --election-timeout 100ms --timeout 20s --keys 16 --plan p --out run",
        database("etcd-3.4.23")
    );
    let ended = place.netsplit(&run).exits(0);
    ended.says("under kill n1. n1 led before and after.");
    let results: Value = serde_json::from_str(&place.read("run/results.json")).unwrap();

    let history = place.lines("run/history.jsonl");
    let writes = (history.iter()).filter(|event| event["type"] == "ok" && event["f"] != "read");
    let times: Vec<_> = writes
        .map(|event| event["time"].as_f64().unwrap())
        .collect();
    let gaps = times.windows(2).map(|pair| (pair[1] - pair[0]) / 1e6);
    let longest = gaps.fold(0.0, f64::max);
    let stated = results["longest_write_outage_ms"].as_f64().unwrap();
    assert!(
        stated >= 1500.0 && (stated - longest).abs() <= 1.0,
        "{stated} {longest}"
    );
    let leader = &results["figures"]["periods"][1]["new_leader"];
    assert!(leader["after_ms"].as_f64().unwrap() >= 1500.0, "{leader}");
}
