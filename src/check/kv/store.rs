//! Holds what a reply shows of a key against the timeline, and learns from it what filled a gap.

use foldhash::HashMap;

use super::api::{KeyValue, Span};
use super::calls::Calls;
use super::rules::{FAILED_REQUEST, SERIALIZABLE};
use super::timeline::{Change, Content, Entry, KeyId, Timeline, Version};
use super::words::{held, pair, quoted};
use crate::check::findings::{Finding, Position};
use crate::history::Outcome;

/// A contradiction is rare and ends the replay, so it is kept out of line.
pub(in crate::check) type Judged<T = ()> = Result<T, Box<Finding>>;

/// The store, as far as the history shows it.
pub(in crate::check) struct Store<'a> {
    pub(super) calls: Calls<'a>,
    pub(super) timeline: Timeline,
    /// The revision that each write of unknown outcome was seen to take.
    pub(super) took: HashMap<Position, i64>,
    pub(super) taken_by: HashMap<i64, Position>,
}

impl<'a> Store<'a> {
    pub(super) fn new(calls: Calls<'a>) -> Self {
        Store {
            timeline: Timeline::new(&calls),
            calls,
            took: HashMap::default(),
            taken_by: HashMap::default(),
        }
    }

    pub fn key_id(&mut self, name: &str) -> KeyId {
        self.timeline.id(name)
    }

    pub fn key_name(&self, id: KeyId) -> &str {
        &self.timeline.key(id).name
    }

    pub fn keys_within(&self, span: Span<'_>) -> impl Iterator<Item = KeyId> + use<> {
        self.timeline.within(span).into_iter()
    }

    /// The operation that made the key what it was at this revision, or first showed it.
    pub fn source(&self, id: KeyId, revision: i64) -> Option<Position> {
        self.timeline.key(id).at(revision).source
    }

    pub fn is_gap(&self, revision: i64) -> bool {
        self.timeline.is_gap(revision)
    }

    /// Every certain change, in order of revision.
    pub fn changes(&self) -> Vec<Change> {
        self.timeline.changes()
    }

    /// Operation `by` saw this key at revision `at`.
    pub fn see(&mut self, kv: &KeyValue, has_value: bool, at: i64, by: Position) -> Judged<KeyId> {
        let id = self.timeline.id(&kv.key);
        let value = has_value.then_some(&*kv.value);
        let saw = || format!("saw {}", pair(kv, has_value));
        let version = self.timeline.key(id).at(at);
        let is_new = kv.modified > version.seen.0 && kv.modified <= at;
        let is_whole = (1..=kv.modified).contains(&kv.created)
            && kv.version > 0
            && (kv.version == 1) == (kv.created == kv.modified);
        if is_new && is_whole && self.timeline.is_gap(kv.modified) {
            let entry = self.next_entry(id, kv.modified, None);
            let version = Version::new(kv.modified, Content::Put(entry), by);
            self.timeline.key_mut(id).insert(version);
        }
        let index = self.timeline.key(id).index_at(at);
        let version = &self.timeline.key(id).versions[index];
        let fits = |entry: &&Entry| {
            version.revision == kv.modified
                && is_whole
                && entry.created.is_none_or(|created| created == kv.created)
                && entry.version.is_none_or(|number| number == kv.version)
                && value
                    .zip(entry.value.as_deref())
                    .is_none_or(|(a, b)| a == b)
        };
        let Some(entry) = version.entry().filter(fits) else {
            let failed = value.and_then(|value| self.failed_put(id, value, by));
            return Err(failed.unwrap_or_else(|| self.contradiction(id, at, by, &saw())));
        };
        let is_unexplained = entry.value.is_none() && self.timeline.is_gap(kv.modified);
        let version = &mut self.timeline.key_mut(id).versions[index];
        if at > version.seen.0 {
            version.seen = (at, Some(by));
        }
        if let Content::Put(entry) = &mut version.content {
            (entry.created, entry.version) = (Some(kv.created), Some(kv.version));
            if entry.value.is_none() {
                entry.value = value.map(Box::from);
            }
        }
        if is_unexplained {
            self.explain(id, kv, value, by)?;
        }
        Ok(id)
    }

    /// Operation `by` saw that this key was absent at revision `at`.
    pub(super) fn see_absent(&mut self, id: KeyId, at: i64, by: Position) -> Judged {
        let key = self.timeline.key(id);
        let version = key.at(at);
        let has_gap = self.timeline.has_gap(version.seen.0, at);
        if version.entry().is_some() && !(has_gap && self.began(key.attempts.first_delete, by)) {
            return Err(self.contradiction(id, at, by, "found no such key"));
        }
        if has_gap {
            let content = if self.timeline.is_gap(at) {
                Content::MaybeDeleted
            } else {
                Content::Absent
            };
            let version = Version::new(at, content, by);
            self.timeline.key_mut(id).insert(version);
        }
        Ok(())
    }

    /// Operation `by` was told that this key was deleted at exactly revision `at`.
    pub fn see_deletion(&mut self, id: KeyId, at: i64, by: Position) -> Judged {
        let key = self.timeline.key(id);
        let index = key.index_at(at);
        let version = &key.versions[index];
        let is_gap = self.timeline.is_gap(at);
        let before = self.timeline.known(id, at.saturating_sub(1));
        let is_possible = before.is_none_or(|before| before.entry().is_some())
            && (!is_gap || self.began(key.attempts.first_delete, by));
        match version.content {
            Content::Deleted if version.revision == at => {}
            Content::MaybeDeleted if version.revision == at && is_possible => {
                self.timeline.key_mut(id).versions[index].content = Content::Deleted;
            }
            _ if is_gap && is_possible && version.seen.0 < at => {
                let version = Version::new(at, Content::Deleted, by);
                self.timeline.key_mut(id).insert(version);
            }
            _ => return Err(self.contradiction(id, at, by, "was told that it was deleted then")),
        }
        Ok(())
    }

    /// What a put at this revision makes of the key.
    pub(super) fn next_entry(&self, id: KeyId, revision: i64, value: Option<&str>) -> Entry {
        let before = self.timeline.known(id, revision - 1).map(Version::entry);
        let (created, version) = match before {
            None => (None, None),
            Some(None) => (Some(revision), Some(1)),
            Some(Some(entry)) => (entry.created, entry.version.map(|n| n.saturating_add(1))),
        };
        Entry {
            value: value.map(Box::from),
            created,
            version,
        }
    }

    /// Whether the first operation had begun by the time that the second was answered.
    pub fn began(&self, attempt: Option<Position>, by: Position) -> bool {
        attempt.is_some_and(|it| self.calls.operation(it).call < self.calls.operation(by).ret)
    }

    /// The finding that a value came from a failed request, if no other write puts it.
    pub(super) fn failed_put(&self, id: KeyId, value: &str, by: Position) -> Option<Box<Finding>> {
        let key = self.timeline.key(id);
        let puts = key.attempts.puts.get(value)?;
        let is_acknowledged = |version: &Version| {
            !self.timeline.is_gap(version.revision)
                && version.entry().and_then(|entry| entry.value.as_deref()) == Some(value)
        };
        let has_failed = |&put: &Position| self.calls.operation(put).outcome == Outcome::Fail;
        let (name, value) = (quoted(&key.name), quoted(value));
        (puts.iter().all(has_failed) && !key.versions.iter().any(is_acknowledged)).then(|| {
            Box::new(Finding::new(
                FAILED_REQUEST,
                format!("A request that was refused changed key {name}."),
                format!(
                    "Only one request put {value} in {name}, and it was refused with an error \
                     that means that nothing was done. Yet a client saw that value."
                ),
                puts.first().copied(),
                by,
            ))
        })
    }

    /// The finding that what operation `by` did with a key does not fit what it held.
    pub(super) fn contradiction(
        &self,
        id: KeyId,
        at: i64,
        by: Position,
        did: &str,
    ) -> Box<Finding> {
        let key = self.timeline.key(id);
        let (name, version) = (quoted(&key.name), key.at(at));
        Box::new(Finding::new(
            SERIALIZABLE,
            format!("A reply does not fit what key {name} held at revision {at}."),
            format!(
                "At revision {at}, key {name} {}. Yet a client {did}.",
                held(version)
            ),
            version.evidence(),
            by,
        ))
    }
}
