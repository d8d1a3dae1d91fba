//! The `netsplit` binary against real databases, in real namespaces.

mod append;
mod applications;
mod audit;
mod client_options;
mod clients;
mod clock;
mod consul;
mod disk;
mod etcd;
mod evidence;
mod faults;
mod fixture;
mod hunt;
mod isolation;
mod lifecycle;
mod manual;
mod members;
mod own_system;
mod plans;
mod scenes;
mod set;
mod shell;
mod signals;
mod spec;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod system_files;

use serde_json::Value;

use support::{Place, database};

/// The options that choose Debian's etcd.
fn etcd() -> String {
    format!("--bin '{}'", database("etcd-3.4.23"))
}

/// The same, small and quick to start.
fn small_etcd() -> String {
    format!("{} --nodes 3 --election-timeout 300ms --timeout 2s", etcd())
}

fn count(history: &[Value], kind: &str, f: &str) -> usize {
    history
        .iter()
        .filter(|event| event["type"] == kind && event["f"] == f)
        .count()
}

fn nemesis(history: &[Value]) -> impl Iterator<Item = &Value> {
    history.iter().filter(|event| event["process"] == "nemesis")
}

/// Saves a built-in plan with another number of rounds. One that wins a race only most of the
/// time needs many for a test to rely on, and `--fail-fast` ends it at the first win.
fn with_rounds(place: &Place, name: &str, rounds: usize) -> String {
    let text = place.netsplit(&format!("plans {name}")).exits(0).stdout;
    let repeat = text
        .lines()
        .find(|line| line.starts_with("repeat "))
        .unwrap();
    place.write(
        "rounds.plan",
        text.replace(repeat, &format!("repeat {rounds}")),
    );
    "--plan rounds.plan".into()
}
