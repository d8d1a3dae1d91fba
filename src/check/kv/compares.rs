//! A transaction's comparisons, against a store that is known in part.

use std::cmp::Ordering;

use super::api::{Compare, Operand, Relation, Span, Txn};
use super::rules::SERIALIZABLE;
use super::store::Store;
use super::words::{held, quoted};
use crate::check::findings::{Finding, Position};

impl Store<'_> {
    /// Whether all of a transaction's comparisons hold at this revision, if that is known.
    pub(super) fn all_hold(&self, txn: &Txn, at: i64) -> Option<bool> {
        all(txn.compares.iter().map(|compare| self.holds(compare, at)))
    }

    fn holds(&self, compare: &Compare, at: i64) -> Option<bool> {
        let relates = |ordering: Ordering| match compare.is {
            Relation::Equal => ordering.is_eq(),
            Relation::Greater => ordering.is_gt(),
            Relation::Less => ordering.is_lt(),
            Relation::NotEqual => ordering.is_ne(),
        };
        let keys = self.timeline.within(Span::new(&compare.key, &compare.end));
        let versions = keys.iter().map(|&id| self.timeline.known(id, at));
        let mut present = versions
            .filter(|version| version.is_none_or(|version| version.entry().is_some()))
            .peekable();
        if present.peek().is_none() {
            return Some(match &compare.to {
                Operand::Value(_) => false,
                Operand::Version(to) | Operand::Created(to) | Operand::Modified(to) => {
                    relates(0.cmp(to))
                }
            });
        }
        all(present.map(|version| {
            let entry = version?.entry()?;
            Some(relates(match &compare.to {
                Operand::Version(to) => entry.version?.cmp(to),
                Operand::Created(to) => entry.created?.cmp(to),
                Operand::Modified(to) => version?.revision.cmp(to),
                Operand::Value(to) => entry.value.as_deref()?.cmp(to),
            }))
        }))
    }

    /// The finding that a transaction took the branch that its comparisons rule out.
    pub(super) fn wrong_branch(
        &self,
        txn: &Txn,
        at: i64,
        took: bool,
        by: Position,
    ) -> Box<Finding> {
        let deciding = (txn.compares.iter()).filter(|it| self.holds(it, at) == Some(!took));
        let keys = deciding.flat_map(|it| self.timeline.within(Span::new(&it.key, &it.end)));
        let keys: Vec<_> = keys.take(3).map(|id| self.timeline.key(id)).collect();
        let facts: String = (keys.iter())
            .map(|key| format!(" Key {} {}.", quoted(&key.name), held(key.at(at))))
            .collect();
        let (said, truth) = if took {
            ("held", "one did not")
        } else {
            ("failed", "they all held")
        };
        Box::new(Finding::new(
            SERIALIZABLE,
            "A transaction took the wrong branch.",
            format!("It acted as if its comparisons {said}, but at revision {at} {truth}.{facts}"),
            keys.iter().filter_map(|key| key.at(at).source),
            by,
        ))
    }
}

/// False if any is false, and otherwise unknown if any is unknown.
fn all(results: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut so_far = Some(true);
    for result in results {
        match result {
            Some(false) => return result,
            Some(true) => {}
            None => so_far = None,
        }
    }
    so_far
}
