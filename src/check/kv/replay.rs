//! Carries out the acknowledged operations in the order of their revisions, and checks each reply.

use super::api::{Delete, Put, Range, Reply, Request, Span};
use super::calls::{self};
use super::order::below_compaction;
use super::reads::{self, malformed};
use super::store::{Judged, Store};
use super::timeline::{Content, Version};
use crate::check::findings::{Findings, Position};
use crate::check::limits::Limits;
use crate::check::stopped::Stopped;

/// Returns whether every reply fits. After one that does not, the store's state is in doubt.
/// Stops short of the revision `end`.
pub(super) fn replay(
    store: &mut Store<'_>,
    end: Option<i64>,
    limits: Limits,
    findings: &mut Findings,
) -> Result<bool, Stopped> {
    let history = store.calls.history;
    for index in 0..store.calls.by_revision.len() {
        limits.check_time()?;
        let by = store.calls.by_revision[index];
        let operation = store.calls.operation(by);
        let call = calls::call(history, operation)?;
        let Some(request) = call.and_then(|call| call.into_request()) else {
            continue;
        };
        let revision = store.calls.revision(by);
        if end == Some(revision) {
            break;
        }
        let mut step = Step {
            before: revision - i64::from(store.calls.summary(by).wrote),
            revision,
            by,
            store,
            findings,
        };
        if let Err(finding) = step.apply(&request, &calls::reply(history, operation)?) {
            findings.add(*finding);
            return Ok(false);
        }
    }
    Ok(end.is_none())
}

/// One operation being carried out.
struct Step<'s, 'a> {
    store: &'s mut Store<'a>,
    findings: &'s mut Findings,
    by: Position,
    /// The revision that it found.
    before: i64,
    /// The revision that it left.
    revision: i64,
}

impl Step<'_, '_> {
    fn apply(&mut self, request: &Request, reply: &Reply) -> Judged {
        match request {
            Request::Range(range) => self.range(range, reply),
            Request::Put(put) => self.put(put, reply),
            Request::Delete(delete) => self.delete(delete, reply),
            Request::Txn(txn) => {
                let (took, at) = (reply.succeeded, self.before);
                if self.store.all_hold(txn, at) == Some(!took) {
                    return Err(self.store.wrong_branch(txn, at, took, self.by));
                }
                if txn.branch(took).len() != reply.replies.len() {
                    return Err(malformed(self.by, "It has not one reply for each request."));
                }
                let mut parts = txn.branch(took).iter().zip(&reply.replies);
                parts.try_for_each(|(request, reply)| self.apply(request, reply))
            }
        }
    }

    fn range(&mut self, range: &Range, reply: &Reply) -> Judged {
        if range.revision > self.revision {
            return Err(malformed(
                self.by,
                "It reads a revision that the store had not reached.",
            ));
        }
        if range.revision <= 0 {
            return reads::range(self.store, range, reply, self.revision, self.by);
        }
        below_compaction(&self.store.calls, self.by, range.revision, self.findings);
        reads::range(self.store, range, reply, range.revision, self.by)
    }

    /// Checks the keys that a write says that it replaced.
    fn previous(&mut self, key: &str, end: &str, reply: &Reply) -> Judged {
        let range = Range {
            key: key.to_owned(),
            end: end.to_owned(),
            ..Range::default()
        };
        reads::range(self.store, &range, reply, self.revision, self.by)
    }

    fn put(&mut self, put: &Put, reply: &Reply) -> Judged {
        let id = self.store.timeline.id(&put.key);
        if put.previous {
            let count = reply.kvs.len() as i64;
            self.previous(
                &put.key,
                "",
                &Reply {
                    count,
                    ..reply.clone()
                },
            )?;
        }
        let mut entry = self
            .store
            .next_entry(id, self.revision, put.value.as_deref());
        let old = self
            .store
            .timeline
            .known(id, self.revision)
            .map(Version::entry);
        match old {
            Some(None) if put.value.is_none() => {
                let did = "put it with the value that it had";
                return Err(self.store.contradiction(id, self.before, self.by, did));
            }
            Some(Some(old)) if put.value.is_none() => entry.value.clone_from(&old.value),
            Some(None) => (entry.created, entry.version) = (Some(self.revision), Some(1)),
            _ => {}
        }
        let version = Version::new(self.revision, Content::Put(entry), self.by);
        self.store.timeline.key_mut(id).insert(version);
        Ok(())
    }

    fn delete(&mut self, delete: &Delete, reply: &Reply) -> Judged {
        let (span, at) = (Span::new(&delete.key, &delete.end), self.revision);
        if delete.previous {
            self.previous(&delete.key, &delete.end, reply)?;
        }
        let (least, most) = reads::count(self.store, span, reply.count, at, self.by)?;
        for id in self.store.timeline.within(span) {
            let content = match self.store.timeline.known(id, at).map(Version::entry) {
                Some(None) => continue,
                Some(Some(_)) => Content::Deleted,
                None if reply.count == most => Content::Deleted,
                None if reply.count == least => {
                    self.store.see_absent(id, at, self.by)?;
                    continue;
                }
                None => Content::MaybeDeleted,
            };
            let version = Version::new(at, content, self.by);
            self.store.timeline.key_mut(id).insert(version);
        }
        Ok(())
    }
}
