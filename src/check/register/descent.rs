//! A depth-first search that finds an order for a long history of few clients, or soon gives up.
//!
//! Its whole state fits in three words, which makes it several times as quick as a sweep. It can
//! show only that an order exists, and like any other that order is replayed.

use foldhash::HashMap;

use super::budget::Budget;
use super::ops::{FOREVER, INITIAL, NONE, Op, Register};

/// How many operations it takes back before it turns to an indeterminate one.
const MAX_RETREAT: usize = 40;
/// How many of those it may use to get past one point.
const MAX_CREDIT: u8 = 2;
/// The steps that it may take for each operation placed, and at the start.
const STEPS_PER_OPERATION: usize = 12;
const FIRST_STEPS: usize = 4_000;
const DEAD_END_BITS: u32 = 12;

/// Which successes have been placed, and what the register then holds.
#[derive(Clone, Copy, Default, PartialEq)]
struct State {
    /// The first that has not, in order of call.
    first: u32,
    /// A bit for it and each of the next, set if that one has.
    placed: u64,
    value: u32,
    /// How many indeterminate operations may still be used.
    credit: u8,
}

/// A state on the current path.
struct Frame {
    state: State,
    /// The operations yet to be tried from it, as bits like those of [`State::placed`].
    untried: u64,
    /// The first return of an operation that has not been placed.
    deadline: u32,
    /// The success that led here, and the indeterminate operation before it if there was one.
    success: u32,
    indeterminate: u32,
}

struct Descent<'a> {
    register: &'a Register,
    /// The successes, each with its position in the register as its source.
    successes: Vec<Op>,
    /// The unused indeterminate operations by what they need and leave, the earliest last.
    unused: HashMap<(u32, u32), Vec<u32>>,
}

/// An order for a register whose optional operations never return.
pub(super) fn find_order(register: &Register, budget: &mut Budget) -> Option<Vec<u32>> {
    budget.hold(register.ops.len() * size_of::<Frame>()).ok()?;
    let mut descent = Descent::new(register);
    let mut path = Vec::with_capacity(descent.successes.len() + 1);
    path.push(descent.frame(State {
        value: INITIAL,
        ..State::default()
    })?);
    // Forgetting one only costs time, so each has a single place.
    let mut dead_ends = vec![None; 1 << DEAD_END_BITS];
    let (mut steps, mut deepest, mut credit) = (0, 1, 0);
    while path.len() <= descent.successes.len() {
        steps += 1;
        if steps > FIRST_STEPS + STEPS_PER_OPERATION * deepest || budget.spend(1).is_err() {
            return None;
        }
        let depth = path.len();
        let top = path.last_mut()?;
        if let Some((mut state, success, indeterminate)) = descent.step(top) {
            if depth == deepest {
                (deepest, credit, state.credit) = (depth + 1, 0, 0);
            }
            if dead_ends[state.place()] != Some(state) {
                descent.set_used(indeterminate, true);
                path.push(Frame {
                    success,
                    indeterminate,
                    ..descent.frame(state)?
                });
            }
        } else if depth > 1 && depth + MAX_RETREAT > deepest {
            dead_ends[top.state.place()] = Some(top.state);
            descent.set_used(path.pop()?.indeterminate, false);
        } else if credit < MAX_CREDIT && !descent.unused.is_empty() {
            credit += 1;
            top.state.credit = credit;
            top.untried = descent.frame(top.state)?.untried;
        } else {
            return None;
        }
    }
    let order = path
        .iter()
        .flat_map(|frame| [frame.indeterminate, frame.success]);
    Some(order.filter(|&id| id != NONE).collect())
}

impl State {
    fn place(self) -> usize {
        let word =
            (u64::from(self.first) << 32 | u64::from(self.value) << 2 | u64::from(self.credit))
                ^ self.placed << 12;
        (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - DEAD_END_BITS)) as usize
    }
}

impl<'a> Descent<'a> {
    fn new(register: &'a Register) -> Self {
        let mut unused = HashMap::<_, Vec<_>>::default();
        let mut successes = Vec::with_capacity(register.ops.len());
        for (id, op) in register.live() {
            match op.required {
                true => successes.push(Op { source: id, ..*op }),
                false => unused.entry((op.needs, op.leaves)).or_default().push(id),
            }
        }
        unused.values_mut().for_each(|ids| ids.reverse());
        Descent {
            register,
            successes,
            unused,
        }
    }

    /// A state with the operations that may go next. `None` if they do not fit in its bits.
    #[inline]
    fn frame(&self, state: State) -> Option<Frame> {
        let (mut untried, mut reads, mut deadline) = (0, 0, FOREVER);
        let mut waiting = !state.placed;
        loop {
            let bit = waiting.trailing_zeros();
            let next = self.successes.get((state.first + bit) as usize);
            let Some(op) = next.filter(|op| op.call < deadline) else {
                break;
            };
            if bit >= u64::BITS - 1 {
                return None;
            }
            waiting &= waiting - 1;
            deadline = deadline.min(op.ret);
            let matches = op.needs == state.value;
            reads |= u64::from(matches & op.is_read()) << bit;
            untried |= u64::from(matches | op.is_write() | (state.credit > 0)) << bit;
        }
        Some(Frame {
            state,
            // A read that fits can never be better off later.
            untried: if reads == 0 {
                untried
            } else {
                reads.isolate_lowest_one()
            },
            deadline,
            success: NONE,
            indeterminate: NONE,
        })
    }

    /// Tries the frame's next choice: the state after it, and the operations that it places.
    #[inline]
    fn step(&self, frame: &mut Frame) -> Option<(State, u32, u32)> {
        let State {
            first,
            placed,
            value,
            credit,
        } = frame.state;
        loop {
            let bit = self.likeliest(frame)?;
            frame.untried &= !(1 << bit);
            let op = &self.successes[(first + bit) as usize];
            let mut indeterminate = NONE;
            if op.needs != value && !op.is_write() {
                let is_called = |&id: &u32| self.register.op(id).call < frame.deadline;
                let supply = |needs| {
                    self.unused
                        .get(&(needs, op.needs))?
                        .last()
                        .copied()
                        .filter(is_called)
                };
                // A write can do whatever a CAS to the same value can, so it is the one to keep.
                let Some(id) = supply(value).or_else(|| supply(NONE)) else {
                    continue;
                };
                indeterminate = id;
            }
            let placed = placed | 1 << bit;
            let state = State {
                first: first + placed.trailing_ones(),
                placed: placed >> placed.trailing_ones(),
                value: op.leaves,
                credit: credit - u8::from(indeterminate != NONE),
            };
            return Some((state, op.source, indeterminate));
        }
    }

    /// Of the untried operations, a CAS that fits before any other, and then the first to return.
    #[inline]
    fn likeliest(&self, frame: &Frame) -> Option<u32> {
        let (mut rest, mut best) = (frame.untried, u64::MAX);
        while rest != 0 {
            let bit = rest.trailing_zeros();
            let op = &self.successes[(frame.state.first + bit) as usize];
            let misfit = u64::from(op.needs != frame.state.value);
            best = best.min(misfit << 40 | u64::from(op.ret) << 8 | u64::from(bit));
            rest &= rest - 1;
        }
        (frame.untried != 0).then_some(u32::from(best as u8))
    }

    fn set_used(&mut self, id: u32, used: bool) {
        if id != NONE {
            let op = self.register.op(id);
            let unused = self.unused.entry((op.needs, op.leaves)).or_default();
            if used {
                unused.pop();
            } else {
                unused.push(id);
            }
        }
    }
}
