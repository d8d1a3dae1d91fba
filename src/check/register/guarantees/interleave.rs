//! Looks for a sequential order when values repeat. It follows revisions where they are known and
//! real time elsewhere, and backtracks within a fixed allowance, so it can only succeed or give up.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use super::case::Case;
use crate::check::register::budget::Budget;
use crate::check::register::ops::{INITIAL, NONE, Op};

/// How many of the sessions' next operations one step considers.
const LOOKAHEAD: usize = 32;

/// When an operation probably took effect, then its revision, then whether it is a read.
type Priority = (u32, u64, bool);

struct Interleaving<'a> {
    ops: &'a [Op],
    priorities: Vec<Priority>,
    /// The operations that each one's success lets its session go on to.
    unlocks: HashMap<u32, smallvec::SmallVec<u32, 2>>,
    /// The next required operation of each session.
    heads: BTreeSet<(Priority, u32)>,
    /// The indeterminate operations that may go next, by what they leave and need.
    spares: BTreeSet<(u32, u32, u32)>,
}

pub(super) fn search(case: &Case, budget: &mut Budget) -> Option<Vec<u32>> {
    let mut state = Interleaving::new(case);
    let ops = state.ops;
    let mut seen = HashSet::default();
    let fingerprint = |id: u32| {
        FixedState::default()
            .hash_one(id)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    // The operations placed, each with its rank among the choices there were.
    let mut path: Vec<(u32, usize)> = Vec::new();
    let (mut placed, mut choice) = (0, 0);
    for _ in 0..20_000 + 4 * ops.len() {
        if state.heads.is_empty() {
            return Some(path.into_iter().map(|(id, _)| id).collect());
        }
        budget.spend(LOOKAHEAD).ok()?;
        let value = path
            .last()
            .map_or(INITIAL, |&(id, _)| ops[id as usize].leaves);
        let is_new = choice > 0 || seen.insert((placed, value));
        let id = match state.choice(value, choice).filter(|_| is_new) {
            Some(id) => {
                path.push((id, std::mem::take(&mut choice)));
                state.set_placed(id, true);
                id
            }
            None => {
                let (id, rank) = path.pop()?;
                choice = rank + 1;
                state.set_placed(id, false);
                id
            }
        };
        placed ^= fingerprint(id);
    }
    None
}

impl<'a> Interleaving<'a> {
    fn new(case: &'a Case) -> Self {
        let ops = &case.register.ops[..];
        let mut priorities: Vec<Priority> = ops
            .iter()
            .map(|op| (op.ret, u64::MAX, op.is_read()))
            .collect();
        let required = case.register.live().filter(|(_, op)| op.required);
        let mut revised: Vec<_> = required
            .filter_map(|(id, _)| Some((case.revision(id as usize)?, id)))
            .collect();
        revised.sort_unstable();
        // A version was made before anyone saw it or a later one.
        let mut made_by = u32::MAX;
        for version in revised.chunk_by(|a, b| a.0 == b.0).rev() {
            made_by = version
                .iter()
                .map(|&(_, id)| ops[id as usize].ret)
                .fold(made_by, u32::min);
            for &(revision, id) in version {
                priorities[id as usize] = (made_by, revision, ops[id as usize].is_read());
            }
        }
        let (unlocks, heads, spares) = Default::default();
        let mut state = Interleaving {
            ops,
            priorities,
            unlocks,
            heads,
            spares,
        };
        let mut sessions = HashMap::default();
        for (id, op) in case.register.live() {
            let process = case.operations[id as usize].process;
            match sessions.get(&process) {
                Some(&previous) => state.unlocks.entry(previous).or_default().push(id),
                None => state.set_ready(id, true),
            }
            if op.required {
                sessions.insert(process, id);
            }
        }
        state
    }

    fn set_ready(&mut self, id: u32, ready: bool) {
        let op = &self.ops[id as usize];
        let (head, spare) = (
            (self.priorities[id as usize], id),
            (op.leaves, op.needs, id),
        );
        match (op.required, ready) {
            (true, true) => self.heads.insert(head),
            (true, false) => self.heads.remove(&head),
            (false, true) => self.spares.insert(spare),
            (false, false) => self.spares.remove(&spare),
        };
    }

    fn set_placed(&mut self, id: u32, placed: bool) {
        self.set_ready(id, !placed);
        for next in self.unlocks.get(&id).cloned().unwrap_or_default() {
            self.set_ready(next, placed);
        }
    }

    fn spare(&self, needs: u32, leaves: u32) -> Option<u32> {
        self.spares
            .range((leaves, needs, 0)..=(leaves, needs, NONE))
            .next()
            .map(|spare| spare.2)
    }

    /// The operation that is the `rank`th most likely to go next.
    fn choice(&self, value: u32, rank: usize) -> Option<u32> {
        let op = |id: u32| &self.ops[id as usize];
        let heads = || self.heads.iter().take(LOOKAHEAD).map(|head| head.1);
        // A read that fits can never be better off later.
        if let Some(read) = heads().find(|&id| op(id).is_read() && op(id).needs == value) {
            return (rank == 0).then_some(read);
        }
        let fits = |&id: &u32| op(id).is_write() || op(id).needs == value;
        let possible = || heads().filter(fits);
        let first = heads().next()?;
        let wanted = Some(op(first).needs).filter(|&needs| needs != NONE && needs != value);
        let unrevised = |id: u32| self.priorities[id as usize].1 == u64::MAX;
        let supplies = |id: u32| Some(op(id).leaves) == wanted && unrevised(id);
        let spares_for = |leaves: u32| {
            [value, NONE]
                .into_iter()
                .filter_map(move |needs| self.spare(needs, leaves))
        };
        let bridges = wanted.into_iter().flat_map(|wanted| {
            let into = self
                .spares
                .range((wanted, 0, 0)..(wanted, NONE, 0))
                .take(LOOKAHEAD);
            into.map(|spare| spare.1)
                .filter(|&via| via != value)
                .flat_map(spares_for)
        });
        let likely = possible()
            .filter(|&id| supplies(id))
            .chain(wanted.into_iter().flat_map(spares_for));
        let rest = possible().filter(|&id| !supplies(id));
        let any_spare = self.spares.iter().take(LOOKAHEAD).map(|spare| spare.2);
        likely
            .chain(bridges)
            .chain(rest)
            .chain(any_spare.filter(fits))
            .nth(rank)
    }
}
