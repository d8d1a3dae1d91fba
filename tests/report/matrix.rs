//! The matrix, on real clusters.

use std::path::Path;

use netsplit::analysis::matrix::judge;
use netsplit::check::{Status, Verdict, ViolationKind};
use netsplit::report::matrix::overview;
use netsplit::store::matrix::Findings;
use netsplit::workload::Tier;
use serde_json::{Value, json};

use crate::page::browse;
use crate::story::Story;
use crate::support::{Ended, Place, database};
use crate::sweep::assert_keeps;

fn matrix(options: &str) -> String {
    format!(
        "matrix --bin {} --out matrix {options}",
        database("etcd-3.4.23")
    )
}

#[test]
fn stale_reads_break_linearizability_but_no_promise() {
    let place = Place::new();
    // Several partitions of many election timeouts each, so that a split vote cannot use them all up.
    let ended = place.netsplit(&matrix(
        "--faults partition --nodes 3 --clients 6 --election-timeout 250ms --timeout 500ms --time 10s --seed 1 --jobs 3",
    ));
    let table = ended.exits(0).says("no tier broke its promise").stdout;
    let row = |name| table.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(
        row("linearizable/partition").contains("no violation in"),
        "{table}"
    );
    // Which shape the earliest violation has depends on the writes that overlap it.
    let stale = place
        .netsplit("check matrix/stale/partition --json")
        .exits(1)
        .json();
    let kind: ViolationKind = serde_json::from_value(stale["violation"]["kind"].clone()).unwrap();
    assert!(
        row("stale/partition").contains(&kind.to_string()),
        "{table}"
    );

    let findings: Value = serde_json::from_str(&place.read("matrix/matrix.json")).unwrap();
    let [strong, weak] = &findings["cells"].as_array().unwrap()[..] else {
        panic!("etcd has no `leader` tier: {findings}")
    };
    let served = |cell: &Value, side: &str, kind: &str| {
        cell["availability"][side][kind]["served"].as_u64().unwrap()
    };
    assert!(
        served(strong, "majority", "writes") > 10 * served(strong, "minority", "writes"),
        "{strong}"
    );
    assert_eq!(strong["set"]["lost"], 0);
    assert!(strong["set"]["kept"].as_u64() > Some(0), "{strong}");
    assert!(!table.contains('`'), "{table}");
    assert!(served(weak, "minority", "reads") > 0, "{weak}");

    let (mut browser, _turn) = browse(&place.path("matrix/report.html"));
    let links = browser.eval("[...document.links].map(link => link.getAttribute('href'))");
    assert_eq!(
        links,
        json!([
            "linearizable/partition/report.html",
            "set/partition/report.html",
            "stale/partition/report.html",
            "set/partition/report.html"
        ])
    );
    assert!(
        place
            .read("matrix/stale/partition/report.html")
            .contains("Invalid")
    );
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}

#[test]
fn a_tier_that_the_version_lacks_is_refused() {
    let place = Place::new();
    place
        .netsplit(&matrix("--reads leader"))
        .exits(254)
        .says("it has linearizable and stale");
    place
        .netsplit(&matrix("--plan three-regions"))
        .exits(254)
        .says("--faults");
}

#[test]
fn nodes_that_never_form_one_cluster_break_the_promise() {
    let place = Place::new();
    let system = r#"
        name = "loners"
        reads = ["linearizable"]
        [node]
        program = "etcd"
        args = [
            "--data-dir", "{{ data }}/etcd",
            "--listen-client-urls", "http://{{ address }}:2379",
            "--advertise-client-urls", "http://{{ address }}:2379",
        ]
        [client]
        protocol = "etcd"
        port = 2379"#;
    place.write("loners.toml", system);
    let ended = place.netsplit(&matrix(
        "--system loners.toml --faults none --nodes 2 --time 1s",
    ));
    ended
        .exits(1)
        .says("a promise was broken in linearizable/none");
}

#[test]
fn a_weak_tier_may_be_stale_and_nothing_worse() {
    let promise = |tier, story: &Story, doubt: Option<&str>| {
        let (place, mut run) = (Place::new(), story.run());
        place.write("history.jsonl", story.jsonl());
        run.results.ending.doubts.extend(doubt.map(String::from));
        judge(tier, &run, &place.path("")).unwrap().0
    };
    let stale = || Story::partition(json!(1), json!(1));
    assert_eq!(promise(Tier::Linearizable, &stale(), None), Status::Broken);
    assert_eq!(promise(Tier::Stale, &stale(), None), Status::Held);
    assert_eq!(
        promise(Tier::Stale, &stale(), Some("no recovery")),
        Status::Unknown
    );

    // Each of these comes after the stale read, which is all that the run's own verdict names.
    for (f, value, status) in [
        ("cas", json!([7, 50]), Status::Held),
        ("cas", json!([9, 50]), Status::Broken),
        ("read", json!(8), Status::Held),
        ("read", json!(9), Status::Broken),
        ("read", json!(60), Status::Broken),
    ] {
        let mut story = stale();
        story.op(1, [5000, 5010], f, value.clone(), json!({"key": "b"}));
        story.op(1, [6000, 6010], "write", json!(60), json!({"key": "b"}));
        assert_eq!(promise(Tier::Leader, &story, None), status, "{f} {value}");
    }
}

/// A matrix of the store in `one_slot.py`, with one client, since each has a store of its own.
fn one_slot(place: &Place, client: &str) -> Ended {
    let system = format!(
        "name = 'one-slot'\nreads = ['linearizable', 'stale']\n\
         [node]\nprogram = 'sleep'\nargs = ['1h']\n[client]\n{client}"
    );
    let adapter = json!(include_str!("one_slot.py"));
    // The adapter starts within the run's one second, much of which a version manager's wrapper can take.
    let python = "'/usr/bin/python3', '-I', '-S'";
    place.write(
        "s.toml",
        system.replace("ADAPTER", &format!("{python}, '-c', {adapter}")),
    );
    place.netsplit(
        "matrix --system s.toml --faults none --nodes 1 --clients 1 --mix 1:2:0 --time 1s --timeout 1m --seed 1 --jobs 3 --out matrix",
    )
}

#[test]
fn a_loss_of_writes_that_a_register_hides_breaks_every_tiers_promise() {
    let place = Place::new();
    one_slot(
        &place,
        "command = [ADAPTER]\nworkloads = ['register', 'set']",
    )
    .exits(1)
    .says("a promise was broken in linearizable/none, stale/none");
    let findings = Findings::read(&place.path("matrix")).unwrap();
    for cell in &findings.cells {
        assert_eq!(cell.verdict, Verdict::Valid, "the register saw nothing");
        assert!(cell.set.as_ref().unwrap().lost > 0, "{cell:?}");
    }

    let sound = "command = [ADAPTER, 'sound']\nworkloads = ['register', 'set']";
    let table = one_slot(&Place::new(), sound).exits(0).stdout;
    assert!(
        table.contains(" 0 of ") && !table.contains("not tested"),
        "{table}"
    );
}

#[test]
fn without_the_set_workload_lost_writes_are_said_to_be_untested() {
    one_slot(&Place::new(), "command = [ADAPTER]")
        .exits(0)
        .says("but the promise that no write is lost was not tested");
}

/// This folder is never edited: it stands for every matrix that users have stored in format 1.
#[test]
fn findings_of_format_1_open_whole() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1-matrix");
    let findings = Findings::read(&folder).unwrap();
    assert_keeps(&json!(findings), &folder.join("matrix.json"));
    let table = overview(&findings).text();
    for text in [
        "no violation in 20 operations",
        "1.74/6.65",
        "was not tested",
    ] {
        assert!(table.contains(text), "{table}");
    }

    let place = Place::new();
    for (field, value, cause) in [
        ("/format", json!(99), "has format 99"),
        (
            "/cells/0/folder",
            json!("//elsewhere"),
            "outside their folder",
        ),
    ] {
        let mut changed = json!(findings);
        *changed.pointer_mut(field).unwrap() = value;
        place.write("matrix.json", changed.to_string());
        let error = Findings::read(&place.path("")).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
