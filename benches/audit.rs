//! How reliably the built-in plans show their bugs, and what a whole audit takes:
//! `cargo bench --bench audit [-- [RUNS] [PLAN | plans | audits]...]`.
//!
//! With no names it runs every plan ten times on an affected release and on a fixed one, and then
//! the audits. That takes about 20 minutes.

#[path = "../tests/support/mod.rs"]
mod support;

use std::env;
use std::time::Instant;

use itertools::Itertools;
use netsplit::plan::{BUILT_IN, Bug};
use serde_json::Value;

use support::sample::median;
use support::{Place, database};

const ETCDS: [&str; 4] = ["etcd-3.4.16", "etcd-3.4.23", "etcd-3.5.16", "etcd-3.5.30"];
const CONSUL: &str = "consul-1.7.3";

/// The releases that have a plan's bug, according to etcd's change logs and to direct probes.
fn affected(plan: &str) -> &'static [&'static str] {
    match plan {
        "ack-before-sync" => &ETCDS[..1],
        "compacted-delete" | "crowded-stream" | "dead-waiter" | "early-progress"
        | "falling-revision" | "snapshot-replay" => &ETCDS[..2],
        "full-defragment" | "future-progress" | "future-snapshot" | "killed-compaction" => {
            &ETCDS[..3]
        }
        "read-index-retry" => &ETCDS[1..3],
        "bare-comparison" | "deposed-revoker" | "refused-write" | "stale-renewal" => &ETCDS,
        "lease-freeze" | "lease-pause" | "log-gap" | "old-heartbeats" => &[CONSUL],
        _ => panic!("say in benches/audit.rs which releases have the bug of {plan}"),
    }
}

fn main() {
    let words = env::args().skip(1).filter(|word| !word.starts_with('-'));
    let (numbers, named): (Vec<_>, Vec<_>) = words.partition(|word| word.parse::<u32>().is_ok());
    let runs = numbers.first().map_or(10, |runs| runs.parse().unwrap());
    let bugs = BUILT_IN
        .iter()
        .filter(|(_, text)| Bug::declared(text).unwrap().is_some());
    let plans = bugs.map(|(name, _)| *name).collect_vec();
    for word in &named {
        let mut known = plans.iter().chain(&["plans", "audits"]);
        assert!(known.any(|name| name == word), "{word} is not a bug's plan");
    }
    let is_chosen = |name: &str| named.is_empty() || named.iter().any(|word| word == name);
    for plan in plans {
        if is_chosen(plan) || is_chosen("plans") {
            repeat(plan, runs);
        }
    }
    if is_chosen("audits") {
        ETCDS.into_iter().for_each(whole);
    }
}

/// The findings of an audit, and its seconds.
fn audit(release: &str, options: &str) -> (Vec<Value>, f64) {
    let (place, began) = (Place::new(), Instant::now());
    let audit = format!("audit --bin '{}' {options} --json", database(release));
    let findings = place.netsplit(&audit).json()["plans"].take();
    (
        serde_json::from_value(findings).unwrap(),
        began.elapsed().as_secs_f64(),
    )
}

/// One plan on the newest release that has its bug, and on 3.5.30 if that has the fix.
fn repeat(plan: &str, runs: usize) {
    let newest = *affected(plan).last().unwrap();
    let fixed = Some(ETCDS[3]).filter(|fixed| ![CONSUL, fixed].contains(&newest));
    let sides = [(newest, "9 in 10")].into_iter();
    for (release, target) in sides.chain(fixed.map(|fixed| (fixed, "none"))) {
        let audits = (0..runs).map(|_| audit(release, &format!("--plan {plan}")));
        let audits = audits.collect_vec();
        let count = |wanted: fn(&Value) -> bool| {
            audits
                .iter()
                .filter(|(findings, _)| wanted(&findings[0]))
                .count()
        };
        println!(
            "{plan:<18} {release:<12} reproduced in {:>2} of {runs} (target {target}), {} at the first run, {} not tried, median {:.1} s",
            count(|finding| finding["reproduced"] == true),
            count(|finding| finding["reproduced"] == true && finding["runs"] == 1),
            count(|finding| finding["reproduced"].is_null()),
            median(audits.iter().map(|(_, seconds)| *seconds))
        );
    }
}

fn whole(release: &str) {
    let (findings, seconds) = audit(release, "");
    let is_wrong = |finding: &&Value| {
        let expected = affected(finding["name"].as_str().unwrap()).contains(&release);
        finding["reproduced"] != expected || finding["other_violations"][0].is_string()
    };
    let wrong = findings.iter().filter(is_wrong).collect_vec();
    println!(
        "audit of {release}: {seconds:.0} s (target 120); {} bugs reproduced; {} of {} answers as expected (target all)",
        findings
            .iter()
            .filter(|it| it["reproduced"] == true)
            .count(),
        findings.len() - wrong.len(),
        findings.len()
    );
    wrong.iter().for_each(|finding| println!("  {finding}"));
}
