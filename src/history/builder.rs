//! Numbers, names and labels events as they become a history. Every format ends up here.

use std::borrow::Cow;

use serde_json::Value;

use super::draft::Draft;
use super::entry::Entry;
use super::error::EventError;
use super::event::{ErrorKind, Event, EventType, Function, Process};
use super::names::{function_named, intern, plain_name};
use super::operation::{History, Note, Outcome};
use super::pairing::{Pairing, Placed};
use super::values::Values;
use super::word::ValueId;

/// Keeps positions within 32 bits.
const MAX_EVENTS: u32 = 1 << 28;
/// Elle's histories often leave out the `f` of a transaction.
const TRANSACTION: &str = "txn";

/// Makes a [`History`] of events given in real-time order.
#[derive(Debug, Default)]
pub struct Builder {
    pub(super) pairing: Pairing,
    /// Why the first `time` that could not be read was ignored.
    pub(super) odd_time: Option<EventError>,
    key: Draft,
    /// The transactions name no process, so each is given its own.
    without_processes: bool,
    /// The latest time of an invocation, and of a completion.
    latest_time: [u64; 2],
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
        &self.pairing.history
    }

    /// The finished history.
    pub fn finish(self) -> History {
        self.pairing.history
    }

    /// Adds an event, and says which operation it opened or closed.
    pub(crate) fn record(&mut self, event: &Event) -> Result<Option<u32>, EventError> {
        let Process::Client(process) = event.process else {
            self.note(Some(event.index), event.time, &event.f, event.value.clone())?;
            return Ok(None);
        };
        let key = (event.key.as_ref())
            .map(|key| self.draft_key(|draft, values| draft.push_json(values, key, 0)))
            .transpose()?;
        self.draft_value(|draft, values| draft.push_json(values, &event.value, 0))?;
        let entry = Entry {
            index: Some(event.index),
            time: event.time,
            process: Some(process),
            kind: event.kind,
            f: Some(Cow::Borrowed(&event.f)),
            has_value: true,
            key,
            node: event.node.as_deref().map(Cow::Borrowed),
            revision: event.revision,
            error: event.error.as_deref().map(Cow::Borrowed),
            error_kind: None,
            due: event.due,
        };
        self.add(&entry).map(Some)
    }

    /// Lets `parse` write the value of the next entry.
    #[inline]
    pub(super) fn draft_value<E>(
        &mut self,
        parse: impl FnOnce(&mut Draft, &mut Values) -> Result<(), E>,
    ) -> Result<(), E> {
        self.pairing.value.clear();
        parse(&mut self.pairing.value, &mut self.pairing.history.values)
    }

    /// Lets `parse` write a key, and interns it.
    #[inline]
    pub(super) fn draft_key<E>(
        &mut self,
        parse: impl FnOnce(&mut Draft, &mut Values) -> Result<(), E>,
    ) -> Result<ValueId, E> {
        self.key.clear();
        parse(&mut self.key, &mut self.pairing.history.values)?;
        Ok(self.pairing.history.values.intern(self.key.words()))
    }

    pub(super) fn note(
        &mut self,
        index: Option<u64>,
        time: Option<u64>,
        f: &str,
        value: Value,
    ) -> Result<(), EventError> {
        let index = self.index(index)?;
        self.pairing.events += 1;
        let f = f.strip_prefix(':').unwrap_or(f).to_owned();
        self.pairing.history.notes.push(Note {
            index,
            time,
            f,
            value,
            position: self.pairing.events,
        });
        Ok(())
    }

    pub(super) fn add(&mut self, entry: &Entry) -> Result<u32, EventError> {
        let index = self.index(entry.index)?;
        let is_invocation = entry.kind == EventType::Invoke;
        if !entry.has_value {
            self.pairing.value.clear();
            self.pairing.value.push(ValueId::NIL);
        }
        let f = match &entry.f {
            Some(f) => f,
            None if !is_invocation || self.pairing.value.is_list_of_lists() => TRANSACTION,
            None => return Err(EventError::missing("f")),
        };
        let (function, name) = match function_named(f) {
            Some(function) => (function, function.name().into()),
            None => (Function::Other, plain_name(f)),
        };
        if name.is_empty() {
            return Err(EventError::missing("f"));
        }
        let process = match entry.process {
            Some(process) if !self.without_processes => process,
            _ => self.own_process(entry, &name)?,
        };
        if !self.pairing.history.operations.is_empty() {
            self.pairing.shapes.compare_key_field(entry)?;
        }
        let event = Placed {
            entry,
            index,
            process,
            function,
            name: &name,
        };
        let id = match entry.kind {
            EventType::Invoke => self.pairing.invoke(&event),
            EventType::Ok => self.pairing.complete(&event, Outcome::Ok),
            EventType::Fail => self.pairing.complete(&event, Outcome::Fail),
            EventType::Info => self.pairing.complete(&event, Outcome::Info),
        }?;
        self.pairing.events += 1;
        self.pairing.shapes.key_field |= entry.key.is_some();
        match entry.time {
            Some(time) => {
                let own = usize::from(!is_invocation);
                self.pairing.history.times_disagree |= time < self.latest_time[1 - own];
                self.latest_time[own] = self.latest_time[own].max(time);
            }
            None => self.pairing.history.lacks_times = true,
        }
        self.label(id as usize, entry);
        Ok(id)
    }

    fn label(&mut self, position: usize, entry: &Entry) {
        let history = &mut self.pairing.history;
        if let Some(node) = &entry.node {
            history.operations[position].node = intern(&mut history.nodes, node);
        }
        if let Some(error) = entry.error.as_deref() {
            let known = history.errors.get_index_of(error);
            let id = known.unwrap_or_else(|| {
                history
                    .errors
                    .insert_full(error.into(), ErrorKind::of(error))
                    .0
            });
            history.details_mut(position).error = id as u32;
            history.operations[position].error_kind = Some(history.errors[id]);
        }
        if entry.error_kind.is_some() {
            history.operations[position].error_kind = entry.error_kind;
        }
    }

    #[inline(always)]
    fn index(&self, given: Option<u64>) -> Result<u64, EventError> {
        if self.pairing.events == MAX_EVENTS {
            return Err(EventError(format!(
                "the history has more than {MAX_EVENTS} events"
            )));
        }
        if !self.pairing.history.values.has_room() {
            return Err(EventError::too_much_data());
        }
        Ok(given.unwrap_or(self.pairing.events.into()))
    }

    /// A process for a transaction that names none. Nothing then pairs a completion with its
    /// invocation but that no other is open.
    #[cold]
    fn own_process(&mut self, entry: &Entry, name: &str) -> Result<u64, EventError> {
        let count = self.pairing.history.operations.len() as u64;
        if entry.process.is_some() {
            return Err(EventError(
                "the event has a `process`, but earlier ones have none".to_owned(),
            ));
        }
        let is_invocation = entry.kind == EventType::Invoke;
        if name != TRANSACTION
            || count > 0 && !self.without_processes
            || is_invocation != self.pairing.open_position(count.wrapping_sub(1)).is_none()
        {
            return Err(EventError::missing("process"));
        }
        self.without_processes = true;
        Ok(count - u64::from(!is_invocation))
    }
}
