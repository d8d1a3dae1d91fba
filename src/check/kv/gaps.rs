//! Which write of unknown outcome took a revision, and what else it must then have done.

use super::api::{KeyValue, Put, Request, Span};
use super::rules::SERIALIZABLE;
use super::store::{Judged, Store};
use super::timeline::{Content, Entry, KeyId, Version};
use super::words::{held, pair, quoted};
use crate::check::findings::{Finding, Position};
use crate::history::Outcome;

impl Store<'_> {
    /// Finds the write of unknown outcome that put a key at a gap.
    pub(super) fn explain(
        &mut self,
        id: KeyId,
        kv: &KeyValue,
        value: Option<&str>,
        by: Position,
    ) -> Judged {
        let (key, revision) = (self.timeline.key(id), kv.modified);
        let unexplained = || {
            Box::new(Finding::new(
                SERIALIZABLE,
                format!("Key {} held what no write can have put.", quoted(&kv.key)),
                format!(
                    "A client saw {}. No acknowledged write took that revision, and no write of \
                     unknown outcome can have put that value then.",
                    pair(kv, value.is_some())
                ),
                None,
                by,
            ))
        };
        let Some(value) = value else {
            let is_possible = self.began(key.attempts.first_put, by);
            return is_possible.then_some(()).ok_or_else(unexplained);
        };
        let puts = key.attempts.puts.get(value).into_iter().flatten().copied();
        let mut candidates = puts.filter(|&put| {
            self.calls.operation(put).outcome != Outcome::Fail
                && self.began(Some(put), by)
                && self.calls.floor(put) < revision
        });
        let candidates = (candidates.next(), candidates.next());
        // A put that keeps the value may have carried it over from an earlier revision.
        let before = key.at(revision - 1);
        let was_there = |entry: &Entry| entry.value.as_deref().is_none_or(|old| old == value);
        let may_be_kept = self.began(key.attempts.first_touch, by)
            && (before.entry().is_some_and(was_there)
                || (candidates.0.is_some() && self.timeline.has_gap(before.seen.0, revision - 1)));
        match candidates {
            _ if may_be_kept => Ok(()),
            (Some(put), None) => self.settle(put, kv, by),
            (Some(_), Some(_)) => Ok(()),
            (None, _) => Err(self.failed_put(id, value, by).unwrap_or_else(unexplained)),
        }
    }

    /// Records that a write of unknown outcome put `kv`, and so did all else on the way to that put.
    fn settle(&mut self, write: Position, kv: &KeyValue, by: Position) -> Judged {
        let revision = kv.modified;
        let earlier = self.took.insert(write, revision);
        let other = *self.taken_by.entry(revision).or_insert(write);
        let clash = match earlier {
            Some(earlier) if earlier != revision => {
                format!("The same write had taken effect at revision {earlier}.")
            }
            _ if other != write => "Another write had taken that revision.".to_owned(),
            Some(_) => return Ok(()),
            None => return self.apply_around(write, kv, by),
        };
        Err(Box::new(Finding::new(
            SERIALIZABLE,
            "A write of unknown outcome did not take exactly one revision of its own.",
            format!("A client saw {}. {clash}", pair(kv, true)),
            [write, other],
            by,
        )))
    }

    fn apply_around(&mut self, write: Position, kv: &KeyValue, by: Position) -> Judged {
        let (all, revision) = (&self.calls.unacknowledged, kv.modified);
        let index = all.partition_point(|&(position, _)| position < write);
        let whole = [all[index].1.clone()];
        let puts_it = |request: &Request| {
            has_put(request, &|put| {
                put.key == kv.key && put.value.as_ref() == Some(&kv.value)
            })
        };
        let mut requests = &whole[..];
        loop {
            for request in requests {
                self.apply_late(request, &whole[0], revision, write, by)?;
            }
            let Some(Request::Txn(txn)) = requests.iter().find(|request| puts_it(request)) else {
                return Ok(());
            };
            let took = txn.then.iter().any(puts_it);
            if self.all_hold(txn, revision - 1) == Some(!took) {
                let mut finding = self.wrong_branch(txn, revision - 1, took, write);
                finding.witness.push(by);
                return Err(finding);
            }
            requests = txn.branch(took);
        }
    }

    /// Adds a change to the past, unless the key was seen without it.
    fn apply_late(
        &mut self,
        request: &Request,
        whole: &Request,
        at: i64,
        write: Position,
        by: Position,
    ) -> Judged {
        let (keys, put) = match request {
            Request::Put(put) => ([self.timeline.id(&put.key)][..].into(), Some(put)),
            Request::Delete(delete) => {
                let span = Span::new(&delete.key, &delete.end);
                let mut keys = self.timeline.within(span);
                // etcd lets through some transactions that both delete and put a key.
                keys.retain(|id| !has_put(whole, &|put| put.key == self.key_name(*id)));
                (keys, None)
            }
            Request::Range(_) | Request::Txn(_) => return Ok(()),
        };
        for id in keys {
            let value = put.and_then(|put| put.value.as_deref());
            let content = match (put, self.timeline.known(id, at - 1).map(Version::entry)) {
                (Some(_), _) => Content::Put(self.next_entry(id, at, value)),
                (None, Some(Some(_))) => Content::Deleted,
                (None, _) => Content::MaybeDeleted,
            };
            let index = self.timeline.key(id).index_at(at);
            let key = self.timeline.key_mut(id);
            let version = &mut key.versions[index];
            let old = version.entry().map(|entry| entry.value.as_deref());
            let agrees = match old {
                None => put.is_none(),
                Some(old) => {
                    put.is_some()
                        && version.revision == at
                        && old.zip(value).is_none_or(|(old, new)| old == new)
                }
            };
            if version.seen.0 < at {
                key.insert(Version::new(at, content, write));
            } else if !agrees {
                return Err(Box::new(Finding::new(
                    SERIALIZABLE,
                    "A transaction took effect in part.",
                    format!(
                        "One of its puts was seen at revision {at}, so it also changed key {} \
                         then. Yet at revision {} that key {}.",
                        quoted(&key.name),
                        version.seen.0,
                        held(version)
                    ),
                    version.evidence().chain([write]),
                    by,
                )));
            } else if version.revision == at {
                version.source = Some(write);
            }
        }
        Ok(())
    }
}

fn has_put(request: &Request, test: &dyn Fn(&Put) -> bool) -> bool {
    match request {
        Request::Put(put) => test(put),
        Request::Txn(txn) => txn.requests().any(|request| has_put(request, test)),
        Request::Range(_) | Request::Delete(_) => false,
    }
}
