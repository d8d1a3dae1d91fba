//! Confirms the edges of a proof against the history itself.
//!
//! It shares no table and no inference with the search, so that a mistake there cannot become a
//! false alarm.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::history::{Data, History, Operation, Outcome, ValueId};

/// The claim that one transaction must come before another.
pub(super) struct Dependency<'a> {
    pub from: &'a Operation,
    pub to: &'a Operation,
    pub reason: Reason<'a>,
    /// What shows that `to` committed, if it was not acknowledged.
    pub seen: Option<Sighting<'a>>,
}

#[derive(Clone, Copy)]
pub(super) enum Reason<'a> {
    /// `from` appended the element that was sighted, and `to` appended `later`, which that read
    /// shows further on or not at all.
    WriteWrite {
        earlier: Sighting<'a>,
        later: ValueId,
    },
    /// `to` read an element that `from` appended.
    WriteRead { key: Data<'a>, element: ValueId },
    /// `from` read the key without an element that `to` appended.
    ReadWrite { key: Data<'a>, element: ValueId },
    /// One process saw `from` succeed and then invoked `to`.
    Process,
    /// `from` succeeded before `to` was invoked.
    Realtime,
}

/// A read that shows an element.
#[derive(Clone, Copy)]
pub(super) struct Sighting<'a> {
    pub reader: &'a Operation,
    pub key: Data<'a>,
    pub element: ValueId,
}

/// Whether the dependencies form a cycle of committed transactions, and the history forces each.
pub(super) fn is_cycle<'a>(history: &History, cycle: impl Iterator<Item = Dependency<'a>>) -> bool {
    let (mut record, mut cycle) = (Record::new(history), cycle.peekable());
    let Some(start) = cycle.peek().map(|first| first.from) else {
        return false;
    };
    let end = cycle.try_fold(start, |reached, dependency| {
        let holds = std::ptr::eq(reached, dependency.from)
            && !std::ptr::eq(dependency.from, dependency.to)
            && is_committed(&mut record, &dependency)
            && is_forced(&mut record, &dependency);
        holds.then_some(dependency.to)
    });
    end.is_some_and(|end| std::ptr::eq(end, start))
}

fn is_committed(record: &mut Record<'_>, Dependency { to, seen, .. }: &Dependency<'_>) -> bool {
    match to.outcome {
        Outcome::Ok => true,
        Outcome::Fail => false,
        Outcome::Info | Outcome::Open => seen.is_some_and(
            |Sighting {
                 reader,
                 key,
                 element,
             }| {
                record.appended(to, key, element)
                    && record.read(reader, key, |list| list.contains(&element))
            },
        ),
    }
}

fn is_forced(
    record: &mut Record<'_>,
    &Dependency {
        from, to, reason, ..
    }: &Dependency<'_>,
) -> bool {
    let completed_first = from.outcome == Outcome::Ok && from.ret < to.call;
    match reason {
        Reason::WriteWrite {
            earlier:
                Sighting {
                    reader,
                    key,
                    element,
                },
            later,
        } => {
            let first_of_both =
                |list: &[ValueId]| list.iter().copied().find(|&e| e == element || e == later);
            record.appended(from, key, element)
                && record.appended(to, key, later)
                && element != later
                && record.read(reader, key, |list| first_of_both(list) == Some(element))
        }
        Reason::WriteRead { key, element } => {
            record.appended(from, key, element)
                && record.read(to, key, |list| list.contains(&element))
        }
        Reason::ReadWrite { key, element } => {
            record.appended(to, key, element)
                && record.read(from, key, |list| !list.contains(&element))
        }
        Reason::Process => completed_first && from.process == to.process,
        Reason::Realtime => completed_first,
    }
}

/// A key's id, or the text of one that has none.
type KeyName = Result<ValueId, String>;

fn key_name(key: Data<'_>) -> KeyName {
    key.id().ok_or_else(|| key.to_string())
}

fn items(data: Data<'_>) -> impl Iterator<Item = Data<'_>> {
    data.items().into_iter().flatten()
}

/// Answers what a transaction did to a key.
struct Record<'a> {
    history: &'a History,
    /// The steps of each long transaction by key, since one of them can bear out many edges.
    long: HashMap<u32, HashMap<Option<KeyName>, SmallVec<Data<'a>, 1>>>,
}

impl<'a> Record<'a> {
    const LONG: usize = 32;

    fn new(history: &'a History) -> Self {
        Record {
            history,
            long: HashMap::default(),
        }
    }

    fn appended(&mut self, operation: &Operation, key: Data<'_>, element: ValueId) -> bool {
        let mut arguments = self
            .arguments(operation, "append", key)
            .into_iter()
            .flatten();
        arguments.any(|argument| argument.id() == Some(element))
    }

    /// Whether the transaction succeeded, and read from the key a list that passes the test.
    fn read(
        &mut self,
        operation: &Operation,
        key: Data<'_>,
        test: impl Fn(&[ValueId]) -> bool,
    ) -> bool {
        let elements = |list: Option<Data<'_>>| -> Vec<ValueId> {
            list.into_iter()
                .flat_map(items)
                .filter_map(Data::id)
                .collect()
        };
        let mut lists = self.arguments(operation, "r", key).into_iter();
        operation.outcome == Outcome::Ok && lists.any(|list| test(&elements(list)))
    }

    /// The third part, if any, of each step with this verb and key.
    fn arguments(
        &mut self,
        operation: &Operation,
        verb: &str,
        key: Data<'_>,
    ) -> Vec<Option<Data<'a>>> {
        let value = match (operation.outcome, self.history.input(operation)) {
            (outcome, input) if outcome != Outcome::Ok && !input.is_nil() => input,
            _ => self.history.output(operation),
        };
        let (wanted, key_of) = (Some(key_name(key)), |step| items(step).nth(1).map(key_name));
        if !self.long.contains_key(&operation.call) && items(value).count() >= Self::LONG {
            let by_key = self.long.entry(operation.call).or_default();
            items(value).for_each(|step| by_key.entry(key_of(step)).or_default().push(step));
        }
        let mut steps: Vec<_> = match self.long.get(&operation.call) {
            Some(by_key) => by_key
                .get(&wanted)
                .map_or(Vec::new(), |steps| steps.to_vec()),
            None => items(value).collect(),
        };
        steps.retain(|&step| {
            items(step).next().and_then(Data::as_str) == Some(verb) && key_of(step) == wanted
        });
        steps.into_iter().map(|step| items(step).nth(2)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{ReadOptions, read};

    /// Each claim is tried between every two transactions, and must hold for exactly the pairs given.
    #[test]
    fn only_what_the_history_forces_is_confirmed() {
        let text = "
            {:process 0 :type :invoke :f :txn :value [[:append 9 1]]}
            {:process 1 :type :invoke :f :txn :value [[:append 9 2]]}
            {:process 0 :type :ok :f :txn :value [[:append 9 1]]}
            {:process 1 :type :info :f :txn :value [[:append 9 2]]}
            {:process 0 :type :invoke :f :txn :value [[:r 9 nil]]}
            {:process 2 :type :invoke :f :txn :value [[:r 9 nil]]}
            {:process 3 :type :invoke :f :txn :value [[:r 9 nil] [:append 9 3]]}
            {:process 0 :type :ok :f :txn :value [[:r 9 [1 2]]]}
            {:process 2 :type :ok :f :txn :value [[:r 9 [1]]]}
            {:process 3 :type :fail :f :txn :value [[:r 9 nil] [:append 9 3]]}";
        let history = read(text.as_bytes(), &ReadOptions::default()).unwrap();
        let operations = history.operations();
        let step = history
            .input(&operations[0])
            .items()
            .unwrap()
            .next()
            .unwrap();
        let key = step.items().unwrap().nth(1).unwrap();
        let [one, two] = [1, 2].map(|number| history.find(&number.into()).unwrap());
        let sighting = |reader: usize, element| Sighting {
            reader: &operations[reader],
            key,
            element,
        };
        let dependency = |from: usize, to: usize, reason, seen| Dependency {
            from: &operations[from],
            to: &operations[to],
            reason,
            seen,
        };
        let claims: [(Reason<'_>, &[(usize, usize)]); 7] = [
            (
                Reason::WriteWrite {
                    earlier: sighting(2, one),
                    later: two,
                },
                &[(0, 1)],
            ),
            (
                Reason::WriteWrite {
                    earlier: sighting(2, two),
                    later: one,
                },
                &[],
            ),
            (
                Reason::WriteWrite {
                    earlier: sighting(4, one),
                    later: two,
                },
                &[],
            ),
            (Reason::WriteRead { key, element: two }, &[(1, 2)]),
            (Reason::ReadWrite { key, element: two }, &[(3, 1)]),
            (Reason::Process, &[(0, 2)]),
            (Reason::Realtime, &[(0, 2), (0, 3), (0, 4)]),
        ];
        for (reason, expected) in claims {
            let pairs = (0..5).flat_map(|from| (0..5).map(move |to| (from, to)));
            let forced = pairs.filter(|&(from, to)| {
                is_forced(
                    &mut Record::new(&history),
                    &dependency(from, to, reason, None),
                )
            });
            assert_eq!(forced.collect::<Vec<_>>(), expected);
        }

        let committed = |to, seen| {
            is_committed(
                &mut Record::new(&history),
                &dependency(0, to, Reason::Realtime, seen),
            )
        };
        assert!(committed(2, None) && committed(1, Some(sighting(2, two))));
        assert!(
            !committed(1, None) && !committed(1, Some(sighting(3, two))) && !committed(4, None)
        );
        assert!(!is_cycle(
            &history,
            [dependency(0, 2, Reason::Process, None)].into_iter()
        ));
    }
}
