//! The rules that one lease must keep, each with its proof.

use std::collections::{BTreeMap, BTreeSet};

use super::api::{Answer, Call};
use super::life::{Act, Life, first_to_end};
use crate::check::findings::Finding;
use crate::check::words::seconds;
use crate::history::Period;

pub(super) const PROMISED_TIME: &str = "promised-time";
pub(super) const REVOCATION: &str = "revocation";
pub(super) const STAYS_DEAD: &str = "stays-dead";
pub(super) const ATTACHED_KEYS: &str = "attached-keys";

/// The first breach of each rule by the lease with this name.
pub(super) fn breaches(
    life: &Life<'_>,
    name: &str,
    periods: &[Period],
) -> impl Iterator<Item = Finding> {
    let others = [revocation, stays_dead, attached_keys].into_iter();
    let others = others.filter_map(move |rule| rule(life, name));
    promised_time(life, name, periods).into_iter().chain(others)
}

/// The highest rate at which any node's clock ran between two times, and at least 1.
fn fastest_clock(periods: &[Period], from: u64, to: u64) -> f64 {
    let begun = |time| periods.partition_point(|period| period.time <= Some(time));
    // A fault is recorded a little after it has begun, so the next period counts too.
    let during = periods.iter().take(begun(to) + 1);
    let during = during.skip(begun(from).saturating_sub(1));
    let rate = |step: &String| {
        step.strip_prefix("clock ")?
            .split_once("x ")?
            .0
            .parse()
            .ok()
    };
    let steps = during.flat_map(|period| &period.faults.active);
    steps.filter_map(rate).fold(1.0, f64::max)
}

/// A new leader may extend a lease at will, so only an early end can be a violation.
/// A server can only count by its own clock, so one that was made to run fast shortens the promise.
fn promised_time(life: &Life<'_>, name: &str, periods: &[Period]) -> Option<Finding> {
    let (death, (promise, until)) = (life.expiry()?, life.promise()?);
    let seen = death.operation.completion_time();
    let seen = seen.filter(|&seen| seen < until)?;
    let sent = promise.operation.time().unwrap_or_default();
    let length = until.saturating_sub(sent) as f64 / fastest_clock(periods, sent, seen);
    let until = until.min(sent.saturating_add(length as u64));
    let key = life.first_key.filter(|_| death.call == Call::Read);
    (seen < until).then(|| {
        Finding::new(
            PROMISED_TIME,
            format!(
                "Early expiry: lease {name} was gone {} before its promised time.",
                seconds(until - seen)
            ),
            format!(
                "The request of event {} was sent at {}, and its answer promised the lease until \
                 at least {}. By {}, {} gone, and no client had revoked it.",
                promise.operation.index,
                seconds(sent),
                seconds(until),
                seconds(seen),
                key.map_or("the lease was", |_| "its keys were"),
            ),
            key.into_iter().chain([promise]).map(|act| act.position),
            death.position,
        )
    })
}

fn revocation(life: &Life<'_>, name: &str) -> Option<Finding> {
    let revocation = first_to_end(life.acts, Act::revoked)?;
    let survivor = first_to_end(life.acts, |act| act.shows_key() && act.follows(revocation))?;
    Some(Finding::new(
        REVOCATION,
        format!("A key outlived the revocation of lease {name}."),
        format!(
            "The revocation of event {} was acknowledged before event {} began, and yet the lease \
             then had a key.",
            revocation.operation.index, survivor.operation.index
        ),
        [revocation.position],
        survivor.position,
    ))
}

fn stays_dead(life: &Life<'_>, name: &str) -> Option<Finding> {
    let death = life.death?;
    let is_revival = |act: &Act<'_>| {
        let is_other_rule = death.revoked() && act.shows_key();
        act.shows_life() && act.follows(death) && !is_other_rule
    };
    let Some(revival) = first_to_end(life.acts, is_revival) else {
        let mut revocations = life.acts.iter().filter(|act| act.revoked());
        let (first, second) = (revocations.next()?, revocations.next()?);
        return Some(Finding::new(
            STAYS_DEAD,
            format!("Lease {name} was revoked twice."),
            "Both revocations found the lease, but the first to take effect had ended it.",
            [first.position],
            second.position,
        ));
    };
    let existence = match death.call {
        Call::Read => life.first_key,
        _ => life.birth.filter(|_| !death.revoked()),
    };
    Some(Finding::new(
        STAYS_DEAD,
        format!("Lease {name} was alive after its end."),
        format!(
            "Event {} had shown that the lease was gone before event {} began and found it alive. \
             A lease is granted only once.",
            death.operation.index, revival.operation.index
        ),
        existence.into_iter().chain([death]).map(|act| act.position),
        revival.position,
    ))
}

/// A read that finds any key finds the lease alive, and so must find them all.
fn attached_keys(life: &Life<'_>, name: &str) -> Option<Finding> {
    let (mut attached, mut first_seen) = (BTreeMap::new(), BTreeMap::<i64, &Act<'_>>::new());
    for act in life.acts {
        let shown = match (&act.call, &act.answer) {
            (Call::Attach(key), _) if act.may_have_worked() => {
                attached.entry(*key).or_insert(act);
                &std::slice::from_ref(key)[..usize::from(act.shows_life())]
            }
            (_, Some(Answer::Keys(keys))) => keys,
            _ => continue,
        };
        for &key in shown {
            let first = first_seen.entry(key).or_insert(act);
            if act.operation.ret < first.operation.ret {
                *first = act;
            }
        }
    }
    let mut first_seen: Vec<_> = first_seen.into_iter().collect();
    first_seen.sort_by_key(|(_, act)| act.operation.ret);
    life.acts.iter().find_map(|read| {
        let found: BTreeSet<_> = match &read.answer {
            Some(Answer::Keys(keys)) if !keys.is_empty() => keys.iter().collect(),
            _ => return None,
        };
        let is_stray = |key: &&&i64| attached.get(key).is_none_or(|act| act.follows(read));
        if let Some(key) = found.iter().find(is_stray) {
            let refused = life.acts.iter().find(|act| act.call == Call::Attach(**key));
            return Some(Finding::new(
                ATTACHED_KEYS,
                format!("Lease {name} had a key that was never attached."),
                format!("No operation can have attached key {key} before the read found it."),
                refused.map(|act| act.position),
                read.position,
            ));
        }
        let mut known = first_seen.iter().take_while(|(_, act)| read.follows(act));
        let (key, shown) = known.find(|(key, _)| !found.contains(key))?;
        Some(Finding::new(
            ATTACHED_KEYS,
            format!("Lease {name} lost one key and kept others."),
            format!(
                "Key {key} was there before the read began. The read did not find it, although \
                 a lease's keys all go at once."
            ),
            [shown.position],
            read.position,
        ))
    })
}
