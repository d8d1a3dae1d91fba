//! Whether a watch received the store's changes once each, in order, and with none left out.

use super::rules::{
    ATOMIC, BOOKMARKABLE, ORDERED, PROGRESS_FROM_START, RELIABLE, RESUMABLE, UNIQUE,
};
use super::streams::{Received, Watcher, Watchers, change};
use crate::check::findings::{Finding, Findings, Position};
use crate::check::kv::{Change, KeyId, Store};
use crate::check::limits::Limits;
use crate::check::stopped::Stopped;

/// The changes that a watch must not pass over, which are those that certainly happened.
pub(super) struct Changes<'a> {
    store: &'a Store<'a>,
    all: Vec<Change>,
    /// The store's id of each of [`Watchers::keys`].
    ids: Vec<KeyId>,
}

impl<'a> Changes<'a> {
    pub fn new<'b: 'a>(store: &'a mut Store<'b>, watchers: &Watchers) -> Self {
        Changes {
            ids: watchers.keys.iter().map(|key| store.key_id(key)).collect(),
            all: store.changes(),
            store,
        }
    }
}

#[derive(Clone, Copy)]
struct Delivered {
    revision: i64,
    key: u32,
    is_delete: bool,
    poll: Position,
}

/// Follows one watch through what it received.
pub(super) struct Delivery<'a> {
    watcher: &'a Watcher,
    watchers: &'a Watchers,
    changes: Option<&'a Changes<'a>>,
    findings: &'a mut Findings,
    /// The store's keys that it watches, sorted.
    keys: Vec<KeyId>,
    /// The events that came in order.
    delivered: Vec<Delivered>,
    /// The first change that is not accounted for, once it is known where the watch began.
    cursor: Option<usize>,
    /// The greatest progress that it was told of.
    bookmark: Option<(i64, Position)>,
}

impl<'a> Delivery<'a> {
    pub fn check(
        watcher: &'a Watcher,
        watchers: &'a Watchers,
        changes: Option<&'a Changes<'a>>,
        limits: Limits,
        findings: &'a mut Findings,
    ) -> Result<(), Stopped> {
        limits.check_time()?;
        let keys = changes.map(|changes| changes.store.keys_within(watcher.span()));
        let mut delivery = Delivery {
            watcher,
            watchers,
            changes,
            findings,
            keys: keys.into_iter().flatten().collect(),
            delivered: Vec::new(),
            cursor: None,
            bookmark: None,
        };
        delivery.keys.sort_unstable();
        delivery.follow(limits)
    }

    fn follow(&mut self, limits: Limits) -> Result<(), Stopped> {
        let from = self.watcher.asked.from;
        // A watch from now has all that follows its confirmation, and may have a little before.
        let first_event = self.watcher.received.iter().find_map(|(it, _)| match it {
            Received::Event { revision, .. } => Some(*revision),
            _ => None,
        });
        let confirmed = self
            .watcher
            .created
            .map(|created| created.saturating_add(1));
        let start = (from > 0).then_some(from);
        let start = start.or(confirmed.into_iter().chain(first_event).min());
        self.cursor = (self.changes.zip(start))
            .map(|(changes, start)| changes.all.partition_point(|it| it.revision < start));
        let mut sharing = 0;
        for &(received, poll) in &self.watcher.received {
            limits.check_time()?;
            match received {
                Received::Event { revision, key, is_delete, begins_message } => {
                    sharing += u64::from(self.last().is_some_and(|last| last.revision == revision));
                    self.event(Delivered { revision, key, is_delete, poll }, begins_message);
                }
                Received::Progress(revision) => self.progress(revision, poll),
                Received::Compacted(revision) if revision <= from => self.report(
                    RESUMABLE,
                    "A watch was refused history that had not been compacted.",
                    |_| format!("was ended by a compaction at revision {revision}, which leaves all that it wanted"),
                    [None; 2],
                    poll,
                ),
                Received::Compacted(_) => {}
            }
        }
        self.finish_revision();
        self.findings.count(ATOMIC, sharing);
        Ok(())
    }

    fn last(&self) -> Option<Delivered> {
        self.delivered.last().copied()
    }

    fn words(&self, event: Delivered) -> String {
        let key = &self.watchers.keys[event.key as usize];
        change(key, event.is_delete, event.revision)
    }

    fn event(&mut self, event: Delivered, begins_message: bool) {
        let (revision, poll, last) = (event.revision, event.poll, self.last());
        if revision < self.watcher.asked.from {
            let summary = "A watch received an event from before its start.";
            let told = |it: &Self| format!("received {}", it.words(event));
            return self.report(RESUMABLE, summary, told, [None; 2], poll);
        }
        if let Some(last) = last.filter(|last| revision <= last.revision) {
            let first = self.delivered.partition_point(|it| it.revision < revision);
            let same = (self.delivered[first..].iter().copied())
                .take_while(|it| it.revision == revision)
                .find(|it| (it.key, it.is_delete) == (event.key, event.is_delete));
            if let Some(same) = same {
                let told = |it: &Self| {
                    format!("received {}, and later received it again", it.words(event))
                };
                self.report(
                    UNIQUE,
                    "A watch received an event twice.",
                    told,
                    [Some(same.poll), None],
                    poll,
                );
            }
            if revision < last.revision {
                let told =
                    |it: &Self| format!("received {} after {}", it.words(event), it.words(last));
                let summary = "A watch received events out of order.";
                return self.report(ORDERED, summary, told, [Some(last.poll), None], poll);
            } else if same.is_some() {
                return;
            } else if begins_message {
                let told = |it: &Self| {
                    format!(
                        "received {} in one message, and {} in another",
                        it.words(last),
                        it.words(event)
                    )
                };
                let summary = "The events of one revision came apart.";
                self.report(ATOMIC, summary, told, [Some(last.poll), None], poll);
            }
        } else {
            self.finish_revision();
            self.pass_to(event);
        }
        if let Some((bookmark, told_by)) = self.bookmark.filter(|&(it, _)| revision <= it) {
            let told = |it: &Self| {
                format!(
                    "was told that it had all events up to revision {bookmark}, and then received {}",
                    it.words(event)
                )
            };
            self.report(BOOKMARKABLE, OVERTAKEN, told, [Some(told_by), None], poll);
        }
        self.delivered.push(event);
    }

    /// Moves the cursor to the next change that the watch wants, if there is one up to `revision`.
    fn next_wanted(&mut self, revision: i64) -> Option<Change> {
        let (changes, cursor) = (self.changes?, self.cursor.as_mut()?);
        while let Some(&change) = changes
            .all
            .get(*cursor)
            .filter(|it| it.revision <= revision)
        {
            if self.watcher.wants_kind(change.is_delete)
                && self.keys.binary_search(&change.key).is_ok()
            {
                return Some(change);
            }
            *cursor += 1;
        }
        None
    }

    /// The same, and moves the cursor past that change.
    fn take_wanted(&mut self, revision: i64) -> Option<Change> {
        let change = self.next_wanted(revision)?;
        self.cursor = self.cursor.map(|cursor| cursor + 1);
        Some(change)
    }

    fn missed(&self, missed: Change) -> String {
        let key = self.changes.map_or("", |it| it.store.key_name(missed.key));
        change(key, missed.is_delete, missed.revision)
    }

    /// Reports the changes that the watch passed over on its way to this event.
    fn pass_to(&mut self, event: Delivered) {
        while let Some(missed) = self.take_wanted(event.revision.saturating_sub(1)) {
            let last = self.last();
            let (rule, summary) = match last {
                None if self.watcher.asked.from > 0 => {
                    (RESUMABLE, "A watch did not begin where it was asked to.")
                }
                _ => (RELIABLE, "A watch skipped an event."),
            };
            let told = |it: &Self| {
                let before = last.map_or("began with".to_owned(), |last| {
                    format!("went from {} to", it.words(last))
                });
                format!(
                    "{before} {}, and so passed over {}",
                    it.words(event),
                    it.missed(missed)
                )
            };
            self.report(
                rule,
                summary,
                told,
                [missed.source, last.map(|last| last.poll)],
                event.poll,
            );
        }
    }

    /// Reports the changes of the last event's revision that did not come with it.
    fn finish_revision(&mut self) {
        let (Some(last), Some(changes)) = (self.last(), self.changes) else {
            return;
        };
        while let Some(wanted) = self.take_wanted(last.revision) {
            let events = self.delivered.iter().rev();
            let came = (events.take_while(|it| it.revision == last.revision)).any(|it| {
                (changes.ids[it.key as usize], it.is_delete) == (wanted.key, wanted.is_delete)
            });
            if !came {
                let told = |it: &Self| {
                    format!("received {}, but not {}", it.words(last), it.missed(wanted))
                };
                let summary = "A watch received only a part of a revision.";
                self.report(ATOMIC, summary, told, [wanted.source, None], last.poll);
            }
        }
    }

    fn progress(&mut self, revision: i64, poll: Position) {
        // A client resumes from the revision after its progress.
        if revision < self.watcher.asked.from.saturating_sub(1) {
            let told = |_: &Self| {
                format!(
                    "was told that it had come to revision {revision}. A client that resumes from there receives events from before its start"
                )
            };
            let summary = "A watch was told of progress below its start.";
            self.report(PROGRESS_FROM_START, summary, told, [None; 2], poll);
        }
        self.finish_revision();
        if let Some(missed) = self.next_wanted(revision) {
            let told = |it: &Self| {
                format!(
                    "was told that it had all events up to revision {revision}, when it had not received {}",
                    it.missed(missed)
                )
            };
            self.report(BOOKMARKABLE, OVERTAKEN, told, [missed.source, None], poll);
        }
        self.bookmark = self.bookmark.max(Some((revision, poll)));
    }

    fn report(
        &mut self,
        rule: &'static str,
        summary: &str,
        told: impl FnOnce(&Self) -> String,
        causes: [Option<Position>; 2],
        poll: Position,
    ) {
        if !self.findings.has(rule) {
            let why = format!("{} {}.", self.watcher.name(), told(self));
            let causes = causes.into_iter().flatten().chain([self.watcher.opened_by]);
            self.findings
                .add(Finding::new(rule, summary, why, causes, poll));
        }
    }
}

const OVERTAKEN: &str = "A report of progress overtook an event.";
