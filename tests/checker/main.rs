//! The `history` and `check` modules, through their public interface.

mod agreement;
mod brute;
#[cfg(feature = "cli")]
mod commands;
mod damage;
mod formats;
mod guarantees;
mod hostile;
mod monitor;
mod peer;
mod simulator;
mod witness;

use netsplit::check::{self, Analysis, Options};
use netsplit::history::{self, Builder, Event, History, ReadError, ReadOptions};
use simulator::Shape;

fn events(shape: Shape) -> Vec<Event> {
    let mut events = Vec::new();
    shape.simulate(&mut |event| events.push(event));
    events
}

fn build(events: &[Event]) -> History {
    let mut builder = Builder::new();
    events.iter().for_each(|event| builder.push(event).unwrap());
    builder.finish()
}

fn jsonl(events: &[Event]) -> String {
    events
        .iter()
        .map(|event| serde_json::to_string(event).unwrap() + "\n")
        .collect()
}

fn read(text: impl AsRef<[u8]>) -> Result<History, ReadError> {
    history::read(text.as_ref(), &ReadOptions::default())
}

/// Checks without a time limit, so that a loaded machine cannot change the verdict.
fn analyse(history: &History) -> Analysis {
    check::check(
        history,
        &Options {
            timeout: std::time::Duration::MAX,
            ..Options::default()
        },
    )
}

/// Checks operations that run one after another, each written `process outcome function value`.
fn analyse_serial(operations: &[&str]) -> Analysis {
    let lines = operations.iter().map(|operation| {
        let [process, outcome, rest] = operation.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("bad operation {operation}")
        };
        format!("{process} :invoke :{rest}\n{process} :{outcome} :{rest}\n")
    });
    analyse(&read(lines.collect::<String>()).unwrap())
}
