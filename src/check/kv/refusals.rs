//! Whether the store was right to refuse a revision.

use super::api::{Call, Request};
use super::calls::{self, Calls};
use super::rules::{COMPACTION, SERIALIZABLE};
use crate::check::findings::{Finding, Findings, Position};
use crate::check::options::ModelOptions;
use crate::check::stopped::Stopped;
use crate::history::{History, Outcome};

const FUTURE: &str = "required revision is a future revision";
const COMPACTED: &str = "required revision has been compacted";

/// The compactions that took effect or may have: when each began, and the greatest up to then.
pub(in crate::check) struct Compactions(Vec<(u32, i64)>);

impl Compactions {
    /// `None` if the store may compact unasked.
    pub fn read(history: &History, promised: &ModelOptions) -> Option<Compactions> {
        if !promised.only_clients_compact {
            return None;
        }
        let (mut begun, mut greatest) = (Vec::new(), 0);
        for operation in history.operations() {
            if operation.outcome != Outcome::Fail
                && history.name(operation) == "compact"
                && let Ok(Some(Call::Compact(compact))) = calls::call(history, operation)
            {
                greatest = compact.revision.max(greatest);
                begun.push((operation.call, greatest));
            }
        }
        Some(Compactions(begun))
    }

    /// Reports operation `by`, which was told that `revision` is gone, if nobody had asked for that.
    pub fn account_for(
        &self,
        history: &History,
        revision: i64,
        by: Position,
        findings: &mut Findings,
    ) {
        let answered = history.operations()[by as usize].ret;
        let begun = &self.0[..self.0.partition_point(|&(call, _)| call < answered)];
        let greatest = begun.last().map_or(0, |&(_, greatest)| greatest);
        findings.count(COMPACTION, 1);
        if revision > 0 && revision >= greatest {
            findings.report(COMPACTION, || {
                let why = format!(
                    "A client was told that revision {revision} had been compacted. By then, no \
                     client had asked for a compaction past that revision, or each was refused."
                );
                let summary = "The store discarded history that it should have kept.";
                Finding::new(COMPACTION, summary, why, None, by)
            });
        }
    }
}

pub(super) fn judge(
    calls: &Calls<'_>,
    compactions: Option<&Compactions>,
    findings: &mut Findings,
) -> Result<(), Stopped> {
    let history = calls.history;
    for (position, operation) in (0..).zip(history.operations()) {
        let error = history.error(operation).unwrap_or_default();
        let is_future = error.contains(FUTURE);
        if !is_future && !error.contains(COMPACTED) {
            continue;
        }
        let named = calls::call(history, operation)?.map_or(Vec::new(), revisions);
        let (Some(&least), Some(&most)) = (named.iter().min(), named.iter().max()) else {
            continue;
        };
        let (summary, floor) = (calls.summary(position), calls.floor(position));
        if !is_future && let Some(compactions) = compactions {
            // Compacting at the same revision again is refused too.
            let gone = least - i64::from(summary.is_compaction);
            compactions.account_for(history, gone, position, findings);
        } else if is_future && summary.is_linearizable && most <= floor {
            findings.report(SERIALIZABLE, || {
                let why = format!(
                    "A reply had shown the store at revision {floor}. An operation that began \
                     after that reply was told that revision {most} lay in the future."
                );
                let what = "A revision that the store had reached was refused as a future one.";
                Finding::new(SERIALIZABLE, what, why, summary.after, position)
            });
        }
    }
    Ok(())
}

/// The revisions that a call names, in any branch.
fn revisions(call: Call) -> Vec<i64> {
    let mut named = Vec::new();
    if let Call::Compact(compact) = call {
        named.push(compact.revision);
    }
    let mut requests = Vec::from_iter(call.into_request());
    while let Some(request) = requests.pop() {
        match request {
            Request::Range(range) => named.push(range.revision),
            Request::Txn(txn) => requests.extend(txn.then.into_iter().chain(txn.otherwise)),
            Request::Put(_) | Request::Delete(_) => {}
        }
    }
    named.retain(|&revision| revision > 0);
    named
}
