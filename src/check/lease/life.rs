//! What the operations on one lease show of its birth and its death.

use super::api::{Answer, Call};
use crate::check::findings::Position;
use crate::check::stopped::Stopped;
use crate::history::{History, Operation, Outcome};

const NANOSECONDS: u64 = 1_000_000_000;

/// One operation on a lease.
pub(super) struct Act<'a> {
    pub position: Position,
    pub operation: &'a Operation,
    pub call: Call,
    /// `None` unless it succeeded.
    pub answer: Option<Answer>,
}

impl<'a> Act<'a> {
    /// Fails with the reason if the operation is not a lease's.
    pub fn read(history: &'a History, position: Position) -> Result<Act<'a>, Stopped> {
        let operation = &history.operations()[position as usize];
        let unreadable = || {
            Stopped::Malformed(format!(
                "event {} is no operation on a lease",
                operation.index
            ))
        };
        let call = Call::parse(history.name(operation), history.input(operation));
        let call = call.ok_or_else(unreadable)?;
        let answer = (operation.outcome == Outcome::Ok).then(|| {
            call.answer(history.output(operation))
                .ok_or_else(unreadable)
        });
        Ok(Act {
            position,
            operation,
            call,
            answer: answer.transpose()?,
        })
    }

    pub fn shows_life(&self) -> bool {
        self.answer.as_ref().is_some_and(Answer::shows_life)
    }

    /// Whether it shows that the lease had a key.
    pub fn shows_key(&self) -> bool {
        matches!(self.call, Call::Attach(_) | Call::Read) && self.shows_life()
    }

    /// Whether it revoked the lease for certain.
    pub fn revoked(&self) -> bool {
        self.call == Call::Revoke && self.shows_life()
    }

    /// Whether it took effect, or may have.
    pub fn may_have_worked(&self) -> bool {
        match &self.answer {
            Some(answer) => answer.shows_life(),
            None => self.operation.outcome != Outcome::Fail,
        }
    }

    /// Whether it began after `other`, which succeeded, had ended.
    pub fn follows(&self, other: &Act<'_>) -> bool {
        self.operation.call > other.operation.ret
    }

    /// The time until which it promised the lease. The server began counting no earlier than the
    /// request was sent.
    pub fn promise(&self) -> Option<u64> {
        let Some(Answer::Seconds(seconds @ 1..)) = self.answer else {
            return None;
        };
        let sent = self.operation.time()?;
        Some(sent.saturating_add(u64::from(seconds) * NANOSECONDS))
    }
}

/// The operations on one lease, in order of invocation.
pub(super) struct Life<'a> {
    pub acts: &'a [Act<'a>],
    /// The first operation to end that shows the lease to be gone.
    pub death: Option<&'a Act<'a>>,
    /// The first to end that shows a key.
    pub first_key: Option<&'a Act<'a>>,
    /// The first to end that shows the lease to exist.
    pub birth: Option<&'a Act<'a>>,
}

impl<'a> Life<'a> {
    pub fn new(acts: &'a [Act<'a>]) -> Life<'a> {
        let birth = first_to_end(acts, Act::shows_life);
        let first_key = first_to_end(acts, Act::shows_key);
        // Finding nothing means death only once there has been something to find.
        let shows_death = |act: &Act<'_>| {
            let before = if act.call == Call::Read {
                first_key
            } else {
                birth
            };
            let found_nothing = act.answer.is_some() && !act.shows_life();
            act.revoked() || found_nothing && before.is_some_and(|before| act.follows(before))
        };
        Life {
            acts,
            death: first_to_end(acts, shows_death),
            first_key,
            birth,
        }
    }

    /// Its death, if no client can have caused that.
    pub fn expiry(&self) -> Option<&'a Act<'a>> {
        let may_have_revoked = |act: &&Act<'_>| act.call == Call::Revoke && act.may_have_worked();
        let revocation = self.acts.iter().find(may_have_revoked);
        self.death
            .filter(|death| revocation.is_none_or(|revocation| revocation.follows(death)))
    }

    /// The furthest promise that was asked for before the lease was seen to be gone.
    pub fn promise(&self) -> Option<(&'a Act<'a>, u64)> {
        let is_in_time = |act: &&Act<'_>| self.death.is_none_or(|death| !act.follows(death));
        let promises = self.acts.iter().filter(is_in_time);
        promises
            .filter_map(|act| Some((act, act.promise()?)))
            .max_by_key(|(_, until)| *until)
    }
}

/// The first of the successful operations to end, among those that are `wanted`.
pub(super) fn first_to_end<'a>(
    acts: &'a [Act<'a>],
    wanted: impl Fn(&Act<'a>) -> bool,
) -> Option<&'a Act<'a>> {
    let acts = acts.iter().filter(|act| wanted(act));
    acts.min_by_key(|act| act.operation.ret)
}
