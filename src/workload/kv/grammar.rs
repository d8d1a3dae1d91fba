//! Draws requests from the grammar of the API, with arguments near what the store holds.

use std::ops::Range as Numbers;
use std::rc::Rc;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::features::Feature;
use super::store::Store;
use crate::check::kv::{
    Call, Compact, Compare, Delete, Field, Operand, Put, Range, Relation, Request, Span, Txn,
};
use crate::workload::definition::chance;

/// The most keys in one range, so that a reply stays small however many keys there are.
const MAX_SPAN: usize = 8;
const MAX_DEPTH: usize = 2;

/// One client's choices.
pub(in crate::workload) struct Grammar {
    pub store: Rc<Store>,
    pub chance: ChaCha8Rng,
    /// Whether it belongs to the load, and not to a plan.
    pub is_load: bool,
}

/// What the requests of one transaction may be.
#[derive(Clone)]
struct Scope {
    writes: bool,
    depth: usize,
    /// The keys that the branch changes already. etcd refuses to change one twice.
    changed: Vec<Numbers<usize>>,
}

impl Grammar {
    pub fn new(store: Rc<Store>, client: usize) -> Grammar {
        Grammar {
            chance: chance(store.seed, client),
            is_load: client < store.clients,
            store,
        }
    }

    /// True once in so many times, if the feature is on.
    pub fn sometimes(&mut self, feature: Feature, times: u32) -> bool {
        self.store.features.has(feature) && self.one_in(times)
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.chance.random_ratio(1, times)
    }

    pub fn call(&mut self) -> Call {
        if self.sometimes(Feature::Compaction, 60) {
            let revision = self.past_revision();
            Call::Compact(Compact {
                revision,
                physical: self.one_in(4),
            })
        } else if self.sometimes(Feature::Defragment, 500)
            && self.one_in(1 + (self.store.head.get() / 2000) as u32)
        {
            // Rarer as the run goes on, since each stalls its member however high the rate is.
            Call::Defragment
        } else if self.sometimes(Feature::Transactions, 3) {
            let writes = !self.one_in(4);
            Call::Txn(self.txn(&mut Scope {
                writes,
                depth: 0,
                changed: Vec::new(),
            }))
        } else if self.one_in(2) {
            let serializable = self.sometimes(Feature::SerializableReads, 8);
            Call::Range(Range {
                serializable,
                ..self.range(true)
            })
        } else {
            self.write().0.into()
        }
    }

    /// The numbers of some keys that lie together, and the `key` and `end` that name them.
    fn numbered_span(&mut self, times: u32) -> (Numbers<usize>, String, String) {
        let first = self.chance.random_range(0..self.store.keys);
        if !self.sometimes(Feature::Ranges, times) {
            return (first..first + 1, self.store.key(first), String::new());
        }
        let end = self
            .store
            .keys
            .min(first + self.chance.random_range(1..=MAX_SPAN));
        (first..end, self.store.key(first), self.store.key(end))
    }

    /// A key, a range, a prefix, or all keys from one on.
    pub fn span(&mut self) -> (String, String) {
        let (numbers, key, end) = self.numbered_span(2);
        if end.is_empty() || numbers.end < self.store.keys || self.one_in(2) {
            (key, end)
        } else if self.store.keys <= MAX_SPAN && !self.one_in(3) {
            ("k".into(), "l".into())
        } else {
            (key, Span::NO_END.into())
        }
    }

    /// A revision that the store has reached, mostly a recent one that has not been compacted.
    pub fn past_revision(&mut self) -> i64 {
        let (head, compacted) = (self.store.head.get(), self.store.compacted.get());
        let reach = *[1, 4, 20, 200].choose(&mut self.chance).expect("not empty");
        let oldest = if self.sometimes(Feature::Refusals, 8) {
            1
        } else {
            compacted
        };
        (head - self.chance.random_range(0..reach)).max(oldest)
    }

    pub fn future_revision(&mut self) -> i64 {
        self.store.head.get() + self.chance.random_range(1..100)
    }

    fn range(&mut self, may_name_revision: bool) -> Range {
        let (key, end) = self.span();
        let mut range = Range {
            key,
            end,
            ..Range::default()
        };
        if may_name_revision && self.sometimes(Feature::PastReads, 4) {
            range.revision = if self.sometimes(Feature::Refusals, 16) {
                self.future_revision()
            } else {
                self.past_revision()
            };
        }
        if !self.sometimes(Feature::RangeOptions, 2) {
            return range;
        }
        if self.one_in(2) {
            range.limit = self.chance.random_range(1..4);
        }
        if self.one_in(2) {
            use Field::{Created, Key, Modified, Value, Version};
            range.sort = *[Key, Version, Created, Modified, Value]
                .choose(&mut self.chance)
                .expect("not empty");
            range.descending = self.one_in(2);
        }
        for bound in range.modified.iter_mut().chain(&mut range.created) {
            if self.one_in(12) {
                *bound = self.past_revision();
            }
        }
        (range.keys_only, range.count_only) = (self.one_in(6), self.one_in(8));
        range
    }

    /// A put or a delete, and the numbers of its keys.
    fn write(&mut self) -> (Request, Numbers<usize>) {
        let previous = self.one_in(3);
        if self.sometimes(Feature::Deletes, 5) {
            let (numbers, key, end) = self.numbered_span(4);
            return (Request::Delete(Delete { key, end, previous }), numbers);
        }
        let number = self.chance.random_range(0..self.store.keys);
        // A put that keeps its value is refused if the key does not exist.
        let value = (!self.sometimes(Feature::Refusals, 25)).then(|| self.store.new_value());
        let key = self.store.key(number);
        (
            Request::Put(Put {
                key,
                value,
                previous,
            }),
            number..number + 1,
        )
    }

    fn txn(&mut self, scope: &mut Scope) -> Txn {
        let compares = (0..self.how_many()).map(|_| self.compare()).collect();
        let mut other = scope.clone();
        let (mut then, otherwise) = match self.sometimes(Feature::BareComparisons, 3) {
            true => Default::default(),
            false => (self.branch(scope), self.branch(&mut other)),
        };
        scope.changed.extend(other.changed);
        if then.is_empty()
            && otherwise.is_empty()
            && !self.store.features.has(Feature::BareComparisons)
        {
            then.push(Request::Range(self.range(false)));
        }
        Txn {
            compares,
            then,
            otherwise,
        }
    }

    /// Mostly one or two, sometimes none, and now and then a dozen.
    fn how_many(&mut self) -> usize {
        let most = if self.one_in(30) { 12 } else { 3 };
        self.chance
            .random_range(0..=most)
            .min(self.chance.random_range(1..=most))
    }

    fn branch(&mut self, scope: &mut Scope) -> Vec<Request> {
        let mut requests = Vec::new();
        for _ in 0..self.how_many() {
            if scope.depth < MAX_DEPTH && self.sometimes(Feature::Nesting, 10) {
                scope.depth += 1;
                requests.push(Request::Txn(self.txn(scope)));
                scope.depth -= 1;
            } else if !scope.writes || self.one_in(3) {
                let may_name_revision =
                    !scope.writes || self.store.features.has(Feature::PastReadsInWrites);
                requests.push(Request::Range(self.range(may_name_revision)));
            } else {
                let (request, keys) = self.write();
                if scope
                    .changed
                    .iter()
                    .all(|it| it.end <= keys.start || keys.end <= it.start)
                {
                    if matches!(request, Request::Put(_)) && self.sometimes(Feature::Refusals, 100)
                    {
                        requests.push(request.clone());
                    }
                    scope.changed.push(keys);
                    requests.push(request);
                }
            }
        }
        requests
    }

    fn compare(&mut self) -> Compare {
        let (_, key, end) = self.numbered_span(6);
        let seen = self.store.last_seen(&key);
        let to = match self.chance.random_range(0..5) {
            0 => Operand::Version(self.chance.random_range(0..4)),
            1 => Operand::Version(seen.version),
            2 => Operand::Created(seen.created),
            3 => Operand::Modified(seen.modified),
            _ => Operand::Value(seen.value),
        };
        let (is, _) = *Relation::ALL.choose(&mut self.chance).expect("not empty");
        Compare { key, end, is, to }
    }
}
