//! Pairs invocations with completions, and refuses those that do not fit.

use foldhash::{HashMap, HashSet};

use super::draft::Draft;
use super::entry::Entry;
use super::error::EventError;
use super::event::{EventType, Function};
use super::keyed::Shapes;
use super::names::intern;
use super::operation::{History, NONE, Operation, Outcome, Packed};
use super::text::excerpt;
use super::values::Argument;
use super::word::ValueId;

/// An entry, and what the builder made of it.
pub(super) struct Placed<'a> {
    pub entry: &'a Entry<'a>,
    pub index: u64,
    pub process: u64,
    pub function: Function,
    pub name: &'a str,
}

/// A history whose operations may still be open.
#[derive(Debug, Default)]
pub(super) struct Pairing {
    pub history: History,
    pub shapes: Shapes,
    /// How many events came before the present one.
    pub events: u32,
    /// The present event's value.
    pub value: Draft,
    /// The position of each process's latest operation.
    latest_operation: HashMap<u64, u32>,
    /// The indexes of the invocations. Empty for as long as they only rise.
    indexes: HashSet<u64>,
    /// Which of [`Function::ALL`] the history's names include.
    named: [bool; 3],
}

impl Pairing {
    /// The operation that a process has invoked and not completed.
    pub fn open_operation(&self, process: u64) -> Option<&Operation> {
        self.open_position(process)
            .map(|position| &self.history.operations[position])
    }

    #[inline(always)]
    pub fn open_position(&self, process: u64) -> Option<usize> {
        let position = *self.latest_operation.get(&process)? as usize;
        (self.history.operations[position].outcome == Outcome::Open).then_some(position)
    }

    /// The value of a write or CAS.
    #[inline]
    fn argument(&mut self, event: &Placed) -> Argument {
        let values = &mut self.history.values;
        let argument = values.argument(self.value.words());
        match event.function {
            Function::Cas => self.shapes.nest_cas(values, event.entry, argument),
            _ => argument,
        }
    }

    pub fn invoke(&mut self, event: &Placed) -> Result<u32, EventError> {
        let Placed {
            entry,
            index,
            process,
            function,
            ..
        } = *event;
        if let Some(open) = self.open_operation(process) {
            return Err(EventError(format!(
                "process {process} invokes an operation while its last one (event {}) is still open",
                open.index
            )));
        }
        let (expected, value) = match function {
            Function::Read | Function::Other => (ValueId::NIL, ValueId::NIL),
            _ if !entry.has_value => return Err(EventError::missing("value")),
            Function::Write => (ValueId::NIL, self.history.values.intern(self.value.words())),
            Function::Cas => match self.argument(event) {
                Argument::Two(old, new) => (old, new),
                Argument::One(other) => {
                    return Err(EventError::not_a(
                        "the [old new] of a cas",
                        &self.history.text(other),
                    ));
                }
            },
        };
        let history = &mut self.history;
        let operations = &mut history.operations;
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
        history.by_index.take();
        let position = operations.len();
        match self.latest_operation.get_mut(&process) {
            Some(latest) => *latest = position as u32,
            None => drop(self.latest_operation.insert(process, position as u32)),
        }
        operations.push(Operation {
            process,
            function,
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
            node: NONE,
            details: NONE,
            error_kind: None,
            echoed: false,
        });
        if function == Function::Other {
            history.details_mut(position).name = intern(&mut history.names, event.name);
        } else if !std::mem::replace(&mut self.named[function as usize], true) {
            intern(&mut history.names, event.name);
        }
        if matches!(function, Function::Read | Function::Other) && !self.value.is_nil() {
            history.details_mut(position).input = history.values.keep(self.value.words());
        }
        Ok(position as u32)
    }

    #[inline(always)]
    pub fn complete(&mut self, event: &Placed, outcome: Outcome) -> Result<u32, EventError> {
        let Placed {
            entry,
            index,
            process,
            function,
            ..
        } = *event;
        let Some(position) = self.open_position(process) else {
            return Err(EventError(format!(
                "process {process} completes an operation that it did not invoke"
            )));
        };
        let history = &self.history;
        let operation = &history.operations[position];
        if operation.function != function
            || function == Function::Other && history.name(operation) != event.name
        {
            entry.f.as_ref().ok_or_else(|| EventError::missing("f"))?;
            return Err(EventError(format!(
                "process {process} completes a {}, but invoked a {} (event {})",
                excerpt(event.name),
                excerpt(history.name(operation)),
                operation.index
            )));
        }
        if entry.key.is_some_and(|key| key != operation.key) {
            return Err(EventError(format!(
                "process {process} completes on another key than it invoked (event {})",
                operation.index
            )));
        }
        if function == Function::Read && outcome == Outcome::Ok {
            if !entry.has_value {
                return Err(EventError::missing("value"));
            }
            self.history.operations[position].value =
                self.history.values.intern(self.value.words());
        } else if !self.value.is_nil() {
            self.keep_output(event, position)?;
        }

        let operation = &mut self.history.operations[position];
        operation.outcome = outcome;
        operation.ret = self.events + 1;
        operation.completion_index = Packed::new(Some(index));
        operation.completion_time = Packed::new(entry.time);
        operation.revision = Packed::new(entry.revision);
        Ok(position as u32)
    }

    /// Keeps a completion's value, unless it only repeats the invocation's.
    fn keep_output(&mut self, event: &Placed, position: usize) -> Result<(), EventError> {
        let echoed = match event.function {
            Function::Write | Function::Cas => self.compare_with_invocation(event, position)?,
            Function::Read | Function::Other => {
                let input = self
                    .history
                    .details(&self.history.operations[position])
                    .input;
                input != NONE && self.history.values.words_at(input) == self.value.words()
            }
        };
        let history = &mut self.history;
        history.operations[position].echoed = echoed;
        if !echoed {
            history.details_mut(position).output = history.values.keep(self.value.words());
        }
        Ok(())
    }

    /// Whether the completion of a write or CAS repeats its invocation's value.
    fn compare_with_invocation(
        &mut self,
        event: &Placed,
        position: usize,
    ) -> Result<bool, EventError> {
        let completed = self.argument(event);
        let history = &mut self.history;
        let (operation, values) = (&history.operations[position], &mut history.values);
        let invoked = match (event.function, values.list(operation.value)) {
            (Function::Cas, _) => Argument::Two(operation.expected, operation.value),
            (_, Some([first, second])) => Argument::Two(first, second),
            (_, None) => Argument::One(operation.value),
        };
        if invoked == completed
            || event.entry.kind != EventType::Ok
            || self.shapes.allows_success(values, invoked, completed)
        {
            return Ok(invoked == completed);
        }
        let (index, completed) = (operation.index, values.whole(completed));
        Err(EventError(format!(
            "process {} completes a {} with {}, which is not what it invoked (event {index})",
            event.process,
            event.name,
            self.history.show(completed),
        )))
    }
}
