//! A history's operations, sorted into its sets.

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::check::Recovery;
use crate::history::{Function, History, Operation, Outcome, ValueId};

/// Maelstrom's broadcast workload is a set under another name.
pub(super) fn is_add(name: &str) -> bool {
    matches!(name, "add" | "broadcast")
}

/// Whether an operation is an add, or a read whose result is a collection or nil.
pub(super) fn belongs(history: &History, operation: &Operation) -> bool {
    if operation.function != Function::Read {
        return is_add(history.name(operation));
    }
    let result = history.output(operation);
    operation.outcome != Outcome::Ok || result.is_nil() || result.items().is_some()
}

/// The positions of each set's operations, in order of invocation.
pub(super) type Sets = IndexMap<ValueId, Vec<usize>, RandomState>;

pub(super) fn is_answered_read(operation: &Operation) -> bool {
    operation.function == Function::Read && operation.outcome == Outcome::Ok
}

/// What the whole history says about which reads of a set are its final ones.
pub(super) struct Ending<'a> {
    /// The nodes whose last reads count. Absent unless every read names its node.
    pub readers: Option<HashSet<&'a str>>,
    /// Where the final reads may begin: after the last add, and the last fault before the last read.
    pub quiet_from: u32,
    /// A final read must return whatever was known before this time.
    pub caught_up_to: Option<u64>,
}

impl<'a> Ending<'a> {
    /// That of a history that may go on, or was cut short. A later read might have any element.
    pub const OPEN: Ending<'static> = Ending {
        readers: None,
        quiet_from: u32::MAX,
        caught_up_to: None,
    };

    pub fn is_open(&self) -> bool {
        self.quiet_from == Ending::OPEN.quiet_from
    }

    pub fn new(history: &'a History, recovery: Recovery) -> Self {
        if recovery == Recovery::Unfinished {
            return Ending::OPEN;
        }
        let (operations, notes) = (history.operations(), history.notes());
        let reads = || operations.iter().filter(|op| is_answered_read(op));
        let last_read = reads().next_back().map_or(0, |read| read.call);
        let last_add = operations.iter().rfind(|op| op.function != Function::Read);
        let last_note = notes.iter().rfind(|note| note.position < last_read);
        let last_change = last_add
            .map(|add| add.call)
            .max(last_note.map(|note| note.position));
        let mut ending = Ending {
            readers: reads().map(|read| history.node(read)).collect(),
            quiet_from: last_change.unwrap_or(0),
            caught_up_to: None,
        };
        if let Recovery::Finished {
            final_reads_from,
            caught_up_to,
        } = recovery
        {
            let earlier = operations
                .iter()
                .rfind(|op| op.time() < Some(final_reads_from));
            ending.quiet_from = earlier.map_or(0, |op| op.call).max(ending.quiet_from);
            ending.caught_up_to = caught_up_to;
        }
        let finals = operations.iter().filter(|op| op.call > ending.quiet_from);
        let nodes = |wanted: fn(Outcome) -> bool| -> HashSet<&str> {
            let chosen = finals.clone().filter(|op| wanted(op.outcome));
            chosen.filter_map(|op| history.node(op)).collect()
        };
        match (recovery, &mut ending.readers) {
            // A node that is not asked at the end has left the cluster.
            (Recovery::Finished { .. }, Some(readers)) => {
                // A client that follows the primary may fail on the old one, and then reach the new.
                let read = |op: &Operation| (op.process, op.key);
                let answered = finals.clone().filter(|op| op.outcome == Outcome::Ok);
                let answered: HashSet<_> = answered.map(read).collect();
                let counted = finals
                    .clone()
                    .filter(|op| op.outcome == Outcome::Ok || !answered.contains(&read(op)));
                *readers = counted.filter_map(|op| history.node(op)).collect();
            }
            // Jepsen passes over a node that is asked at the end and does not answer. In the file of
            // a netsplit run, that may instead be where a signal ended the load.
            (Recovery::Unknown, Some(readers))
                if notes.iter().all(|note| note.fault_state().is_none()) =>
            {
                let answered = nodes(|outcome| outcome == Outcome::Ok);
                let silent = nodes(|outcome| matches!(outcome, Outcome::Fail | Outcome::Info));
                if !answered.is_empty() {
                    readers.retain(|node| answered.contains(node) || !silent.contains(node));
                }
            }
            _ => {}
        }
        ending
    }
}
