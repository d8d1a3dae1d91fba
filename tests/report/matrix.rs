//! The matrix, on real clusters.

use serde_json::Value;

use crate::page::browse;
use crate::support::{Place, database};

fn matrix(options: &str) -> String {
    format!(
        "matrix --bin {} --out matrix {options}",
        database("etcd-3.4.23")
    )
}

#[test]
fn stale_reads_break_linearizability_but_no_promise() {
    let place = Place::new();
    let ended = place.netsplit(&matrix(
        "--faults partition --nodes 3 --clients 6 --time 7s --seed 1",
    ));
    let table = ended.exits(0).says("no tier broke its promise").stdout;
    let row = |name| table.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(
        row("linearizable/partition").contains("no violation in"),
        "{table}"
    );
    assert!(row("stale/partition").contains("stale read"), "{table}");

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
    assert!(served(weak, "minority", "reads") > 0, "{weak}");

    let (mut browser, _turn) = browse(&place.path("matrix/report.html"));
    let links = browser.eval("[...document.links].map(link => link.getAttribute('href'))");
    assert_eq!(
        links,
        serde_json::json!([
            "linearizable/partition/report.html",
            "stale/partition/report.html"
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
