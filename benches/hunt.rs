//! Hunts on real databases: `cargo bench --bench hunt -- SECTION...`.
//!
//! Each section takes minutes to hours, so it runs only when it is named. `SEEDS=1,2`,
//! `BUDGET=15m` and `SHRINK=5m` shorten them. The hunts' folders stay in `target/tmp/hunts`.

#[path = "../tests/support/mod.rs"]
mod support;
mod usage;

use std::process::Command;
use std::{env, fs};

use itertools::Itertools;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::Value;

use support::sample::median;
use support::{Ended, NETSPLIT, Place, database};
use usage::{fifths, watched};

const SECTIONS: [(&str, fn()); 6] = [
    ("all-bugs", all_bugs),
    ("read-index", read_index),
    ("consul", consul),
    ("episodes", episodes),
    ("latest-etcd", || for_an_hour("etcd-3.5.30")),
    ("consul-hour", || for_an_hour("consul-1.7.3")),
];

fn main() {
    let named = env::args().collect_vec();
    for (name, section) in SECTIONS {
        if named.iter().any(|word| word == name) {
            println!("== {name}");
            section();
        } else {
            println!("== {name}: runs only when it is named");
        }
    }
}

fn setting(name: &str, usual: &str) -> String {
    env::var(name).unwrap_or(usual.into())
}

fn seeds(usual: &str) -> Vec<String> {
    let seeds = setting("SEEDS", usual);
    seeds.split(',').map(String::from).collect()
}

fn subject(program: &str) -> String {
    let system = program.split('-').next().unwrap();
    format!("--system {system} --bin '{}'", database(program))
}

/// The arguments of a hunt whose folder is kept.
fn hunt(program: &str, name: &str, seed: &str, budget: &str) -> String {
    let out = format!("{}/hunts/{name}-{seed}", env!("CARGO_TARGET_TMPDIR"));
    let _ = fs::remove_dir_all(&out);
    let (subject, budget) = (subject(program), setting("BUDGET", budget));
    format!("hunt {subject} --seed {seed} --budget {budget} --out '{out}'")
}

fn seconds(millis: &Value) -> f64 {
    millis.as_f64().map_or(f64::INFINITY, |it| it / 1000.0)
}

fn describe(finding: &Value) -> String {
    let [workload, kind, needs, plans, shrunk] =
        ["workload", "kind", "needs", "audit_plans", "shrunk"].map(|field| &finding[field]);
    let after = seconds(&finding["first_seen_ms"]);
    let plan = shrunk.as_object().map_or(String::new(), |_| {
        let [steps, fails, tries] = ["steps", "reproduced", "tries"].map(|it| &shrunk[it]);
        let took = seconds(&shrunk["took_ms"]);
        format!("; shrunk in {took:.0} s to {steps} steps, failing {fails} of {tries}")
    });
    format!("{workload} {kind} after {after:.0} s, needs {needs}, like {plans}{plan}")
}

fn sum_up_shrinking(findings: &[Value]) {
    let plans = findings.iter().map(|finding| &finding["shrunk"]);
    let plans = plans.filter(|plan| !plan.is_null()).collect_vec();
    let is_good = |plan: &&&Value| {
        plan["steps"].as_u64() <= Some(12) && plan["reproduced"].as_u64() >= Some(8)
    };
    let took = |plan: &&Value| match is_good(&plan) {
        true => seconds(&plan["took_ms"]),
        false => f64::INFINITY,
    };
    if !plans.is_empty() {
        println!(
            "{} of {} plans have at most 12 steps and fail 8 times in 10, after a median of {:.0} s (target 180 s)",
            plans.iter().filter(is_good).count(),
            plans.len(),
            median(plans.iter().map(took))
        );
    }
}

fn keep_going(program: &str, seed: &str, budget: &str) -> Vec<Value> {
    let args = hunt(program, program, seed, budget) + " --keep-going --shrink ";
    let args = args + &setting("SHRINK", "10m");
    let (totals, usage) = watched(&Place::new(), &args);
    let findings = totals["findings"].as_array().unwrap().clone();
    println!("seed {seed}: runs {}", totals["runs"]);
    for finding in &findings {
        println!("  {}", describe(finding));
    }
    println!(
        "  by fifths, MB: {}; descriptors: {} (target: flat)",
        fifths(&usage, |at| at.megabytes),
        fifths(&usage, |at| at.descriptors as f64)
    );
    findings
}

/// A bug counts if a finding looks like its plan and no other, and that plan fails on this program.
fn all_bugs() {
    const PROGRAM: &str = "etcd-3.4.23";
    let audit = Place::new().netsplit(&format!("audit {} --json", subject(PROGRAM)));
    let audit = audit.json();
    let plans = audit["plans"].as_array().unwrap().iter();
    let reproduced = plans.filter(|plan| plan["reproduced"] == true);
    let reproduced = reproduced.map(|plan| &plan["name"]).collect_vec();
    let mut all = Vec::new();
    for seed in seeds("1,2,3") {
        let findings = keep_going(PROGRAM, &seed, "30m");
        let isolated = findings.iter().filter(|it| !it["needs"].is_null());
        let confirmed = isolated.filter_map(|finding| {
            let plans = finding["audit_plans"].as_array().unwrap().iter();
            let plan = plans.filter(|it| reproduced.contains(it)).exactly_one();
            Some((plan.ok()?.as_str()?, seconds(&finding["first_seen_ms"])))
        });
        let bugs = confirmed.unique_by(|(plan, _)| *plan).collect_vec();
        let times = bugs.iter().map(|(plan, at)| format!("{plan} {at:.0} s"));
        println!("  {} bugs (target 8): {}", bugs.len(), times.format(", "));
        all.extend(findings);
    }
    sum_up_shrinking(&all);
}

fn for_an_hour(program: &str) {
    for seed in seeds("1") {
        sum_up_shrinking(&keep_going(program, &seed, "60m"));
    }
}

fn first_findings(program: &str, name: &str, options: &str, target: &str) {
    let found = seeds("1,2,3,4,5").into_iter().map(|seed| {
        let args = format!("{} {options} --json", hunt(program, name, &seed, "10m"));
        let first = Place::new().netsplit(&args).json()["findings"][0].clone();
        println!("seed {seed}: {}", describe(&first));
        first
    });
    let found = found.collect_vec();
    let times = found.iter().map(|it| match it["kind"] == "stale-read" {
        true => seconds(&it["first_seen_ms"]),
        false => f64::INFINITY,
    });
    println!("median {:.0} s (target {target})", median(times));
    sum_up_shrinking(&found);
}

fn read_index() {
    let options = "--workload register --shrink 0";
    first_findings("etcd-3.4.23", "read-index", options, "64 s");
}

fn consul() {
    first_findings("consul-1.7.3", "consul", "", "600 s");
}

/// Compares with the program that `OTHER_NETSPLIT` names, on an etcd in which neither finds a bug
/// early. Faults stand for episodes, which a hunt does not count.
fn episodes() {
    let cpu = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        (usage.user_time() + usage.system_time()).num_milliseconds() as f64 / 1000.0
    };
    let rate = |program: &str, options: &str| {
        let args = hunt("etcd-3.5.30", "episodes", "1", "2m") + options + " --shrink 0 --json";
        let (mut command, before) = (Command::new(program), cpu());
        let output = command.args(shlex::split(&args).unwrap()).output();
        let (totals, spent) = (Ended::from(output.unwrap()).json(), cpu() - before);
        let sum = |field: &str| -> f64 {
            let counts = totals[field].as_object().unwrap().values();
            counts.filter_map(Value::as_f64).sum()
        };
        let (runs, faults) = (sum("runs"), sum("faults"));
        println!("{program}: {runs} runs and {faults} faults in {spent:.0} CPU seconds");
        faults / spent
    };
    let other = env::var("OTHER_NETSPLIT").expect("OTHER_NETSPLIT names the netsplit to compare");
    let ratio = rate(NETSPLIT, " --workload register") / rate(&other, "");
    println!("{ratio:.2} times the faults for each CPU second (target 2)");
}
