//! Operations as the history sees them: invoked, sent once, and ended as ok, fail or info.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::recorder::{Recorder, event};
use super::tally::Tally;
use crate::history::{Event, EventType, Process};
use crate::lab::NodeId;
use crate::system::{Call, Client};
use crate::workload::{Cause, Failure, Generator, Key, Operation, Outcome, Workload};

/// What all the sessions of a run share.
pub(super) struct Sessions {
    pub(super) workload: Rc<dyn Workload>,
    recorder: Rc<Recorder>,
    connect: Box<dyn Fn() -> Box<dyn Client>>,
    next_process: Cell<u64>,
    pub(super) tally: Tally,
    tried_a_change: Cell<bool>,
    asked: RefCell<BTreeSet<NodeId>>,
}

/// A client, and the process number that it goes by until its next info.
pub(super) struct Session {
    pub(super) generator: Box<dyn Generator>,
    client: Box<dyn Client>,
    process: u64,
}

/// When and where to send an operation.
#[derive(Clone, Copy)]
pub(super) struct Dispatch {
    pub(super) node: NodeId,
    pub(super) deadline: Instant,
    /// Under a fixed pace, when it should have begun.
    pub(super) due: Option<Instant>,
}

impl Sessions {
    pub(super) fn new(
        recorder: Rc<Recorder>,
        workload: Rc<dyn Workload>,
        connect: Box<dyn Fn() -> Box<dyn Client>>,
    ) -> Sessions {
        Sessions {
            workload,
            recorder,
            connect,
            next_process: Cell::new(0),
            tally: Tally::default(),
            tried_a_change: Cell::new(false),
            asked: RefCell::default(),
        }
    }

    /// A new session of the client with this number.
    pub(super) fn open(&self, client: usize) -> Session {
        Session {
            generator: self.workload.clone().generator(client),
            client: (self.connect)(),
            process: self.new_process(),
        }
    }

    /// Gets the session's client ready for a first operation on this node.
    pub(super) async fn warm_up(&self, session: &mut Session, node: NodeId, deadline: Instant) {
        let operation = &self.workload.probe(node, 0).read;
        let mut read = Call {
            node,
            operation,
            deadline,
        };
        session.client.warm_up(&mut read).await;
    }

    pub(super) fn tried_a_change(&self) -> bool {
        self.tried_a_change.get()
    }

    /// The nodes that have been sent an operation.
    pub(super) fn asked(&self) -> BTreeSet<NodeId> {
        self.asked.borrow().clone()
    }

    /// Carries out an operation and records it. Cancelling `give_up` ends it as its deadline would.
    pub(super) async fn perform(
        &self,
        session: &mut Session,
        operation: &Operation,
        Dispatch {
            node,
            deadline,
            due,
        }: Dispatch,
        give_up: &CancellationToken,
    ) -> Outcome {
        let process = Process::Client(session.process);
        let event = |kind, node: NodeId, value| Event {
            key: match operation.key {
                Key::Numbered(number) => Some(number.into()),
                Key::Only | Key::Probe(_) => None,
            },
            node: Some(node.to_string()),
            ..event(process, kind, operation.f.into(), value)
        };
        let due = due.map(|due| self.recorder.time_of(due));
        self.recorder.record(
            Event {
                due,
                ..event(EventType::Invoke, node, operation.value.clone())
            },
            None,
        );
        self.asked.borrow_mut().insert(node);
        self.tried_a_change
            .update(|tried| tried || operation.access.changes);

        let mut call = Call {
            node,
            operation,
            deadline,
        };
        let outcome = give_up
            .run_until_cancelled(session.client.execute(&mut call))
            .await;
        let outcome = outcome.unwrap_or_else(|| {
            Err(Failure::Unknown(Cause::timeout(
                "no reply by the end of the run",
            )))
        });
        let outcome = session.generator.complete(operation, outcome);

        let (success, failure) = (outcome.as_ref().ok(), outcome.as_ref().err());
        let kind = failure.map_or(EventType::Ok, |failure| failure.event_type(operation));
        let value = success
            .and_then(|success| success.value.as_ref())
            .unwrap_or(&operation.value);
        let cause = failure.and_then(Failure::cause);
        let completion = Event {
            revision: success.and_then(|success| success.revision),
            error: cause.map(|cause| cause.text.clone()),
            ..event(kind, call.node, value.clone())
        };
        self.recorder
            .record(completion, cause.and_then(|cause| cause.kind));

        if !session.generator.is_incidental(operation) {
            self.tally.note(operation.f, failure);
        }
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
