//! A history, with each invocation paired with its completion.

use std::borrow::Cow;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::Value;

use super::values::{ValueId, Values};
use super::{FaultState, Function, edn, json, text};

/// How an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It took effect once, between invocation and completion.
    Ok,
    /// It never took effect.
    Fail,
    /// It may take effect once, at any time after its invocation, or never.
    Info,
    /// The history ends first, which means the same as [`Outcome::Info`].
    Open,
}

/// An `Option<u64>` in eight bytes; a history holds millions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packed(u64);

impl Packed {
    pub fn new(number: Option<u64>) -> Self {
        Packed(number.unwrap_or(u64::MAX))
    }

    fn get(self) -> Option<u64> {
        (self.0 != u64::MAX).then_some(self.0)
    }
}

/// Stands for a missing node or error.
pub(super) const NO_LABEL: u32 = u32::MAX;

/// An invocation and its completion. [`History`] resolves its values, node and error.
#[derive(Clone, Debug)]
pub struct Operation {
    /// The session that ran it.
    pub process: u64,
    /// What it did.
    pub function: Function,
    /// How it ended.
    pub outcome: Outcome,
    /// Its register: [`ValueId::NIL`] in a history without keys.
    pub key: ValueId,
    /// What a write or CAS stores, or what a successful read returned. Otherwise nil.
    pub value: ValueId,
    /// What a CAS expects to find. Otherwise nil.
    pub expected: ValueId,
    /// The index of the invocation in the user's file.
    pub index: u64,
    /// Positions in real-time order, which a file's own indexes need not follow.
    pub(crate) call: u32,
    pub(crate) ret: u32,
    pub(super) completion_index: Packed,
    pub(super) time: Packed,
    pub(super) completion_time: Packed,
    pub(super) due: Packed,
    pub(super) revision: Packed,
    pub(super) node: u32,
    pub(super) error: u32,
}

impl Operation {
    /// The index of the completion in the user's file.
    pub fn completion_index(&self) -> Option<u64> {
        self.completion_index.get()
    }

    /// When it was invoked, in nanoseconds.
    pub fn time(&self) -> Option<u64> {
        self.time.get()
    }

    /// When it completed, in nanoseconds.
    pub fn completion_time(&self) -> Option<u64> {
        self.completion_time.get()
    }

    /// When it should have been invoked under a fixed rate, in nanoseconds.
    pub fn due(&self) -> Option<u64> {
        self.due.get()
    }

    /// The key's own modification index, as the reply gave it.
    pub fn revision(&self) -> Option<u64> {
        self.revision.get()
    }
}

/// An event of the nemesis.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    /// Its index in the user's file.
    pub index: u64,
    /// When it happened, in nanoseconds.
    pub time: Option<u64>,
    /// What the nemesis did.
    pub f: String,
    /// Whatever the nemesis recorded.
    pub value: Value,
    pub(crate) position: u32,
}

impl Note {
    /// The faults in force after this event, if netsplit recorded it.
    pub fn fault_state(&self) -> Option<FaultState> {
        self.value.get("step")?;
        FaultState::deserialize(&self.value).ok()
    }
}

/// The operations on a set of registers, and the faults injected meanwhile.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub(super) operations: Vec<Operation>,
    pub(super) notes: Vec<Note>,
    pub(super) warnings: Vec<String>,
    pub(super) values: Values,
    pub(super) labels: IndexSet<Box<str>, RandomState>,
}

impl History {
    /// Every client operation, in order of invocation.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// The operation whose invocation has this index, as a witness names it.
    pub fn operation(&self, index: u64) -> Option<&Operation> {
        match self.operations.binary_search_by_key(&index, |op| op.index) {
            Ok(position) => Some(&self.operations[position]),
            Err(_) => self.operations.iter().find(|op| op.index == index),
        }
    }

    /// The events of the nemesis, in order.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// What was wrong with the file without stopping it from being read.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// A value or key as JSON. EDN keywords become strings.
    pub fn value(&self, id: ValueId) -> Value {
        edn::text_to_json(&self.values.text(id))
    }

    /// A value or key in full, spelled as EDN: `nil`, `3`, `"a"`, `[1 2]`.
    pub fn text(&self, id: ValueId) -> Cow<'_, str> {
        self.values.text(id)
    }

    /// A value or key for use in a sentence: printable, and cut short if long.
    pub fn show(&self, id: ValueId) -> String {
        text::excerpt(&self.values.text(id))
    }

    /// The operation's key, unless the history has none.
    pub fn key(&self, operation: &Operation) -> Option<Value> {
        (operation.key != ValueId::NIL).then(|| self.value(operation.key))
    }

    /// The node that answered, or else the one that was asked.
    pub fn node(&self, operation: &Operation) -> Option<&str> {
        self.label(operation.node)
    }

    /// Why the operation did not succeed.
    pub fn error(&self, operation: &Operation) -> Option<&str> {
        self.label(operation.error)
    }

    /// The id of `value`, or `None` if no operation can mention it.
    pub(crate) fn find(&self, value: &Value) -> Option<ValueId> {
        let mut scratch = Values::default();
        let argument = json::value_argument(&mut scratch, value).ok()?;
        let id = scratch.whole(argument);
        self.values.find(&scratch, id)
    }

    fn label(&self, id: u32) -> Option<&str> {
        self.labels.get_index(id as usize).map(|label| &**label)
    }
}
