//! Every command whose time is netsplit's own, through the binary, on a small input and on a large
//! one: `cargo bench --bench commands [-- NAME...]`.
//!
//! It runs only the rows whose names contain a `NAME`. A large input is at least ten times the
//! usual one: a run makes 4,000 operations on 5 nodes, and a hunt about 2,000 runs.
//! With `--small` it leaves the large inputs out.

#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../tests/append/simulator.rs"]
mod append;
#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../tests/etcd/simulator/mod.rs"]
mod kv;
#[path = "../tests/etcd/leases/simulator.rs"]
mod leases;
#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../tests/checker/simulator.rs"]
mod register;
#[path = "../tests/support/mod.rs"]
mod support;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, iter};

use itertools::Itertools;
use netsplit::check::MODELS;
use netsplit::history::Event;
use serde_json::{Value, json};

use support::{Ended, NETSPLIT, Place, database};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const OPERATIONS: [usize; 2] = [1_000, 100_000];
const NODES: [usize; 2] = [1, 50];
/// A command is repeated, three times at most, until it has had this long. The fastest time counts.
const ENOUGH: Duration = Duration::from_secs(1);

/// A server that starts at once, and an adapter that keeps the values itself. Python's start, once
/// for each node, is all that they add.
const IDLE_SYSTEM: &str = r#"
name = "idle"
[node]
program = "sleep"
args = ["600"]
[client]
command = ["python3", "-c", '''
import json, sys
values = {}
for request in map(json.loads, sys.stdin):
    if request["f"] == "write":
        values[request["key"]] = request["value"]
    value = values.get(request["key"])
    print(json.dumps({"id": request["id"], "type": "ok", "value": value}), flush=True)
''']
"#;

struct Rows {
    wanted: Vec<String>,
    only_small: bool,
}

impl Rows {
    /// Prints the seconds that `measure` gives for each size, each in a folder of its own.
    fn print(
        &self,
        name: &str,
        unit: &str,
        sizes: &[usize],
        measure: impl Fn(&Place, usize) -> f64,
    ) {
        if !self.wanted.is_empty() && !self.wanted.iter().any(|word| name.contains(word)) {
            return;
        }
        let sizes = sizes.iter().take(if self.only_small { 1 } else { 2 });
        let mut cells = sizes.map(|&size| {
            let input = match unit {
                "" => String::new(),
                unit => format!("{size} {unit}"),
            };
            format!("{:>9.3} s  {input:<18}", measure(&Place::new(), size))
        });
        println!("{name:<30}{}", cells.join("").trim_end());
    }
}

fn main() {
    let (flags, wanted): (Vec<_>, _) = env::args().skip(1).partition(|word| word.starts_with('-'));
    let only_small = flags.iter().any(|flag| flag == "--small");
    let rows = Rows { wanted, only_small };
    println!("{:<30}{:>11}{:>31}", "command", "small", "large");
    histories(&rows);
    folders(&rows);
    clusters(&rows);
    let doctor = format!("doctor {}", etcd());
    for command in ["--help", "plans", "completions bash", "man", &doctor] {
        let name = command.split(' ').next().unwrap();
        rows.print(name, "", &[1], |place, _| seconds(place, command, 0));
    }
}

fn etcd() -> String {
    format!("--bin '{}'", database("etcd-3.5.30"))
}

fn seconds(place: &Place, args: &str, code: i32) -> f64 {
    let once = || {
        let (mut command, began) = (place.command(args), Instant::now());
        Ended::from(command.stdout(Stdio::null()).output().unwrap()).exits(code);
        began.elapsed().as_secs_f64()
    };
    let began = Instant::now();
    let more = (0..2).map_while(|_| (began.elapsed() < ENOUGH).then(once));
    more.fold(once(), f64::min)
}

fn histories(rows: &Rows) {
    for model in MODELS {
        let name = format!("check, {}", model.name);
        rows.print(&name, "operations", &OPERATIONS, |place, size| {
            write_history(place, model.name, size);
            seconds(place, "check history", 0)
        });
    }
    for (command, model) in ["report", "export"]
        .into_iter()
        .cartesian_product(["register", "append", "kv"])
    {
        let name = format!("{command}, {model}");
        rows.print(&name, "operations", &OPERATIONS, |place, size| {
            write_history(place, model, size);
            seconds(place, &format!("{command} history"), 0)
        });
    }
}

fn write_history(place: &Place, model: &'static str, operations: usize) {
    let mut file = BufWriter::new(File::create(place.path("history")).unwrap());
    let mut line = |line: &dyn Display| writeln!(file, "{line}").unwrap();
    let mut event = |event: Event| line(&serde_json::to_string(&event).unwrap());
    match model {
        "register" => register::Shape {
            detailed: true,
            ..register::Shape::new(operations, 5, operations / 100, None)
        }
        .simulate(&mut event),
        "kv" | "watch" => kv::Shape {
            // One line of a crowded stream holds thousands of events.
            disable: (model == "watch").then_some("crowded-streams"),
            ..kv::Shape::new(model, operations, 0.01, 1)
        }
        .simulate(&mut event),
        "lease" | "lock" => leases::Shape {
            workload: model,
            events: 2 * operations as u64,
            unknown: 0.01,
            flaw: None,
            seed: 1,
        }
        .simulate(&mut event),
        "append" => {
            let mut index = 0..;
            append::Shape::new(operations, append::Database::Strict)
                .simulate(&mut |record| line(&record.line(index.next().unwrap())));
        }
        _ => (0..operations)
            .flat_map(|at| in_turn(model, at))
            .for_each(|event| line(&event)),
    }
    file.flush().unwrap();
}

/// The two events of an operation on a set or a mutex, whose clients take turns.
fn in_turn(model: &str, at: usize) -> [Value; 2] {
    /// Each read has the whole set, so a new set takes its place after this many operations.
    const PER_SET: usize = 500;
    let (f, input, output) = match model {
        "mutex" => (["acquire", "release"][at % 2], Value::Null, Value::Null),
        "set" if at % 10 < 9 => ("add", json!(at), json!(at)),
        "set" => {
            let added = (at / PER_SET * PER_SET..at).filter(|element| element % 10 < 9);
            ("read", Value::Null, added.collect())
        }
        _ => panic!("say in benches/commands.rs how to make a history of the model {model}"),
    };
    [("invoke", input), ("ok", output)].map(|(kind, value)| {
        json!({"process": at % 5, "type": kind, "f": f, "key": at / PER_SET, "value": value})
    })
}

fn folders(rows: &Rows) {
    for command in ["check", "report"] {
        let name = format!("{command}, a run's folder");
        rows.print(&name, "operations", &OPERATIONS, |place, size| {
            write_run(place, size);
            seconds(place, &format!("{command} ."), 0)
        });
    }
    rows.print("report, a hunt", "runs", &[20, 20_000], |place, size| {
        write_hunt(place, size);
        seconds(place, "report .", 1)
    });
    rows.print("report, a sweep", "points", &[2, 200], |place, size| {
        write_findings(place, "sweep", "points", size, |point, at| {
            point["delay_ms"] = at.into()
        });
        seconds(place, "report .", 0)
    });
    rows.print("report, a matrix", "cells", &[2, 300], |place, size| {
        write_findings(place, "matrix", "cells", size, |_, _| {});
        seconds(place, "report .", 0)
    });
}

/// A run of registers on five nodes, each of which logged a line for every operation.
fn write_run(place: &Place, operations: usize) {
    write_history(place, "register", operations);
    fs::rename(place.path("history"), place.path("history.jsonl")).unwrap();
    fs::copy(
        format!("{FIXTURES}/format-1/run.json"),
        place.path("run.json"),
    )
    .unwrap();
    place.write("results.json", r#"{"time_zero": "1970-01-01T00:00:00Z"}"#);
    let line = "{\"level\":\"warn\",\"msg\":\"dropped an internal Raft message\"}\n";
    let stamp = |at| format!("{} {}\n", at * line.len(), at * 200);
    for node in 1..=5 {
        place.write(&format!("n{node}.log"), line.repeat(operations));
        place.write(
            &format!("n{node}.stamps"),
            (0..operations).map(stamp).join(""),
        );
    }
}

/// A hunt in which one run in ten found one of a few bugs.
fn write_hunt(place: &Place, runs: usize) {
    let header = json!({"format": 2, "subject": "etcd", "seed": 1, "shard": [1, 1]});
    place.write("hunt.json", header.to_string());
    let entry = |seed: usize| {
        let kind = seed
            .is_multiple_of(10)
            .then(|| format!("rule-{}", seed % 7));
        let verdict = if kind.is_some() { "invalid" } else { "valid" };
        let entry = json!({
            "seed": seed, "verdict": verdict, "kind": kind, "workload": "kv", "nodes": 3,
            "ended_ms": seed * 300, "took_ms": 2000, "operations": 400, "faults": {"kill": 2},
            "election_timeout": "100ms", "load": "200", "new_states": [seed],
        });
        format!("{entry}\n")
    };
    place.write("runs.jsonl", (0..runs).map(entry).join(""));
}

/// The findings of a stored sweep or matrix, with the first item of their `list` repeated.
fn write_findings(place: &Place, kind: &str, list: &str, size: usize, vary: fn(&mut Value, usize)) {
    let text = fs::read_to_string(format!("{FIXTURES}/format-1-{kind}/{kind}.json")).unwrap();
    let mut findings: Value = serde_json::from_str(&text).unwrap();
    let mut items = vec![findings[list][0].clone(); size];
    iter::zip(&mut items, 0..).for_each(|(item, at)| vary(item, at));
    (findings[list], findings["verdict"]) = (items.into(), "valid".into());
    place.write(&format!("{kind}.json"), findings.to_string());
}

/// What a command takes beyond the servers' own time and the load's.
fn clusters(rows: &Rows) {
    let prepare = |place: &Place| {
        place.write("idle.toml", IDLE_SYSTEM);
        place.write("plan", "load off\nread n1");
    };
    let run = |nodes| format!("run --system idle.toml --nodes {nodes} --clients 1 --plan plan");
    rows.print("run, with idle servers", "nodes", &NODES, |place, nodes| {
        prepare(place);
        seconds(place, &run(nodes), 0)
    });
    rows.print(
        "replay, with idle servers",
        "nodes",
        &NODES,
        |place, nodes| {
            prepare(place);
            place
                .netsplit(&format!("{} --out run", run(nodes)))
                .exits(0);
            seconds(place, "replay run --system idle.toml", 0)
        },
    );
    rows.print("try, with idle servers", "nodes", &NODES, |place, nodes| {
        prepare(place);
        seconds(place, &format!("try idle.toml --nodes {nodes}"), 0)
    });
    rows.print("lab", "nodes", &NODES, |place, nodes| {
        seconds(place, &format!("lab --nodes {nodes} -- true"), 0)
    });
    for command in ["on n1 true", "do status", "do cut n1", "do heal"] {
        rows.print(command, "nodes", &[2, 50], |place, nodes| {
            // The shell prints the nanoseconds that ten of them took.
            let script = format!(
                "began=$(date +%s%N); for _ in $(seq 10); do \"{NETSPLIT}\" {command} >&2; done; \
                 echo $(($(date +%s%N) - began))"
            );
            let ended = place.netsplit(&format!("lab --nodes {nodes} -- sh -ec '{script}'"));
            let nanoseconds = ended
                .exits(0)
                .stdout
                .lines()
                .find_map(|line| line.parse::<f64>().ok());
            nanoseconds.unwrap() / 1e10
        });
    }
}
