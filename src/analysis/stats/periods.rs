//! How the cluster fared in each period: who served, and how soon it had a leader and recovered.

use std::collections::BTreeMap;

use super::leaders::{claims, reigns};
use super::requests::{Answer, is_false_compare};
use crate::check::recognise;
use crate::history::{History, Operation, Period};
use crate::store::{Availability, Belief, Served, Side};

/// A request that has waited this long when its node changes sides was stalled, not merely in flight.
const STALL_NS: u64 = 250_000_000;
/// An operation that never completes crosses every later period, and its own outcome judges it as well.
const MOST_CROSSED: usize = 64;

/// The figures of one [`Period`].
#[derive(Clone, Debug, Default)]
pub struct PeriodStats<'a> {
    /// Of the requests that began in it, whatever their node.
    pub all: Availability,
    /// The same for each node that was asked.
    pub nodes: BTreeMap<&'a str, Served>,
    /// The first leader that it led to, and after how many nanoseconds.
    pub new_leader: Option<(&'a str, u64)>,
    /// After a heal: nanoseconds until every node that was asked had served a change.
    pub recovery: Option<u64>,
}

/// The figures of each of `periods`, in a cluster of `nodes`.
pub fn period_stats<'a>(
    history: &'a History,
    beliefs: &'a [Belief],
    periods: &[Period],
    nodes: &[String],
) -> Vec<PeriodStats<'a>> {
    let model = recognise(history).ok();
    let changes = |op| model.is_some_and(|model| (model.access)(history, op).changes);
    let mut stats = Vec::new();
    let mut later = history.operations();
    for (at, period) in periods.iter().enumerate() {
        let next = periods.get(at + 1);
        let ops;
        (ops, later) = later
            .split_at(later.partition_point(|op| next.is_none_or(|next| op.call < next.position)));
        let mut figures = PeriodStats::default();
        let mut first_writes = BTreeMap::new();
        for op in ops.iter().filter(|op| !is_false_compare(history, op)) {
            let side = |period: &Period| period.side(history.node(op).unwrap_or_default(), nodes);
            let mut crossed = periods[at + 1..]
                .iter()
                .take_while(|later| later.position < op.ret)
                .take(MOST_CROSSED);
            let change = crossed.find(|later| side(later) != side(period));
            let Some(served) = was_served(history, op, change) else {
                continue;
            };
            let tally = Availability {
                served: served.into(),
                asked: 1,
            };
            figures.all += tally;
            if let Some(node) = history.node(op) {
                let served = figures.nodes.entry(node).or_default();
                *if changes(op) {
                    &mut served.writes
                } else {
                    &mut served.reads
                } += tally;
            }
            // Reads prove nothing here: a node that is still cut off serves stale ones.
            if changes(op) {
                let first = first_writes.entry(history.node(op)).or_insert(u64::MAX);
                *first = op
                    .completion_time()
                    .filter(|_| served)
                    .unwrap_or(u64::MAX)
                    .min(*first);
            }
        }
        if at > 0 && period.faults.active.is_empty() {
            let last = first_writes
                .into_values()
                .max()
                .filter(|time| *time < u64::MAX);
            figures.recovery = last
                .zip(period.time)
                .map(|(last, healed)| last.saturating_sub(healed));
        }
        stats.push(figures);
    }
    let began = |period: &Period| period.time.unwrap_or(0);
    let period_at = |time| {
        let begun = periods.partition_point(|period| began(period) <= time);
        begun.saturating_sub(1)
    };
    let claims: Vec<_> = claims(beliefs).collect();
    for &[old, new] in reigns(beliefs).array_windows() {
        // The election may end long after the old leader fell, when its fault is already over.
        let earlier = &claims[..claims.partition_point(|(claim, _)| claim.time < new.time)];
        let fell = match earlier.iter().rfind(|(claim, _)| claim.node == old.node) {
            Some((claim, false)) => period_at(claim.time),
            _ => period_at(new.time),
        };
        // Faults overlap, so the cause is the one that first took the old leader's majority away.
        let is_deposing = |at: &usize| {
            matches!(
                periods[*at].side(&old.node, nodes),
                Side::Minority | Side::Stopped
            )
        };
        let cause = (fell..=period_at(new.time))
            .find(is_deposing)
            .and_then(|at| (0..=at).rev().take_while(is_deposing).last())
            .unwrap_or(fell);
        stats[cause]
            .new_leader
            .get_or_insert((&new.node, new.time.saturating_sub(began(&periods[cause]))));
    }
    stats
}

/// Whether `op` was served before the `change` that put its node on another side, if one came while
/// it was open. `None` if it was merely in flight then.
fn was_served(history: &History, op: &Operation, change: Option<&Period>) -> Option<bool> {
    let served = Answer::of(history, op) == Answer::Served;
    let Some(change) = change else {
        return Some(served);
    };
    let waited = change
        .time
        .zip(op.time())
        .map(|(end, start)| end.saturating_sub(start));
    waited
        .map_or(!served, |waited| waited >= STALL_NS)
        .then_some(false)
}

/// Availability over all periods, for each side that a node was on when it was asked.
pub fn by_side<'a>(
    periods: &[Period],
    stats: &[PeriodStats<'a>],
    nodes: &[String],
) -> BTreeMap<(Side, &'a str), Served> {
    let mut sides = BTreeMap::<_, Served>::new();
    for (period, figures) in periods.iter().zip(stats) {
        for (node, tallies) in &figures.nodes {
            *sides.entry((period.side(node, nodes), *node)).or_default() += *tallies;
        }
    }
    sides
}
