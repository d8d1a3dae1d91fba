//! What each key is known to have held at each revision.
//!
//! A revision that no acknowledged write took is a gap: it belongs to a write of unknown outcome.
//! After a gap, a key that such a write names is unknown until it is seen or written again.

use std::collections::BTreeMap;
use std::ops::Bound;

use smallvec::SmallVec;

use super::api::Span;
use super::attempts::{self, Attempts, Deletions};
use super::calls::Calls;
use crate::check::findings::Position;

pub(in crate::check) type KeyId = u32;

/// A key that exists. What a gap hides is `None` until a reply shows it.
#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    pub value: Option<Box<str>>,
    pub created: Option<i64>,
    pub version: Option<i64>,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    /// It was put at this revision.
    Put(Entry),
    /// It was deleted at this revision.
    Deleted,
    /// It is absent, and was deleted at this revision if it was there before.
    MaybeDeleted,
    /// It is absent, and was at the revision before.
    Absent,
}

/// A key from one revision on.
#[derive(Debug)]
pub(super) struct Version {
    pub revision: i64,
    pub content: Content,
    /// The operation that made it, or else the first to show it.
    pub source: Option<Position>,
    /// The last revision at which it was seen, and by which operation.
    pub seen: (i64, Option<Position>),
}

impl Version {
    pub fn new(revision: i64, content: Content, source: Position) -> Version {
        Version {
            revision,
            content,
            source: Some(source),
            seen: (revision, None),
        }
    }

    pub fn entry(&self) -> Option<&Entry> {
        match &self.content {
            Content::Put(entry) => Some(entry),
            _ => None,
        }
    }

    /// The operations that show what it is and how long it lasted.
    pub fn evidence(&self) -> impl Iterator<Item = Position> + use<> {
        self.source.into_iter().chain(self.seen.1)
    }
}

pub(super) struct Key {
    pub name: String,
    /// In order of revision, from an absent one at revision 0.
    pub versions: Vec<Version>,
    pub attempts: Attempts,
}

impl Key {
    /// The place in `versions` of the last one at or before this revision.
    pub fn index_at(&self, revision: i64) -> usize {
        let last = self.versions.len() - 1;
        if self.versions[last].revision <= revision {
            return last;
        }
        let later = self
            .versions
            .partition_point(|version| version.revision <= revision);
        later.saturating_sub(1)
    }

    pub fn at(&self, revision: i64) -> &Version {
        &self.versions[self.index_at(revision)]
    }

    pub fn insert(&mut self, version: Version) {
        let index = self.index_at(version.revision) + 1;
        self.versions.insert(index, version);
    }
}

/// A put or delete that certainly happened.
#[derive(Clone, Copy, Debug)]
pub(in crate::check) struct Change {
    pub revision: i64,
    pub key: KeyId,
    pub is_delete: bool,
    pub source: Option<Position>,
}

pub(super) struct Timeline {
    pub keys: Vec<Key>,
    ids: BTreeMap<String, KeyId>,
    deletions: Deletions,
    /// The first and last revision of each run of gaps. The last run has no end.
    gaps: Vec<(i64, i64)>,
}

impl Timeline {
    pub fn new(calls: &Calls<'_>) -> Timeline {
        // An empty store is at revision 1.
        let (mut gaps, mut last) = (Vec::new(), 1);
        for &position in &calls.by_revision {
            let revision = calls.revision(position);
            if calls.summary(position).wrote {
                if revision - 1 > last {
                    gaps.push((last + 1, revision - 1));
                }
                last = revision;
            }
        }
        gaps.push((last.saturating_add(1), i64::MAX));
        let (attempted, deletions) = attempts::collect(calls);
        let mut timeline = Timeline {
            keys: Vec::new(),
            ids: BTreeMap::new(),
            deletions,
            gaps,
        };
        for (name, attempts) in attempted {
            timeline.add(name, attempts);
        }
        timeline
    }

    fn add(&mut self, name: String, mut attempts: Attempts) -> KeyId {
        let id = self.keys.len() as KeyId;
        attempts.first_delete = self.deletions.first_of(&name);
        self.ids.insert(name.clone(), id);
        let versions = vec![Version {
            revision: 0,
            content: Content::Absent,
            source: None,
            seen: (0, None),
        }];
        self.keys.push(Key {
            name,
            versions,
            attempts,
        });
        id
    }

    pub fn id(&mut self, name: &str) -> KeyId {
        match self.ids.get(name) {
            Some(&id) => id,
            None => self.add(name.to_owned(), Attempts::default()),
        }
    }

    pub fn key(&self, id: KeyId) -> &Key {
        &self.keys[id as usize]
    }

    pub fn key_mut(&mut self, id: KeyId) -> &mut Key {
        &mut self.keys[id as usize]
    }

    /// The keys of a span that any write so far has named, in order.
    pub fn within(&self, span: Span<'_>) -> SmallVec<KeyId, 16> {
        let from = (Bound::Included(span.key), Bound::Unbounded);
        let keys = self.ids.range::<str, _>(from);
        keys.take_while(|(name, _)| span.contains(name))
            .map(|(_, &id)| id)
            .collect()
    }

    /// Whether there is a gap after the first revision, up to and including the second.
    pub fn has_gap(&self, after: i64, until: i64) -> bool {
        let next = self.gaps.partition_point(|&(_, last)| last <= after);
        after < until
            && self
                .gaps
                .get(next)
                .is_some_and(|&(first, _)| first <= until)
    }

    pub fn is_gap(&self, revision: i64) -> bool {
        self.has_gap(revision.saturating_sub(1), revision)
    }

    /// What the key held at this revision, unless a gap may have changed it.
    pub fn known(&self, id: KeyId, revision: i64) -> Option<&Version> {
        let key = self.key(id);
        let version = key.at(revision);
        let may_change = key.attempts.first_put.is_some()
            || (key.attempts.first_delete.is_some() && version.entry().is_some());
        (!may_change || !self.has_gap(version.seen.0, revision)).then_some(version)
    }

    /// Every certain change, in order of revision.
    pub fn changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        for (key, Key { versions, .. }) in (0..).zip(&self.keys) {
            changes.extend(versions.iter().filter_map(|version| {
                let is_delete = match version.content {
                    Content::Put(_) => false,
                    Content::Deleted => true,
                    Content::MaybeDeleted | Content::Absent => return None,
                };
                Some(Change {
                    revision: version.revision,
                    key,
                    is_delete,
                    source: version.source,
                })
            }));
        }
        changes.sort_by_key(|change| change.revision);
        changes
    }
}
