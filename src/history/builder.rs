//! Pairs invocations with completions. Every format ends up here.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::keyed::Shapes;
use super::operation::{NO_LABEL, Packed};
use super::text::excerpt;
use super::values::{Argument, MAX_DEPTH, ValueId, Values, intern_text};
use super::{Event, EventType, Function, History, Note, Operation, Outcome, Process, json};

/// Keeps positions and value ids within 32 bits.
const MAX_EVENTS: u32 = 1 << 28;

/// Why an event cannot be part of a history.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EventError(pub(super) String);

impl EventError {
    pub(super) fn missing(field: &str) -> Self {
        EventError(format!("the event has no `{field}`"))
    }

    pub(super) fn too_deep() -> Self {
        EventError(format!("a value nests more than {MAX_DEPTH} levels deep"))
    }

    pub(super) fn not_a(what: &str, text: &str) -> Self {
        EventError(format!("`{}` is not {what}", excerpt(text)))
    }
}

/// A client's event in any format.
pub(super) struct Entry<'a> {
    pub index: Option<u64>,
    pub time: Option<u64>,
    pub process: u64,
    pub kind: EventType,
    pub function: Function,
    pub value: Option<Argument>,
    pub key: Option<ValueId>,
    pub node: Option<Cow<'a, str>>,
    pub revision: Option<u64>,
    pub error: Option<Cow<'a, str>>,
    pub due: Option<u64>,
}

#[inline]
fn named<T: Copy>(name: &str, choices: &[(&str, T)]) -> Option<T> {
    let exact = choices.iter().find(|choice| choice.0 == name);
    let loose = || {
        let name = name.trim_ascii().trim_start_matches(':');
        choices
            .iter()
            .find(|choice| choice.0.eq_ignore_ascii_case(name))
    };
    exact.or_else(loose).map(|choice| choice.1)
}

#[inline]
pub(super) fn process_named(name: &str) -> Option<Process> {
    let client = name.parse().ok().map(Process::Client);
    client.or_else(|| named(name, &[("nemesis", Process::Nemesis)]))
}

#[inline]
pub(super) fn type_named(name: &str) -> Option<EventType> {
    use EventType::{Fail, Info, Invoke, Ok};
    named(
        name,
        &[
            ("invoke", Invoke),
            ("ok", Ok),
            ("fail", Fail),
            ("info", Info),
        ],
    )
}

#[inline]
pub(super) fn function_named(name: &str) -> Option<Function> {
    named(
        name,
        &Function::ALL.map(|function| (function.name(), function)),
    )
}

#[inline]
pub(super) fn parse_process(name: &str) -> Result<Process, EventError> {
    process_named(name).ok_or_else(|| EventError::not_a("a process number or nemesis", name))
}

#[inline]
pub(super) fn parse_type(name: &str) -> Result<EventType, EventError> {
    type_named(name).ok_or_else(|| EventError::not_a("invoke, ok, fail or info", name))
}

#[inline]
pub(super) fn parse_function(name: &str) -> Result<Function, EventError> {
    let what = "read, write or cas, the operations of a register";
    function_named(name).ok_or_else(|| EventError::not_a(what, name))
}

/// Makes a [`History`] of events given in real-time order.
#[derive(Debug, Default)]
pub struct Builder {
    pub(super) history: History,
    pub(super) shapes: Shapes,
    pub(super) events: u32,
    open: HashMap<u64, u32>,
    /// The indexes of the invocations. Empty for as long as they only rise.
    indexes: HashSet<u64>,
}

impl Builder {
    /// An empty history.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the next event. One that is refused changes no operation.
    pub fn push(&mut self, event: &Event) -> Result<(), EventError> {
        self.record(event).map(drop)
    }

    /// The history so far. Operations that have not completed are [`Outcome::Open`].
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The finished history.
    pub fn finish(self) -> History {
        self.history
    }

    /// Adds an event, and says which operation it opened or closed.
    pub(crate) fn record(&mut self, event: &Event) -> Result<Option<u32>, EventError> {
        let Process::Client(process) = event.process else {
            self.note(Some(event.index), event.time, &event.f, event.value.clone())?;
            return Ok(None);
        };
        let values = self.values();
        let key = event
            .key
            .as_ref()
            .map(|key| json::value_argument(values, key))
            .transpose()?;
        let entry = Entry {
            index: Some(event.index),
            time: event.time,
            process,
            kind: event.kind,
            function: parse_function(&event.f)?,
            value: Some(json::value_argument(values, &event.value)?),
            key: key.map(|key| values.whole(key)),
            node: event.node.as_deref().map(Cow::Borrowed),
            revision: event.revision,
            error: event.error.as_deref().map(Cow::Borrowed),
            due: event.due,
        };
        self.add(&entry).map(Some)
    }

    pub(super) fn values(&mut self) -> &mut Values {
        &mut self.history.values
    }

    /// The operation that a process has invoked and not completed.
    pub(super) fn open_operation(&self, process: u64) -> Option<&Operation> {
        self.open
            .get(&process)
            .map(|&id| &self.history.operations[id as usize])
    }

    pub(super) fn note(
        &mut self,
        index: Option<u64>,
        time: Option<u64>,
        f: &str,
        value: Value,
    ) -> Result<(), EventError> {
        let index = self.index(index)?;
        self.events += 1;
        let f = f.strip_prefix(':').unwrap_or(f).to_owned();
        self.history.notes.push(Note {
            index,
            time,
            f,
            value,
            position: self.events,
        });
        Ok(())
    }

    pub(super) fn add(&mut self, entry: &Entry) -> Result<u32, EventError> {
        let index = self.index(entry.index)?;
        let may_omit_key = entry.kind != EventType::Invoke && self.shapes.key_field;
        if entry.key.is_some() != self.shapes.key_field
            && !may_omit_key
            && !self.history.operations.is_empty()
        {
            let (this, earlier) = if self.shapes.key_field {
                ("no", "one")
            } else {
                ("a", "none")
            };
            return Err(EventError(format!(
                "the event has {this} `key`, but earlier invocations have {earlier}"
            )));
        }
        let id = match entry.kind {
            EventType::Invoke => self.invoke(entry, index),
            EventType::Ok => self.complete(entry, index, Outcome::Ok),
            EventType::Fail => self.complete(entry, index, Outcome::Fail),
            EventType::Info => self.complete(entry, index, Outcome::Info),
        }?;
        self.events += 1;
        self.shapes.key_field |= entry.key.is_some();
        let History {
            operations, labels, ..
        } = &mut self.history;
        let operation = &mut operations[id as usize];
        if let Some(node) = &entry.node {
            operation.node = intern_text(labels, node);
        }
        if let Some(error) = &entry.error {
            operation.error = intern_text(labels, error);
        }
        Ok(id)
    }

    fn index(&self, given: Option<u64>) -> Result<u64, EventError> {
        if self.events == MAX_EVENTS {
            return Err(EventError(format!(
                "the history has more than {MAX_EVENTS} events"
            )));
        }
        Ok(given.unwrap_or(self.events.into()))
    }

    fn invoke(&mut self, entry: &Entry, index: u64) -> Result<u32, EventError> {
        let History {
            operations, values, ..
        } = &mut self.history;
        if let Some(&open) = self.open.get(&entry.process) {
            return Err(EventError(format!(
                "process {} invokes an operation while its last one (event {}) is still open",
                entry.process, operations[open as usize].index
            )));
        }
        let id = operations.len() as u32;
        let (expected, value) = match (entry.function, entry.value) {
            (Function::Read, value) => {
                if let Some(Argument::Two(key, placeholder)) = value {
                    self.shapes.read_keys.push((id, key));
                    self.shapes.read_asks_for_key |= placeholder == ValueId::NIL;
                }
                (ValueId::NIL, ValueId::NIL)
            }
            (_, None) => return Err(EventError::missing("value")),
            (Function::Write, Some(value)) => (ValueId::NIL, values.whole(value)),
            (Function::Cas, Some(Argument::Two(old, new))) => (old, new),
            (Function::Cas, Some(Argument::One(other))) => {
                return Err(EventError::not_a(
                    "the [old new] of a cas",
                    &values.text(other),
                ));
            }
        };
        if !self.indexes.is_empty() || operations.last().is_some_and(|last| last.index >= index) {
            if self.indexes.is_empty() {
                self.indexes
                    .extend(operations.iter().map(|operation| operation.index));
            }
            if !self.indexes.insert(index) {
                return Err(EventError(format!(
                    "an earlier invocation has the index {index} too"
                )));
            }
        }
        self.open.insert(entry.process, id);
        operations.push(Operation {
            process: entry.process,
            function: entry.function,
            outcome: Outcome::Open,
            key: entry.key.unwrap_or(ValueId::NIL),
            value,
            expected,
            index,
            call: self.events + 1,
            ret: u32::MAX,
            completion_index: Packed::new(None),
            time: Packed::new(entry.time),
            completion_time: Packed::new(None),
            due: Packed::new(entry.due),
            revision: Packed::new(None),
            node: NO_LABEL,
            error: NO_LABEL,
        });
        Ok(id)
    }

    fn complete(&mut self, entry: &Entry, index: u64, outcome: Outcome) -> Result<u32, EventError> {
        let History {
            operations, values, ..
        } = &mut self.history;
        let process = entry.process;
        let Some(&id) = self.open.get(&process) else {
            let problem =
                format!("process {process} completes an operation that it did not invoke");
            return Err(EventError(problem));
        };
        let operation = &mut operations[id as usize];
        if operation.function != entry.function {
            return Err(EventError(format!(
                "process {process} completes a {}, but invoked a {} (event {})",
                entry.function.name(),
                operation.function.name(),
                operation.index
            )));
        }
        if entry.key.is_some_and(|key| key != operation.key) {
            return Err(EventError(format!(
                "process {process} completes on another key than it invoked (event {})",
                operation.index
            )));
        }
        if outcome == Outcome::Ok && entry.function == Function::Read {
            operation.value =
                values.whole(entry.value.ok_or_else(|| EventError::missing("value"))?);
        } else if outcome == Outcome::Ok
            && let Some(value) = entry.value
            && !repeats(operation, value, values)
        {
            let value = values.whole(value);
            return Err(EventError(format!(
                "process {process} completes a {} with {}, which is not what it invoked (event {})",
                entry.function.name(),
                excerpt(&values.text(value)),
                operation.index
            )));
        }
        self.open.remove(&process);
        operation.outcome = outcome;
        operation.ret = self.events + 1;
        operation.completion_index = Packed::new(Some(index));
        operation.completion_time = Packed::new(entry.time);
        operation.revision = Packed::new(entry.revision);
        Ok(id)
    }
}

/// Whether the value on the completion of a write or CAS is its invocation's, nil or `[key nil]`.
fn repeats(operation: &Operation, value: Argument, values: &Values) -> bool {
    let is_cas = operation.function == Function::Cas;
    match value {
        Argument::One(id) => id == ValueId::NIL || !is_cas && id == operation.value,
        Argument::Two(first, second) => {
            let invoked = if is_cas {
                Some((operation.expected, operation.value))
            } else {
                values.split(operation.value)
            };
            invoked
                .is_some_and(|pair| pair.0 == first && (pair.1 == second || second == ValueId::NIL))
        }
    }
}
