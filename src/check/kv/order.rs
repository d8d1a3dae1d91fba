//! The rules that revisions alone decide.

use super::calls::Calls;
use super::rules::{COMPACTION, REVISIONS, SERIALIZABLE};
use crate::check::findings::{Finding, Findings, Position};
use crate::history::Outcome;

/// No operation finds the store at an older revision than one that was answered before it began.
pub(super) fn real_time(calls: &Calls<'_>, findings: &mut Findings) {
    for (position, summary) in (0..).zip(&calls.summaries) {
        let (floor, target) = (calls.floor(position), summary.target);
        let mut report = |rule, what: &str, found: &dyn Fn() -> String| {
            findings.report(rule, || {
                let why = format!(
                    "A reply had shown the store at revision {floor}. An operation that began \
                     after that reply {}.",
                    found()
                );
                Finding::new(rule, what, why, summary.after, position)
            });
        };
        match summary.revision {
            _ if !summary.is_linearizable => {}
            Some(revision) if summary.wrote && revision <= floor => {
                report(REVISIONS, "The store's revision went back.", &|| {
                    format!("wrote at revision {revision}")
                })
            }
            Some(revision) if revision < floor => report(
                SERIALIZABLE,
                "A linearizable request saw an old state of the store.",
                &|| format!("was answered from revision {revision}"),
            ),
            _ => {}
        }
        if summary.is_compaction && summary.revision.is_some() {
            // Compacting at the same revision again is refused too.
            below_compaction(calls, position, target.saturating_sub(1), findings);
        }
    }
}

/// Reports an operation that used a revision which had been compacted before it began.
pub(super) fn below_compaction(
    calls: &Calls<'_>,
    by: Position,
    used: i64,
    findings: &mut Findings,
) {
    let summary = calls.summary(by);
    let Some(compaction) = summary.after_compaction.filter(|_| summary.is_linearizable) else {
        return;
    };
    findings.count(COMPACTION, 1);
    let compacted = calls.summary(compaction).target;
    if used < compacted {
        findings.report(COMPACTION, || {
            let why = format!(
                "A compaction at revision {compacted} was acknowledged. A request that began \
                 afterwards needed revision {used}, and was not refused."
            );
            Finding::new(
                COMPACTION,
                "A compaction was undone.",
                why,
                [compaction],
                by,
            )
        });
    }
}

/// Each revision is taken by one write: an acknowledged one, or one of unknown outcome.
///
/// Returns the first revision that two writes took, from which on the writes have no order.
pub(super) fn one_write_each(calls: &Calls<'_>, findings: &mut Findings) -> Option<i64> {
    let unacknowledged = calls.unacknowledged.iter().map(|&(position, _)| position);
    let (failed, unknown): (Vec<_>, Vec<_>) =
        unacknowledged.partition(|&position| calls.operation(position).outcome == Outcome::Fail);
    let mut gaps = 0;
    // The first operation to show the revision before the present one.
    let mut previous: Option<Position> = None;
    for &position in &calls.by_revision {
        let (revision, wrote) = (calls.revision(position), calls.summary(position).wrote);
        let last = previous.map(|previous| calls.revision(previous));
        if wrote && last == Some(revision) {
            findings.add(Finding::new(
                REVISIONS,
                format!("Two writes took revision {revision}."),
                "Each write that changes a key takes a revision of its own. Either one of these \
                 was lost, or the members have different histories.",
                previous,
                position,
            ));
            return Some(revision);
        }
        gaps += last.map_or(0, |last| revision - last - i64::from(wrote));
        let began = |writes: &[Position]| {
            let answered = calls.operation(position).ret;
            writes.partition_point(|&write| calls.operation(write).call < answered)
        };
        let excuses = began(&unknown) as i64;
        if gaps > excuses {
            findings.report(REVISIONS, || {
                let why = format!(
                    "The revision went from {} to {revision}. Up to there, acknowledged writes \
                     leave {gaps} of the revisions unexplained, and only {excuses} of the writes \
                     begun by then have an unknown outcome.",
                    last.unwrap_or_default()
                );
                let since = |&write: &Position| previous.is_some_and(|it| write > it);
                let suspect = failed[..began(&failed)].last().copied().filter(since);
                let causes = previous.into_iter().chain(suspect);
                Finding::new(
                    REVISIONS,
                    "The revision rose without a write.",
                    why,
                    causes,
                    position,
                )
            });
        }
        if last != Some(revision) {
            previous = Some(position);
        }
    }
    None
}
