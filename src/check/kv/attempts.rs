//! The writes that failed or have an unknown outcome, by what they would have done.

use std::collections::BTreeMap;
use std::ops::Bound;

use foldhash::HashMap;

use super::api::{Delete, Request, Span};
use super::calls::Calls;
use crate::check::findings::Position;
use crate::history::Outcome;

/// What unacknowledged writes would have done to one key.
#[derive(Default)]
pub(super) struct Attempts {
    /// Those, failed or not, that put each value.
    pub puts: HashMap<String, Vec<Position>>,
    /// The first of unknown outcome that puts it.
    pub first_put: Option<Position>,
    /// The first of unknown outcome that puts it and keeps its value.
    pub first_touch: Option<Position>,
    /// The first of unknown outcome that deletes it.
    pub first_delete: Option<Position>,
}

/// The first write of unknown outcome to delete the keys from each entry up to the next.
#[derive(Default)]
pub(super) struct Deletions(BTreeMap<String, Option<Position>>);

impl Deletions {
    pub fn first_of(&self, key: &str) -> Option<Position> {
        let up_to = (Bound::Unbounded, Bound::Included(key));
        *self.0.range::<str, _>(up_to).next_back()?.1
    }

    /// Records a delete that began before all those recorded so far.
    fn add_earlier(&mut self, delete: &Delete, position: Position) {
        let end = match &*delete.end {
            "" => Some(format!("{}\0", delete.key)),
            Span::NO_END => None,
            end if *end <= *delete.key => return,
            end => Some(end.to_owned()),
        };
        if let Some(end) = &end {
            self.0.insert(end.clone(), self.first_of(end));
        }
        let end = end.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let span = (Bound::Included(&*delete.key), end);
        let covered = self.0.range::<str, _>(span).map(|(key, _)| key.clone());
        for key in covered.collect::<Vec<_>>() {
            self.0.remove(&key);
        }
        self.0.insert(delete.key.clone(), Some(position));
    }
}

pub(super) fn collect(calls: &Calls<'_>) -> (BTreeMap<String, Attempts>, Deletions) {
    let (mut keys, mut deletes) = (BTreeMap::<String, Attempts>::new(), Vec::new());
    for &(position, ref request) in &calls.unacknowledged {
        let is_unknown = calls.operation(position).outcome != Outcome::Fail;
        let mut requests = vec![request];
        while let Some(request) = requests.pop() {
            match request {
                Request::Put(put) => {
                    let attempts = keys.entry(put.key.clone()).or_default();
                    if let Some(value) = &put.value {
                        let puts = attempts.puts.entry(value.clone()).or_default();
                        puts.push(position);
                    }
                    if is_unknown {
                        attempts.first_put.get_or_insert(position);
                    }
                    if is_unknown && put.value.is_none() {
                        attempts.first_touch.get_or_insert(position);
                    }
                }
                Request::Delete(delete) if is_unknown => deletes.push((delete, position)),
                Request::Txn(txn) => requests.extend(txn.requests()),
                Request::Delete(_) | Request::Range(_) => {}
            }
        }
    }
    let mut deletions = Deletions::default();
    for (delete, position) in deletes.into_iter().rev() {
        deletions.add_earlier(delete, position);
    }
    (keys, deletions)
}
