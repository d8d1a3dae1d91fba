//! Sorts what the streams delivered by watch, and holds each event against the store.

use std::collections::BTreeSet;

use foldhash::HashMap;
use indexmap::IndexSet;
use serde::Deserialize;

use super::api::{Call, Event, Opened, Polled, Response, Until, Watch};
use super::rules::{ACCURATE, PREVIOUS_VALUES};
use crate::check::findings::{Finding, Findings, Position};
use crate::check::kv::{Judged, Span, Store, quoted, span};
use crate::check::limits::Limits;
use crate::check::stopped::Stopped;
use crate::history::{History, Outcome};

/// One watch, and all that it was told.
pub(super) struct Watcher {
    pub asked: Watch,
    pub number: usize,
    pub opened_by: Position,
    /// The revision in the message that confirmed it.
    pub created: Option<i64>,
    /// Each with the poll that brought it.
    pub received: Vec<(Received, Position)>,
    /// How many progress requests its stream had carried before it.
    earlier_requests: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Received {
    Event {
        revision: i64,
        /// Its place in [`Watchers::keys`].
        key: u32,
        is_delete: bool,
        begins_message: bool,
    },
    Progress(i64),
    Compacted(i64),
}

/// Every watch of a history.
#[derive(Default)]
pub(super) struct Watchers {
    pub all: Vec<Watcher>,
    pub keys: IndexSet<String, foldhash::fast::RandomState>,
    /// How often a report to a whole stream was filed under one of its watches.
    shared_reports: usize,
    /// The first poll that ended without what it was waiting for, in words.
    pub unmet_wait: Option<String>,
}

#[derive(Default)]
struct Stream {
    /// The place of each of its watches in [`Watchers::all`].
    watches: Vec<usize>,
    /// The numbers of those that are neither cancelled nor being cancelled.
    live: BTreeSet<usize>,
    progress_requests: usize,
    progress_reports: usize,
    /// Whether the client may have lost some of it, so that what follows proves nothing.
    is_in_doubt: bool,
}

impl Watcher {
    /// Whether it asked for this change, at whatever revision.
    pub fn wants(&self, key: &str, is_delete: bool) -> bool {
        self.wants_kind(is_delete) && self.span().contains(key)
    }

    pub fn wants_kind(&self, is_delete: bool) -> bool {
        !(if is_delete {
            self.asked.no_deletes
        } else {
            self.asked.no_puts
        })
    }

    /// That of the last event that it received.
    fn last_revision(&self) -> Option<i64> {
        self.received.iter().rev().find_map(|(it, _)| match it {
            Received::Event { revision, .. } => Some(*revision),
            _ => None,
        })
    }

    pub fn span(&self) -> Span<'_> {
        Span::new(&self.asked.key, &self.asked.end)
    }

    /// As the subject of a sentence.
    pub fn name(&self) -> String {
        let from = match self.asked.from {
            0 => "now".to_owned(),
            from => format!("revision {from}"),
        };
        format!(
            "Watch {}, on {} from {from},",
            self.number,
            span(self.span())
        )
    }
}

/// `the put of "a" at revision 7`
pub(super) fn change(key: &str, is_delete: bool, revision: i64) -> String {
    let what = if is_delete { "delete" } else { "put" };
    format!("the {what} of {} at revision {revision}", quoted(key))
}

pub(super) fn read(
    history: &History,
    mut store: Option<&mut Store<'_>>,
    limits: Limits,
    findings: &mut Findings,
) -> Result<Watchers, Stopped> {
    let mut watchers = Watchers::default();
    let mut streams = HashMap::<(Option<&str>, String), Stream>::default();
    for (position, operation) in (0..).zip(history.operations()) {
        let Some(call) = Call::parse(history.name(operation), history.input(operation)) else {
            continue;
        };
        let unreadable = |cause: String| Stopped::unreadable(history, operation, cause);
        let call = call.map_err(|error| unreadable(error.to_string()))?;
        let id = (history.node(operation), call.stream().to_owned());
        let stream = streams.entry(id).or_default();
        let mut awaited = match &call {
            Call::Poll(poll) => poll.until,
            _ => None,
        };
        match (call, operation.outcome) {
            (Call::Watch(open), Outcome::Ok) => {
                let opened = Opened::deserialize(history.output(operation));
                let first = opened.map_err(|error| unreadable(error.to_string()))?.first;
                if first == 0 {
                    *stream = Stream::default();
                }
                stream.is_in_doubt |= first != stream.watches.len();
                for asked in open.watches {
                    stream.live.insert(stream.watches.len());
                    watchers.all.push(Watcher {
                        asked,
                        number: stream.watches.len(),
                        opened_by: position,
                        created: None,
                        received: Vec::new(),
                        earlier_requests: stream.progress_requests,
                    });
                    stream.watches.push(watchers.all.len() - 1);
                }
            }
            (_, Outcome::Fail | Outcome::Info | Outcome::Open) | (Call::Close(_), _) => {
                stream.is_in_doubt = true;
            }
            _ if stream.is_in_doubt => {}
            (Call::Progress(_), _) => stream.progress_requests += 1,
            (Call::Cancel(cancel), _) => {
                stream.live.remove(&cancel.watch);
            }
            (Call::Poll(_), _) => {
                let polled = Polled::deserialize(history.output(operation));
                let polled = polled.map_err(|error| unreadable(error.to_string()))?;
                for response in &polled.responses {
                    limits.check_time()?;
                    limits.check_memory(
                        watchers.shared_reports * size_of::<(Received, Position)>(),
                    )?;
                    let Some(watcher) = watchers.receive(stream, response, position) else {
                        continue;
                    };
                    let watcher = watcher.map_err(&unreadable)?;
                    for event in &response.events {
                        verify(watcher, event, store.as_deref_mut(), position, findings);
                    }
                }
                awaited.take_if(|until| watchers.have_reached(*until, stream, &polled));
            }
        }
        if let Some(until) = awaited {
            let what = match until {
                Until::Created => "its watches were confirmed".to_owned(),
                Until::Progress => "it was told of progress".to_owned(),
                Until::Revision(revision) => format!("its watches reached revision {revision}"),
            };
            let why = format!(
                "the poll at event {} gave up before {what}",
                operation.index
            );
            watchers.unmet_wait.get_or_insert(why);
        }
    }
    Ok(watchers)
}

impl Watchers {
    /// Whether a poll, whose responses have been filed, got what it was waiting for.
    fn have_reached(&self, until: Until, stream: &Stream, polled: &Polled) -> bool {
        let watcher = |&index: &usize| &self.all[index];
        let are_confirmed = || {
            let mut watchers = stream.watches.iter().map(watcher);
            !stream.watches.is_empty() && watchers.all(|it| it.created.is_some())
        };
        match until {
            Until::Created => are_confirmed(),
            Until::Progress => polled.responses.iter().any(Response::is_progress),
            Until::Revision(wanted) => {
                let mut live = (stream.live.iter()).map(|&number| watcher(&stream.watches[number]));
                are_confirmed() && live.all(|it| it.last_revision().unwrap_or(0) >= wanted)
            }
        }
    }

    /// Files a response, and returns its watch if it names one.
    fn receive(
        &mut self,
        stream: &mut Stream,
        response: &Response,
        poll: Position,
    ) -> Option<Result<&Watcher, String>> {
        let progress = (Received::Progress(response.revision), poll);
        let Some(number) = response.watch else {
            stream.progress_reports += 1;
            for &number in &stream.live {
                let watcher = &mut self.all[stream.watches[number]];
                // A report can be overtaken by the confirmation of a later watch, and a request
                // may go unanswered. Either test shows that the server knew of this watch.
                if watcher.created.is_some_and(|created| {
                    created < response.revision
                        || watcher.earlier_requests < stream.progress_reports
                }) {
                    watcher.received.push(progress);
                    self.shared_reports += 1;
                }
            }
            return None;
        };
        let Some(&index) = stream.watches.get(number) else {
            return Some(Err(format!("its stream has no watch {number}")));
        };
        let watcher = &mut self.all[index];
        if response.created {
            watcher.created = Some(response.revision);
        } else if response.compacted > 0 {
            let compacted = Received::Compacted(response.compacted);
            watcher.received.push((compacted, poll));
        } else if response.is_progress() {
            watcher.received.push(progress);
        }
        if response.canceled {
            stream.live.remove(&number);
        }
        for (place, event) in response.events.iter().enumerate() {
            let known = self.keys.get_index_of(&event.kv.key);
            let key = known.unwrap_or_else(|| self.keys.insert_full(event.kv.key.clone()).0);
            let event = Received::Event {
                revision: event.kv.modified,
                key: key as u32,
                is_delete: event.deleted,
                begins_message: place == 0,
            };
            watcher.received.push((event, poll));
        }
        Some(Ok(watcher))
    }
}

/// Whether an event is a change that happened and was asked for, with the right previous value.
fn verify(
    watcher: &Watcher,
    event: &Event,
    store: Option<&mut Store<'_>>,
    poll: Position,
    findings: &mut Findings,
) {
    let (kv, revision) = (&event.kv, event.kv.modified);
    let mut report = |rule, summary: &str, why: &str, causes: &[Position]| {
        findings.report(rule, || {
            let change = change(&kv.key, event.deleted, revision);
            let why = format!("{} received {change}. {why}", watcher.name());
            let causes = causes.iter().copied().chain([watcher.opened_by]);
            Finding::new(rule, summary, why, causes, poll)
        });
    };
    if !watcher.wants(&kv.key, event.deleted) {
        let summary = "A watch received an event that it had not asked for.";
        report(
            ACCURATE,
            summary,
            "Its keys and filters leave that out.",
            &[],
        );
    }
    let Some(store) = store else {
        return;
    };
    let id = store.key_id(&kv.key);
    let happened: Judged = if event.deleted {
        store.see_deletion(id, revision, poll)
    } else {
        store.see(kv, true, revision, poll).map(drop)
    };
    let source = store.source(id, revision);
    if let Err(wrong) = happened {
        let summary = "A watch received an event that did not happen.";
        return report(ACCURATE, summary, &wrong.explanation, &wrong.witness);
    } else if !store.began(source, poll) && !store.is_gap(revision) {
        let summary = "A watch received an event before its write was sent.";
        report(
            ACCURATE,
            summary,
            "The write began later.",
            source.as_slice(),
        );
    }
    // etcd leaves the previous value out when it cannot read it, as after a compaction.
    if let Some(previous) = &event.previous {
        let summary = "A watch received the wrong previous value.";
        if previous.key != kv.key {
            report(
                PREVIOUS_VALUES,
                summary,
                "It came with that of another key.",
                &[],
            );
        } else if let Err(wrong) = store.see(previous, true, revision - 1, poll) {
            report(PREVIOUS_VALUES, summary, &wrong.explanation, &wrong.witness);
        }
        findings.count(PREVIOUS_VALUES, 1);
    }
}
