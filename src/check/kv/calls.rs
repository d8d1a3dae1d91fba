//! What is known of each operation before any key is looked at.

use serde::Deserialize;

use super::api::{Call, Reply, Request};
use crate::check::findings::Position;
use crate::check::stopped::Stopped;
use crate::history::{History, Operation, Outcome};

/// The operation as a call, or `None` if it is not one of this model's.
pub(super) fn call(history: &History, operation: &Operation) -> Result<Option<Call>, Stopped> {
    Call::parse(history.name(operation), history.input(operation))
        .transpose()
        .map_err(|error| Stopped::unreadable(history, operation, error))
}

pub(super) fn reply(history: &History, operation: &Operation) -> Result<Reply, Stopped> {
    Reply::deserialize(history.output(operation))
        .map_err(|error| Stopped::unreadable(history, operation, error))
}

/// One operation, in brief.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary {
    /// The store's revision, if it was answered with one.
    pub revision: Option<i64>,
    /// The revision that a range or a compaction named.
    pub target: i64,
    pub is_compaction: bool,
    /// Whether its reply says that it changed a key.
    pub wrote: bool,
    /// Whether it must see all that was answered before it began.
    pub is_linearizable: bool,
    /// The operation with the greatest revision of those answered before it began.
    pub after: Option<Position>,
    /// The greatest compaction acknowledged before it began.
    pub after_compaction: Option<Position>,
}

/// Every operation of a history, in brief.
pub(super) struct Calls<'a> {
    pub history: &'a History,
    pub summaries: Vec<Summary>,
    /// Those with a revision, in its order, each write before those that only saw it.
    pub by_revision: Vec<Position>,
    /// The puts, deletes and transactions that may write and were not acknowledged.
    pub unacknowledged: Vec<(Position, Request)>,
}

impl<'a> Calls<'a> {
    /// Passes over operations with one of the `other` names, and refuses any that is left.
    pub fn read(history: &'a History, other: &[&str]) -> Result<Self, Stopped> {
        let mut calls = Calls {
            history,
            summaries: Vec::with_capacity(history.operations().len()),
            by_revision: Vec::new(),
            unacknowledged: Vec::new(),
        };
        for (position, operation) in (0..).zip(history.operations()) {
            let summary = match call(history, operation)? {
                Some(call) => calls.summarise(position, call)?,
                None if other.contains(&history.name(operation)) => Summary::default(),
                None => {
                    let cause = "this model has no such operation";
                    return Err(Stopped::unreadable(history, operation, cause));
                }
            };
            calls.summaries.push(summary);
        }
        calls.link_in_real_time();
        let summaries = &calls.summaries;
        calls.by_revision.sort_by_cached_key(|&position| {
            let summary = &summaries[position as usize];
            (summary.revision, !summary.wrote)
        });
        Ok(calls)
    }

    pub fn operation(&self, position: Position) -> &'a Operation {
        &self.history.operations()[position as usize]
    }

    pub fn summary(&self, position: Position) -> &Summary {
        &self.summaries[position as usize]
    }

    pub fn revision(&self, position: Position) -> i64 {
        self.summary(position).revision.unwrap_or_default()
    }

    /// The revision that the store is known to have reached before this operation began.
    pub fn floor(&self, position: Position) -> i64 {
        let after = self.summary(position).after;
        after.map_or(0, |after| self.revision(after))
    }

    fn summarise(&mut self, position: Position, call: Call) -> Result<Summary, Stopped> {
        let (history, operation) = (self.history, self.operation(position));
        let mut summary = Summary {
            is_linearizable: true,
            ..Summary::default()
        };
        match &call {
            Call::Defragment => return Ok(Summary::default()),
            Call::Compact(compact) => {
                (summary.target, summary.is_compaction) = (compact.revision, true);
            }
            Call::Range(range) | Call::Contents(range) => {
                (summary.target, summary.is_linearizable) = (range.revision, !range.serializable);
            }
            Call::Txn(txn) => {
                let is_serializable = |request: &Request| matches!(request, Request::Range(range) if range.serializable);
                summary.is_linearizable =
                    txn.requests().next().is_none() || !txn.requests().all(is_serializable);
            }
            Call::Put(_) | Call::Delete(_) => {}
        }
        let write = call.into_request().filter(Request::may_write);
        if operation.outcome != Outcome::Ok {
            self.unacknowledged
                .extend(write.map(|request| (position, request)));
            return Ok(summary);
        }
        let revision = history.output(operation).get("revision");
        let revision = revision.and_then(|revision| revision.as_i64());
        summary.revision = Some(revision.filter(|&revision| revision > 0).ok_or_else(|| {
            Stopped::unreadable(history, operation, "its reply has no revision above 0")
        })?);
        summary.wrote = match write {
            None => false,
            Some(Request::Put(_)) => true,
            Some(request) => wrote(&request, &reply(history, operation)?),
        };
        self.by_revision.push(position);
        Ok(summary)
    }

    fn link_in_real_time(&mut self) {
        let mut answered = self.by_revision.clone();
        answered.sort_by_cached_key(|&position| self.operation(position).ret);
        let mut answered = answered.into_iter().peekable();
        let (mut newest, mut compaction) = (None, None);
        for (position, operation) in self.history.operations().iter().enumerate() {
            while let Some(done) =
                answered.next_if(|&done| self.operation(done).ret < operation.call)
            {
                if newest.is_none_or(|newest| self.revision(newest) < self.revision(done)) {
                    newest = Some(done);
                }
                let summary = self.summary(done);
                if summary.is_compaction
                    && compaction.is_none_or(|last| self.summary(last).target < summary.target)
                {
                    compaction = Some(done);
                }
            }
            let summary = &mut self.summaries[position];
            (summary.after, summary.after_compaction) = (newest, compaction);
        }
    }
}

fn wrote(request: &Request, reply: &Reply) -> bool {
    match request {
        Request::Range(_) => false,
        Request::Put(_) => true,
        Request::Delete(_) => reply.count > 0,
        Request::Txn(txn) => (txn.branch(reply.succeeded).iter())
            .zip(&reply.replies)
            .any(|(request, reply)| wrote(request, reply)),
    }
}
