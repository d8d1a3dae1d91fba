//! Operations as the history sees them: invoked, sent once, and ended as ok, fail or info.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::recorder::{Recorder, event};
use crate::history::{Event, EventType, Function, Process};
use crate::lab::NodeId;
use crate::system::{Client, Failure, Success};
use crate::workload::{Expectations, Operation};
use std::rc::Rc;

/// What all the sessions of a run share.
pub(super) struct Clients {
    pub(super) recorder: Rc<Recorder>,
    pub(super) expectations: RefCell<Expectations>,
    connect: Box<dyn Fn() -> Client>,
    keys: Vec<String>,
    min_index: bool,
    next_process: Cell<u64>,
    /// For each function that was tried: its first failure, until one succeeds.
    fruitless: RefCell<BTreeMap<Function, Option<Failure>>>,
}

/// A client, and the process number that it goes by until its next info.
pub(super) struct Session {
    client: Client,
    process: u64,
    /// The newest revision seen of each key, under `--min-index`.
    newest: HashMap<usize, u64>,
}

/// One operation to carry out.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub(super) node: NodeId,
    pub(super) key: usize,
    pub(super) operation: Operation,
    pub(super) deadline: Instant,
    pub(super) due: Option<Instant>,
}

impl Clients {
    pub(super) fn new(
        recorder: Rc<Recorder>,
        connect: Box<dyn Fn() -> Client>,
        keys: usize,
        min_index: bool,
    ) -> Clients {
        Clients {
            recorder,
            expectations: RefCell::default(),
            connect,
            keys: (0..keys).map(|key| format!("netsplit/{key}")).collect(),
            min_index,
            next_process: Cell::new(0),
            fruitless: RefCell::default(),
        }
    }

    pub(super) fn keys(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn session(&self) -> Session {
        Session {
            client: (self.connect)(),
            process: self.new_process(),
            newest: HashMap::new(),
        }
    }

    /// The functions that were tried and never succeeded, each with its first failure.
    pub(super) fn fruitless(&self) -> Vec<(Function, Failure)> {
        let tried = self.fruitless.borrow();
        tried
            .iter()
            .filter_map(|(function, failure)| Some((*function, failure.clone()?)))
            .collect()
    }

    pub(super) fn tried_a_change(&self) -> bool {
        self.fruitless
            .borrow()
            .keys()
            .any(|function| *function != Function::Read)
    }

    /// Carries out an order and records it. Cancelling `give_up` ends it as its deadline would.
    pub(super) async fn perform(
        &self,
        session: &mut Session,
        order: Order,
        give_up: &CancellationToken,
    ) -> Result<Success, Failure> {
        let Order {
            mut node,
            key,
            operation,
            deadline,
            due,
        } = order;
        let (function, process) = (operation.function(), Process::Client(session.process));
        let event = |kind, node: NodeId, value| Event {
            key: (self.keys.len() > 1).then(|| key.into()),
            node: Some(node.to_string()),
            ..event(process, kind, function.name().into(), value)
        };
        let due = due.map(|due| self.recorder.time_of(due));
        self.recorder.record(Event {
            due,
            ..event(EventType::Invoke, node, operation.value())
        });
        self.expectations.borrow_mut().begin(key, operation);

        let execute = session
            .client
            .execute(&mut node, &self.keys[key], operation, deadline);
        let mut outcome = give_up
            .run_until_cancelled(execute)
            .await
            .unwrap_or_else(|| Err(Failure::Unknown("no reply by the end of the run".into())));
        if self.min_index {
            outcome = outcome.and_then(|success| session.refuse_older(key, function, success));
        }

        let (kind, error) = match &outcome {
            Ok(_) => (EventType::Ok, None),
            Err(Failure::Mismatch) => (EventType::Fail, None),
            Err(failure) => (failure.kind(function), Some(failure.to_string())),
        };
        let success = outcome.as_ref().ok();
        let value = success
            .filter(|_| function == Function::Read)
            .map_or_else(|| operation.value(), |read| read.value.clone());
        self.recorder.record(Event {
            revision: success.and_then(|success| success.revision),
            error,
            ..event(kind, node, value)
        });
        self.expectations
            .borrow_mut()
            .end(key, operation, outcome.is_ok());
        let mut fruitless = self.fruitless.borrow_mut();
        let first_failure = fruitless
            .entry(function)
            .or_insert_with(|| outcome.clone().err());
        first_failure.take_if(|_| outcome.is_ok());
        if kind == EventType::Info {
            // That operation stays open for ever, and a process has only one at a time.
            session.process = self.new_process();
        }
        outcome
    }

    fn new_process(&self) -> u64 {
        self.next_process.replace(self.next_process.get() + 1)
    }
}

impl Session {
    /// Only a read can be refused: a change that was acknowledged has happened.
    fn refuse_older(
        &mut self,
        key: usize,
        function: Function,
        success: Success,
    ) -> Result<Success, Failure> {
        let newest = self.newest.entry(key).or_default();
        match success.revision {
            None if function == Function::Read => Err(Failure::Refused(
                "--min-index needs a revision, and the reply has none".into(),
            )),
            Some(revision) if function == Function::Read && revision < *newest => {
                Err(Failure::Refused("older than the newest index seen".into()))
            }
            revision => {
                *newest = revision.unwrap_or(0).max(*newest);
                Ok(success)
            }
        }
    }
}
