//! A history's operations on the lock, with their values read.

use serde::Deserialize;

use super::api::{Call, Reply, Verb};
use crate::check::findings::Position;
use crate::check::words::list;
use crate::history::{History, Operation, Outcome};

/// One operation.
pub(super) struct Act<'a> {
    pub position: Position,
    pub operation: &'a Operation,
    pub verb: Verb,
    pub call: Call,
    /// Empty unless it succeeded.
    pub reply: Reply,
}

impl<'a> Act<'a> {
    /// `None` if the operation is not a lock's.
    pub fn read(
        history: &'a History,
        position: Position,
        operation: &'a Operation,
    ) -> Option<Self> {
        let verb = Verb::named(history.name(operation))?;
        let reply = match operation.outcome {
            Outcome::Ok => Reply::deserialize(history.output(operation)).ok()?,
            _ => Reply::default(),
        };
        let needs_revision = operation.outcome == Outcome::Ok
            && matches!(verb, Verb::Lock | Verb::Queue | Verb::Update | Verb::Unlock);
        (reply.revision > 0 || !needs_revision).then_some(Act {
            position,
            operation,
            verb,
            call: Call::deserialize(history.input(operation)).ok()?,
            reply,
        })
    }

    /// Whether it has this verb and is known to have taken effect.
    pub fn did(&self, verb: Verb) -> bool {
        self.verb == verb && self.reply.revision > 0
    }

    /// Whether it is an update that its guard stopped.
    pub fn was_stopped(&self, history: &History) -> bool {
        self.verb == Verb::Update
            && self.operation.outcome == Outcome::Fail
            && history.error(self.operation).is_none()
    }
}

/// What an operation of a proof did.
pub(super) fn deed(history: &History, operation: &Operation) -> String {
    let Some(act) = Act::read(history, 0, operation) else {
        return "used the lock".to_owned();
    };
    let (lease, revision) = (act.call.lease, act.reply.revision);
    match act.verb {
        Verb::Grant => format!("asked for lease {lease}"),
        Verb::Lock => format!("was given the lock for lease {lease} at revision {revision}"),
        Verb::Queue if act.reply.leases.is_empty() => {
            format!("found that no lease had the lock at revision {revision}")
        }
        Verb::Queue => format!(
            "found that the lock's queue at revision {revision} was lease {}",
            list(act.reply.leases.iter().map(i64::to_string))
        ),
        Verb::Read => format!(
            "read the counter as {} for lease {lease}",
            act.reply.counter
        ),
        Verb::Update => format!(
            "made {} write of {} for lease {lease} at revision {revision}",
            act.call.locked.map_or("an unguarded", |_| "a guarded"),
            act.call.counter
        ),
        Verb::Unlock => format!("gave up the lock of lease {lease} at revision {revision}"),
        Verb::Revoke => format!("revoked lease {lease} at revision {revision}"),
    }
}
