//! The longest time without a successful write.

use std::ops::Range;
use std::time::Duration;

use itertools::Itertools;

use super::clock::Clock;
use super::leaders::reigns;
use super::requests::{is_false_compare, milliseconds};
use crate::analysis::stored::StoredRun;
use crate::history::{Operation, Outcome, Period};
use crate::store::Manifest;
use crate::store::figures::Outage;

const SECOND: u64 = 1_000_000_000;
/// With no request open for this long, the load was off.
const IDLE: u64 = SECOND;
/// A fault that ended this shortly before an outage may have caused it.
const JUST_BEFORE: u64 = 3 * SECOND;

/// From one acknowledged write to the next, on any node. If the load was off before the next write
/// was tried, the time counts from when it resumed.
pub(super) fn longest(run: &StoredRun, clock: &Clock, periods: &[Period]) -> Option<Outage> {
    let (during, ended) = longest_gap(run).filter(|_| clock.timed)?;
    let current = |time| {
        let begun = periods.partition_point(|period| period.time.unwrap_or(0) <= time);
        begun.saturating_sub(1)
    };
    let (first, last) = (current(during.start), current(during.end));
    let active = |periods: &[Period]| -> Vec<String> {
        let steps = periods.iter().flat_map(|period| &period.faults.active);
        steps.unique().cloned().collect()
    };
    let faults = active(&periods[first..=last.max(first)]);
    let faults_before = match faults.is_empty() {
        true => active(&periods[current(during.start.saturating_sub(JUST_BEFORE))..first]),
        false => Vec::new(),
    };
    let reigns = reigns(&run.beliefs);
    let leader = |time| {
        // The first poll comes just after the history begins.
        let reign = reigns.iter().rfind(|reign| reign.time <= time);
        reign.or(reigns.first()).map(|reign| reign.node.clone())
    };
    // A new leader may serve a write before the next poll sees it.
    let poll_lag = (during.end - during.start).min(SECOND);
    let poll = (run.results.run.as_ref()).map_or(Duration::ZERO, Manifest::leader_poll);
    let has_been_polled = poll.as_nanos() <= poll_lag.into();
    Some(Outage {
        start_ms: clock.at(during.start),
        length_ms: milliseconds(during.end - during.start),
        ended,
        faults,
        faults_before,
        leader_before: leader(during.start),
        leader_after: leader(during.end.saturating_add(poll_lag))
            .filter(|_| ended && has_been_polled),
    })
}

/// The gap, and whether a successful write ended it.
fn longest_gap(run: &StoredRun) -> Option<(Range<u64>, bool)> {
    let (history, changes) = (&run.history, run.changes());
    let span = |op: &Operation| {
        let start = op.time()?;
        Some(start..op.completion_time().unwrap_or(start).max(start))
    };
    // Each write's end, and when the load last resumed before it.
    let (mut writes, mut resumed, mut busy_until) = (Vec::new(), None, 0u64);
    for op in history.operations() {
        let Range { start, end } = span(op)?;
        if resumed.is_none() || start > busy_until.saturating_add(IDLE) {
            resumed = Some(start);
        }
        busy_until = busy_until.max(end);
        if changes(op) && !is_false_compare(history, op) {
            writes.push((end, resumed?, op.outcome == Outcome::Ok));
        }
    }
    writes.sort_unstable();
    let mut last_success = 0;
    let gaps = writes.split_inclusive(|(.., is_ok)| *is_ok);
    let gaps = gaps.filter_map(|tries| {
        let resumed = tries.iter().map(|(_, resumed, _)| *resumed).min()?;
        let (end, _, is_ok) = *tries.last()?;
        let start = std::mem::replace(&mut last_success, end).max(resumed);
        Some((start.min(end)..end, is_ok))
    });
    gaps.min_by_key(|(gap, _)| std::cmp::Reverse(gap.end - gap.start))
}
