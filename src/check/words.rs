//! Operations in plain words.

use crate::history::{Function, History, Operation, Outcome};

/// What it did, as a clause: "process 2 wrote 4 (event 58)".
pub(super) fn clause(history: &History, operation: &Operation) -> String {
    format!("process {} {}", operation.process, deed(history, operation))
}

/// The same without its subject: "wrote 4 (event 58)".
pub(super) fn deed(history: &History, operation: &Operation) -> String {
    format!("{} (event {})", verb(history, operation), operation.index)
}

/// The operation as a thing: "process 2's CAS from 1 to 4 (event 58)".
pub(super) fn noun(history: &History, operation: &Operation) -> String {
    let value = history.show(operation.value);
    let what = match operation.function {
        Function::Read => format!("read of {value}"),
        Function::Write => format!("write of {value}"),
        Function::Cas => format!("CAS from {} to {value}", history.show(operation.expected)),
    };
    format!(
        "process {}'s {what} (event {})",
        operation.process, operation.index
    )
}

pub(super) fn function(operation: &Operation) -> &'static str {
    if operation.function == Function::Cas {
        "CAS"
    } else {
        operation.function.name()
    }
}

/// A line for a witness: who did what, where, and how it ended.
pub(super) fn line(history: &History, operation: &Operation) -> String {
    let node = history
        .node(operation)
        .map(|node| format!(" on {node}"))
        .unwrap_or_default();
    let error = history
        .error(operation)
        .map(|error| format!(" ({})", crate::history::excerpt(error)));
    let (end, error) = (
        operation.completion_index().unwrap_or_default(),
        error.unwrap_or_default(),
    );
    let ending = match operation.outcome {
        Outcome::Ok if operation.function == Function::Read => format!("answered at event {end}"),
        Outcome::Ok => format!("acknowledged at event {end}"),
        Outcome::Fail => format!("failed at event {end}{error}"),
        Outcome::Info => format!("outcome unknown{error}"),
        Outcome::Open => "never completed".to_owned(),
    };
    format!(
        "process {} {}{node}; {ending}",
        operation.process,
        verb(history, operation)
    )
}

fn verb(history: &History, operation: &Operation) -> String {
    let (value, expected) = (
        history.show(operation.value),
        history.show(operation.expected),
    );
    match (operation.function, operation.outcome == Outcome::Ok) {
        (Function::Read, _) => format!("read {value}"),
        (Function::Write, true) => format!("wrote {value}"),
        (Function::Write, false) => format!("tried to write {value}"),
        (Function::Cas, true) => format!("changed {expected} to {value} by CAS"),
        (Function::Cas, false) => format!("tried a CAS from {expected} to {value}"),
    }
}

/// "a", "a and b", "a, b and c"; past four items, only a count of the rest.
pub(super) fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(4);
    let mut items: Vec<_> = items.take(4).collect();
    let last = if more > 0 {
        Some(format!("{more} more"))
    } else {
        items.pop()
    }
    .unwrap_or_default();
    if items.is_empty() {
        last
    } else {
        format!("{} and {last}", items.join(", "))
    }
}

/// The text with a capital letter and a full stop.
pub(super) fn sentence(mut text: String) -> String {
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text + "."
}
