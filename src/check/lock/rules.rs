//! The rules that a lock must keep, each with its proof. Only replies are evidence, so an
//! operation of unknown outcome can hide a violation but never make one.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::acts::Act;
use super::api::Verb;
use crate::check::findings::{Finding, Findings};

pub(super) const LIVE_LEASE: &str = "live-lease";
pub(super) const ONE_HOLDER: &str = "one-holder";
pub(super) const GUARDED_WRITE: &str = "guarded-write";
pub(super) const LOST_UPDATE: &str = "lost-update";

/// The operations that took effect, by lease and revision.
pub(super) struct Evidence<'a> {
    acts: &'a [Act<'a>],
    pub revocations: HashMap<i64, &'a Act<'a>>,
    locks: HashMap<(i64, i64), &'a Act<'a>>,
    unlocks: BTreeMap<(i64, i64), &'a Act<'a>>,
    /// The queues and the guarded updates, which each show who held the lock at their revision.
    sightings: BTreeMap<i64, &'a Act<'a>>,
}

impl<'a> Evidence<'a> {
    pub fn new(acts: &'a [Act<'a>]) -> Evidence<'a> {
        let all = |verb| acts.iter().filter(move |act| act.did(verb));
        let by_both = |act: &'a Act<'a>| ((act.call.lease, act.reply.revision), act);
        let guarded = all(Verb::Update).filter(|act| act.call.locked.is_some());
        Evidence {
            acts,
            revocations: all(Verb::Revoke).map(|act| (act.call.lease, act)).collect(),
            locks: all(Verb::Lock).map(by_both).collect(),
            unlocks: all(Verb::Unlock).map(by_both).collect(),
            sightings: (guarded.chain(all(Verb::Queue)))
                .map(|act| (act.reply.revision, act))
                .collect(),
        }
    }

    /// Tries every rule, and returns how many updates were lost.
    pub fn judge(&self, findings: &mut Findings) -> usize {
        let mut lost = 0;
        for act in self.acts {
            if act.did(Verb::Lock) {
                findings.count(LIVE_LEASE, 1);
                self.revoked_before_lock(act, findings);
            } else if act.did(Verb::Queue) {
                self.queue_at_lock(act, findings);
            } else if let (true, Some(locked)) = (act.did(Verb::Update), act.call.locked) {
                findings.count(GUARDED_WRITE, 1);
                self.guard(act, locked, findings);
            }
        }
        // Last, since any other breach is the cause of the updates that it loses.
        let updates = || self.acts.iter().filter(|act| act.did(Verb::Update));
        let writers: HashMap<_, _> = updates()
            .map(|update| (update.reply.revision, update.call.lease))
            .collect();
        for update in updates() {
            let Some(after) = update.call.after else {
                continue;
            };
            findings.count(LOST_UPDATE, 1);
            // No lock keeps a holder from overwriting what it wrote itself.
            let is_own = writers.get(&update.reply.written) == Some(&update.call.lease);
            if update.reply.written != after && !is_own {
                lost += 1;
                findings.report(LOST_UPDATE, || self.lost_update(update, after));
            }
        }
        lost
    }

    fn revoked_before_lock(&self, lock: &Act<'_>, findings: &mut Findings) {
        let (lease, given) = (lock.call.lease, lock.reply.revision);
        let is_earlier = |revocation: &&&Act<'_>| {
            revocation.reply.revision <= given || revocation.operation.ret < lock.operation.call
        };
        if let Some(revocation) = self.revocations.get(&lease).filter(is_earlier) {
            let explanation = format!(
                "The lease had been revoked, at revision {}, when it was given the lock at \
                 revision {given}. Its holder believes that it has a lock which others can take.",
                revocation.reply.revision
            );
            findings.add(dead_lease(lock, revocation, explanation));
        }
    }

    fn queue_at_lock(&self, queue: &Act<'_>, findings: &mut Findings) {
        let (lease, given) = (queue.call.lease, queue.reply.revision);
        let Some(lock) = self.locks.get(&(lease, given)) else {
            return;
        };
        findings.count(ONE_HOLDER, 1);
        match queue.reply.leases.iter().position(|other| *other == lease) {
            Some(0) => {}
            Some(_) => findings.add(Finding::new(
                ONE_HOLDER,
                format!("The lock was given to lease {lease} while another held it."),
                format!(
                    "At revision {given}, where the lock was given, lease {} was first in its queue.",
                    queue.reply.leases[0]
                ),
                [queue.position],
                lock.position,
            )),
            None => {
                let explanation = format!(
                    "At revision {given}, where the lock was given, the lease's key was no longer \
                     in the queue. Its holder believes that it has a lock which others can take."
                );
                findings.add(dead_lease(lock, queue, explanation));
            }
        }
    }

    /// A key that has left the head of the queue never returns there.
    fn guard(&self, update: &Act<'_>, locked: i64, findings: &mut Findings) {
        let (lease, landed) = (update.call.lease, update.reply.revision);
        let held = locked.min(landed)..landed;
        let is_another = |sighting: &&Act<'_>| match sighting.verb {
            Verb::Queue => sighting.reply.leases.first() != Some(&lease),
            _ => sighting.call.lease != lease,
        };
        let revocation = self.revocations.get(&lease).copied();
        let mut unlocks = self.unlocks.range((lease, held.start)..(lease, held.end));
        let sighting = self.sightings.range(held).next_back();
        let loss = (revocation.filter(|revocation| revocation.reply.revision < landed))
            .or(unlocks.next().map(|(_, unlock)| *unlock))
            .or(sighting.map(|(_, sighting)| *sighting).filter(is_another));
        let Some(loss) = loss else { return };
        let lock = self.locks.get(&(lease, locked));
        findings.add(Finding::new(
            GUARDED_WRITE,
            format!("A guarded write landed after lease {lease} had lost the lock."),
            format!(
                "The lease was given the lock at revision {locked}, and no longer had it at \
                 revision {}. Its guard should have stopped the write of revision {landed}.",
                loss.reply.revision
            ),
            lock.into_iter().chain([&loss]).map(|act| act.position),
            update.position,
        ));
    }

    fn lost_update(&self, update: &Act<'_>, after: i64) -> Finding {
        let (lease, replaced) = (update.call.lease, update.reply.written);
        let earlier = || self.acts[..update.position as usize].iter().rev();
        let latest =
            |verb, lease| earlier().find(|act| act.verb == verb && act.call.lease == lease);
        let is_lost = |act: &&Act<'_>| act.did(Verb::Update) && act.reply.revision == replaced;
        let lost = self.acts.iter().find(is_lost);
        let causes = [
            latest(Verb::Lock, lease).filter(|lock| lock.did(Verb::Lock)),
            latest(Verb::Read, lease),
            lost.and_then(|lost| latest(Verb::Lock, lost.call.lease))
                .filter(|lock| lock.did(Verb::Lock)),
            lost,
        ];
        let advice = match update.call.locked {
            Some(_) => "",
            None => " A lock can be lost at any moment, so only a guarded write is safe.",
        };
        Finding::new(
            LOST_UPDATE,
            format!(
                "Lost update: lease {lease} overwrote a value of the counter that it had not read."
            ),
            format!(
                "It added to the counter as of revision {after}, but its write replaced that of \
                 revision {replaced}.{advice}"
            ),
            causes.into_iter().flatten().map(|act| act.position),
            update.position,
        )
    }
}

fn dead_lease(lock: &Act<'_>, evidence: &Act<'_>, explanation: String) -> Finding {
    let summary = format!(
        "The lock was given to lease {}, which had ended.",
        lock.call.lease
    );
    Finding::new(
        LIVE_LEASE,
        summary,
        explanation,
        [evidence.position],
        lock.position,
    )
}
