//! Whether a range returned the right keys, in the right order.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::api::{Field, Range, Reply, Span};
use super::rules::SERIALIZABLE;
use super::store::{Judged, Store};
use super::timeline::KeyId;
use crate::check::findings::{Finding, Position};

/// The finding that a reply is wrong whatever the store held.
pub(super) fn malformed(by: Position, why: &str) -> Box<Finding> {
    let summary = "A reply does not answer its request.";
    Box::new(Finding::new(SERIALIZABLE, summary, why, None, by))
}

pub(super) fn range(
    store: &mut Store<'_>,
    range: &Range,
    reply: &Reply,
    at: i64,
    by: Position,
) -> Judged {
    let span = Span::new(&range.key, &range.end);
    let most = match range.limit {
        _ if range.count_only => 0,
        ..=0 => i64::MAX,
        limit => limit,
    };
    let returned = reply.kvs.len() as i64;
    if returned > most || (reply.more && (returned < most || range.count_only)) {
        return Err(malformed(by, "The number of keys does not fit the limit."));
    }
    let mut ids = SmallVec::<KeyId, 16>::new();
    for kv in &reply.kvs {
        if !span.contains(&kv.key) || passes(range, kv.modified, Some(kv.created)) == Some(false) {
            return Err(malformed(by, "It has a key that was not asked for."));
        }
        ids.push(store.see(kv, !range.keys_only, at, by)?);
    }
    let is_before = |store: &Store<'_>, a, b| order(store, range, at, a, b) == Some(Ordering::Less);
    if ids
        .array_windows()
        .any(|&[first, next]| is_before(store, next, first))
    {
        return Err(malformed(by, "The keys are not in the order asked for."));
    }
    let last = ids.last().copied().filter(|_| reply.more);
    ids.sort_unstable();
    if ids.array_windows().any(|[first, next]| first == next) {
        return Err(malformed(by, "It has a key twice."));
    }
    let is_whole =
        !range.count_only && !reply.more && range.modified == [0; 2] && range.created == [0; 2];
    let mut may_be_more = false;
    for id in store.timeline.within(span) {
        if ids.binary_search(&id).is_ok() {
            continue;
        }
        if is_whole {
            store.see_absent(id, at, by)?;
            continue;
        }
        let is_wanted = store.timeline.known(id, at).and_then(|version| {
            let entry = version.entry();
            entry.map_or(Some(false), |it| {
                passes(range, version.revision, it.created)
            })
        });
        may_be_more |= is_wanted != Some(false);
        let is_due = !range.count_only && last.is_none_or(|last| is_before(store, id, last));
        if is_wanted == Some(true) && is_due {
            return Err(store.contradiction(id, at, by, "read a range that left it out"));
        }
    }
    if reply.more && !may_be_more {
        return Err(malformed(
            by,
            "It says that there are more keys, and there were none.",
        ));
    }
    count(store, span, reply.count, at, by).map(drop)
}

/// Holds a number of keys against a span, and returns the least and the most that it can have had.
pub(super) fn count(
    store: &Store<'_>,
    span: Span<'_>,
    count: i64,
    at: i64,
    by: Position,
) -> Judged<(i64, i64)> {
    let keys = store.timeline.within(span);
    let (mut least, mut most) = (0, 0);
    for &id in &keys {
        let is_present = store.timeline.known(id, at).map(|it| it.entry().is_some());
        least += i64::from(is_present == Some(true));
        most += i64::from(is_present != Some(false));
    }
    if (least..=most).contains(&count) {
        return Ok((least, most));
    }
    let mut versions: Vec<_> = (keys.iter().map(|&id| store.timeline.key(id).at(at))).collect();
    versions.sort_by_key(|version| version.revision);
    let truth = if count < least {
        format!("at least {least}")
    } else {
        format!("at most {most}")
    };
    Err(Box::new(Finding::new(
        SERIALIZABLE,
        format!("A reply miscounts the keys at revision {at}."),
        format!("It counts {count} in its range, where the writes up to then leave {truth}."),
        versions
            .iter()
            .rev()
            .take(3)
            .filter_map(|version| version.source),
        by,
    )))
}

/// Whether a key passes the range's filters, if that is known.
fn passes(range: &Range, modified: i64, created: Option<i64>) -> Option<bool> {
    let within = |[least, most]: [i64; 2], it: i64| it >= least && (most == 0 || it <= most);
    Some(
        within(range.modified, modified)
            && (range.created == [0; 2] || within(range.created, created?)),
    )
}

/// How two keys that exist are ordered in the reply, if that is known. Ties may come in any order.
fn order(store: &Store<'_>, range: &Range, at: i64, a: KeyId, b: KeyId) -> Option<Ordering> {
    let property = |id| {
        let key = store.timeline.key(id);
        if range.sort == Field::Key {
            return Some((0, &*key.name));
        }
        let version = key.at(at);
        let entry = version.entry()?;
        Some(match range.sort {
            Field::Version => (entry.version?, ""),
            Field::Created => (entry.created?, ""),
            Field::Value => (0, entry.value.as_deref()?),
            Field::Modified | Field::Key => (version.revision, ""),
        })
    };
    let ordering = property(a)?.cmp(&property(b)?);
    Some(if range.descending {
        ordering.reverse()
    } else {
        ordering
    })
}
