//! etcd's own workloads: `cargo bench --bench etcd [-- SECTION...]`.
//!
//! `checks` and `throughput` take under two minutes together.

#[path = "../tests/etcd/leases/simulator.rs"]
mod leases;
#[expect(dead_code, reason = "it has no peer to limit")]
mod process;
#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../tests/etcd/simulator/mod.rs"]
mod simulator;
#[path = "../tests/support/mod.rs"]
mod support;

use std::env;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use itertools::Itertools;
use netsplit::history::Event;
use netsplit::workload::kv::Feature;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Endpoint;

use process::{Cost, measure};
use simulator::Shape;
use support::sample::median;
use support::{NETSPLIT, Place, database};

const NEWEST: &str = "3.5.30";
const CLIENTS: usize = 48;
const LOAD: Duration = Duration::from_secs(4);

fn main() {
    let named = process::arguments()
        .into_iter()
        .filter(|word| !word.starts_with('-'))
        .collect_vec();
    let sections: [(&str, fn(), bool); 3] = [
        ("checks", checks, true),
        ("throughput", throughput, true),
        ("plain-load", plain_load, false),
    ];
    for (name, section, is_usual) in sections {
        if named.iter().any(|word| word == name) || (is_usual && named.is_empty()) {
            println!("== {name}");
            section();
        }
    }
}

fn bin(version: &str) -> String {
    format!("--bin '{}'", database(&format!("etcd-{version}")))
}

fn simulate(workload: &'static str, events: usize, emit: &mut dyn FnMut(Event)) {
    if let "lease" | "lock" = workload {
        let shape = leases::Shape {
            workload,
            events: events as u64,
            unknown: 0.01,
            flaw: None,
            seed: 1,
        };
        return shape.simulate(emit);
    }
    // One line of a crowded stream holds thousands of watch events.
    let shape = Shape {
        disable: (workload == "watch").then_some("crowded-streams"),
        ..Shape::new(workload, events / 2, 0.01, 1)
    };
    shape.simulate(emit);
}

fn checks() {
    for workload in ["kv", "watch", "lease", "lock"] {
        let [small, large] = [100_000, 1_000_000].map(|events| {
            let place = Place::new();
            let path = place.path("history.jsonl");
            let mut file = BufWriter::new(File::create(&path).unwrap());
            simulate(workload, events, &mut |event| {
                serde_json::to_writer(&mut file, &event).unwrap();
                writeln!(file).unwrap();
            });
            file.flush().unwrap();
            let Cost {
                valid,
                seconds,
                megabytes,
            } = measure(&[NETSPLIT, "check", path.to_str().unwrap()]);
            assert_eq!(valid, Some(true), "a sound history must be valid");
            let size = fs::metadata(&path).unwrap().len() / 1_000_000;
            println!(
                "{workload}, {events} events in {size} MB: {seconds:.2} s and {megabytes:.0} MB"
            );
            seconds
        });
        println!(
            "{workload}: ten times the events take {:.1} times as long",
            large / small
        );
    }
    println!("targets: a million events in 2 s and 300 MB, and at most 12 times as long");
}

fn throughput() {
    let cluster = format!("{} --nodes 3", bin(NEWEST));
    let ours = |options: &str| {
        let load =
            format!("--workload kv --rate max --clients {CLIENTS} --faults none --time {LOAD:?}");
        let results = Place::new()
            .netsplit(&format!("run {cluster} {load} {options} --json"))
            .exits(0)
            .json();
        results["ops"]["ok"].as_f64().unwrap() * 1000.0
            / results["timings"]["load_ms"].as_f64().unwrap()
    };
    let plain = || {
        let me = env::current_exe().unwrap();
        let ended = Place::new().netsplit(&format!(
            "lab {cluster} --faults none -- '{}' plain-load",
            me.display()
        ));
        ended
            .exits(0)
            .stdout
            .lines()
            .last()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let puts_and_gets = format!("--disable {}", Feature::of("kv").join(","));
    let rounds = (0..3)
        .map(|_| (plain(), ours(&puts_and_gets)))
        .collect_vec();
    println!(
        "puts and gets a second: {:.0} by a plain generator and {:.0} by kv, which is {:.0}% (target 85%)",
        median(rounds.iter().map(|round| round.0)),
        median(rounds.iter().map(|round| round.1)),
        median(rounds.iter().map(|round| 100.0 * round.1 / round.0))
    );
    println!("requests a second of kv's whole mix: {:.0}", ours(""));
}

/// A put, or without a value a range.
#[derive(Clone, PartialEq, prost::Message)]
struct KeyAndValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

/// Inside a lab, sends puts and gets, reads and records nothing, and prints their rate.
fn plain_load() {
    let endpoints = env::var("NETSPLIT_ENDPOINTS").expect("this section runs inside a lab");
    let began = Instant::now();
    let client = async |(number, endpoint): (usize, &str)| {
        let channel = Endpoint::from_shared(endpoint.to_owned())
            .unwrap()
            .connect()
            .await
            .unwrap();
        let (mut grpc, mut done) = (tonic::client::Grpc::new(channel), 0);
        while began.elapsed() < LOAD {
            let (path, value) = match (number + done) % 2 {
                0 => ("/etcdserverpb.KV/Put", done.to_string()),
                _ => ("/etcdserverpb.KV/Range", String::new()),
            };
            let request = tonic::Request::new(KeyAndValue {
                key: format!("k{}", (number + done / 2) % 8),
                value,
            });
            let codec = tonic_prost::ProstCodec::<_, ()>::default();
            grpc.ready().await.unwrap();
            grpc.unary(request, PathAndQuery::from_static(path), codec)
                .await
                .unwrap();
            done += 1;
        }
        done
    };
    let clients = (0..CLIENTS)
        .zip(endpoints.split(',').collect_vec().into_iter().cycle())
        .map(client);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let done: usize = runtime
        .block_on(futures_util::future::join_all(clients))
        .into_iter()
        .sum();
    println!("{}", done as f64 / began.elapsed().as_secs_f64());
}
