//! What became of each element of one set, in one pass over its reads.

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::sets::{Ending, is_answered_read};
use crate::history::{Data, Function, History, Operation, Outcome, ValueId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// Every read that had to return it did.
    Kept,
    /// Its add was acknowledged, but no read began after that or returned it.
    Unread,
    /// Its add was not acknowledged, and no read returned it.
    Absent,
    /// A read lacked it, and the last read has it.
    Stale,
    /// One node's final read lacks it, and another's has it.
    Uneven,
    /// The same, although that node had caught up.
    Diverged,
    /// The last read lacks it, but the nodes were not all read at the end.
    Doubtful,
    /// Every node's last read lacks it.
    Lost,
    /// A read returned it before any add of it had begun.
    NeverAdded,
    /// A read returned it, and every add of it that had begun failed.
    AddFailed,
}

pub(super) struct Element<'a> {
    pub value: Data<'a>,
    pub fate: Fate,
    /// Its first add that did not fail, or else one that did.
    pub add: Option<&'a Operation>,
    /// The first operation to complete that shows it to be in the set.
    pub known: Option<&'a Operation>,
    /// The first read that returned it although nothing could have added it.
    pub impossible: Option<&'a Operation>,
    /// The first read that began after it was known, and lacks it.
    pub first_miss: Option<&'a Operation>,
    /// The same among the reads after the last that has it.
    pub lasting_miss: Option<&'a Operation>,
    /// The first final read that lacks it.
    pub final_miss: Option<&'a Operation>,
    /// The last read that has it.
    pub last_seen: Option<&'a Operation>,
    /// How many reads there are up to that one.
    reads_passed: usize,
    /// How many of the nodes' last reads have it, and how many of the final ones among those.
    in_last: usize,
    in_final: usize,
    /// How many final reads have it before one lacks it.
    finals_passed: usize,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Scalar(ValueId),
    Compound(String),
}

impl Identity {
    fn of(value: Data) -> Self {
        value
            .id()
            .map_or_else(|| Identity::Compound(value.to_string()), Identity::Scalar)
    }
}

/// Each node's last read of a set. Where nodes are not named, that is the set's last read alone.
struct LastReads<'a> {
    /// Whether each read is one of them.
    marks: Vec<bool>,
    /// Those that are final, in order of call.
    finals: Vec<&'a Operation>,
    /// Where the first of them began, if there is one for every node and the last is final.
    complete_from: Option<u32>,
}

impl<'a> LastReads<'a> {
    fn new(history: &History, reads: &[&'a Operation], ending: &Ending) -> Self {
        let readers = ending.readers.as_ref();
        let mut nodes = HashSet::default();
        let mut marks = vec![false; reads.len()];
        let mut last = Vec::new();
        for (mark, &read) in marks.iter_mut().zip(reads).rev() {
            let node = readers.and(history.node(read));
            *mark = readers
                .zip(node)
                .is_none_or(|(all, node)| all.contains(node))
                && nodes.insert(node);
            last.extend(mark.then_some(read));
        }
        last.reverse();
        let first = last.first().map(|read| read.call);
        last.retain(|read| read.call > ending.quiet_from);
        let is_complete = readers.is_none_or(|all| all.len() == nodes.len() && !last.is_empty());
        LastReads {
            marks,
            finals: last,
            complete_from: first.filter(|_| is_complete && !ending.is_open()),
        }
    }
}

/// The elements of the set whose operations are at `positions`, in order of first mention.
pub(super) fn follow<'a>(
    history: &'a History,
    positions: &[usize],
    ending: &Ending,
) -> Vec<Element<'a>> {
    let operations = || positions.iter().map(|&at| &history.operations()[at]);
    let mut elements = IndexMap::<Identity, Element, RandomState>::default();
    for add in operations().filter(|op| op.function != Function::Read) {
        // Some clients choose the element themselves, and name it only in the completion.
        let value = match history.input(add) {
            unnamed if unnamed.is_nil() && add.outcome != Outcome::Fail => history.output(add),
            value => value,
        };
        let element = elements.entry(Identity::of(value));
        element.or_insert_with(|| Element::new(value)).added_by(add);
    }
    let reads: Vec<_> = operations().filter(|op| is_answered_read(op)).collect();
    let last = LastReads::new(history, &reads, ending);
    for (number, &read) in reads.iter().enumerate() {
        let is_last = last.marks[number];
        for value in history.output(read).items().into_iter().flatten() {
            let element = elements.entry(Identity::of(value));
            let element = element.or_insert_with(|| Element::new(value));
            // A read may list an element twice.
            if element.reads_passed <= number {
                element.seen_by(read, &reads[..number]);
                element.in_last += usize::from(is_last);
                element.in_final += usize::from(is_last && read.call > ending.quiet_from);
                let next_final = last.finals.get(element.finals_passed);
                element.finals_passed +=
                    usize::from(next_final.is_some_and(|next| next.call == read.call));
            }
        }
    }
    let settle = |mut element: Element<'a>| {
        element.lasting_miss = element.miss_among(&reads);
        element.first_miss = element.first_miss.or(element.lasting_miss);
        element.final_miss = last.finals.get(element.finals_passed).copied();
        element.fate = element.judge(&last, ending);
        element
    };
    elements.into_values().map(settle).collect()
}

impl<'a> Element<'a> {
    fn new(value: Data<'a>) -> Self {
        Element {
            value,
            fate: Fate::Absent,
            add: None,
            known: None,
            impossible: None,
            first_miss: None,
            lasting_miss: None,
            final_miss: None,
            last_seen: None,
            reads_passed: 0,
            in_last: 0,
            in_final: 0,
            finals_passed: 0,
        }
    }

    fn added_by(&mut self, add: &'a Operation) {
        let has_failed = |add: &Operation| add.outcome == Outcome::Fail;
        if self
            .add
            .is_none_or(|first| has_failed(first) && !has_failed(add))
        {
            self.add = Some(add);
        }
        if add.outcome == Outcome::Ok {
            self.shown_by(add);
        }
    }

    fn shown_by(&mut self, operation: &'a Operation) {
        if self.known.is_none_or(|known| operation.ret < known.ret) {
            self.known = Some(operation);
        }
    }

    fn seen_by(&mut self, read: &'a Operation, earlier: &[&'a Operation]) {
        if self.first_miss.is_none() {
            self.first_miss = self.miss_among(earlier);
        }
        let is_possible = self
            .add
            .is_some_and(|add| add.outcome != Outcome::Fail && add.call < read.ret);
        if !is_possible {
            self.impossible.get_or_insert(read);
        }
        self.shown_by(read);
        self.last_seen = Some(read);
        self.reads_passed = earlier.len() + 1;
    }

    /// The first of `reads` after its last sighting that had to return it.
    fn miss_among(&self, reads: &[&'a Operation]) -> Option<&'a Operation> {
        let (lacking, known) = (&reads[self.reads_passed..], self.known?.ret);
        lacking
            .get(lacking.partition_point(|read| read.call < known))
            .copied()
    }

    fn judge(&self, last: &LastReads, ending: &Ending) -> Fate {
        if let Some(read) = self.impossible {
            return match self.add {
                Some(add) if add.call < read.ret => Fate::AddFailed,
                _ => Fate::NeverAdded,
            };
        }
        let Some(known) = self.known else {
            return Fate::Absent;
        };
        let is_due = |call: u32| call > known.ret;
        if self.first_miss.is_none() {
            return self.last_seen.map_or(Fate::Unread, |_| Fate::Kept);
        }
        let times = known.completion_time().zip(ending.caught_up_to);
        let is_overdue =
            self.final_miss.is_some() && times.is_some_and(|(known, limit)| known < limit);
        if is_overdue && self.in_final > 0 {
            Fate::Diverged
        } else if self.lasting_miss.is_some()
            && (is_overdue || self.in_last == 0 && last.complete_from.is_some_and(is_due))
        {
            Fate::Lost
        } else if (1..last.finals.len()).contains(&self.in_final)
            && last.finals.iter().all(|read| is_due(read.call))
        {
            Fate::Uneven
        } else if self.in_final == 0 && self.lasting_miss.is_some() {
            Fate::Doubtful
        } else {
            Fate::Stale
        }
    }
}
