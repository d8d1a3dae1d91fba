//! Carries a set of states through the calls and returns of a register.

use smallvec::SmallVec;

use super::moves::{Demand, Mover, STATE_WORK};
use super::open::Open;
use super::state::{Rank, State, Trail};
use super::timeline::{Role, Timeline};
use crate::check::register::budget::{Budget, Stop};
use crate::check::register::ops::{Edge, INITIAL};

const CHECKPOINT_EVERY: usize = 32;
const MAX_CHECKPOINTS: usize = 48;

/// How much a sweep may leave out.
#[derive(Clone, Copy)]
pub(super) struct Beam {
    width: usize,
    /// Uses a spare only when no state can go on without.
    thrifty: bool,
    /// See [`State::dominates`].
    roughly: bool,
}

impl Beam {
    pub fn new(effort: u32) -> Self {
        Beam {
            width: if effort == 0 { 2 } else { 4 << effort.min(28) },
            thrifty: effort == 0,
            roughly: effort < 3,
        }
    }
}

struct Checkpoint {
    position: usize,
    states: Vec<State>,
    shared: usize,
    exact: bool,
    foreseen: u32,
    bytes: usize,
}

pub(super) struct Sweep<'a> {
    timeline: &'a Timeline<'a>,
    open: Open<'a>,
    mover: Mover,
    position: usize,
    states: Vec<State>,
    successors: Vec<State>,
    ranks: Vec<(u64, Rank, u32)>,
    /// The classes moved into [`Open::spent`], in order, so that a rewind can take them back.
    shared: Vec<u32>,
    checkpoints: Vec<Checkpoint>,
    checkpoint_bytes: usize,
}

impl<'a> Sweep<'a> {
    pub fn new(timeline: &'a Timeline<'a>, counted: Vec<bool>) -> Self {
        let done = SmallVec::from_elem(0, timeline.slots.div_ceil(64));
        Sweep {
            timeline,
            open: Open::new(timeline, counted),
            mover: Mover::default(),
            position: 0,
            states: vec![State {
                value: INITIAL,
                done,
                ..State::default()
            }],
            successors: Vec::new(),
            ranks: Vec::new(),
            shared: Vec::new(),
            checkpoints: Vec::new(),
            checkpoint_bytes: 0,
        }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn is_finished(&self) -> bool {
        self.position == self.timeline.edges.len()
    }

    /// Whether no state that might have led to an order has been left out.
    pub fn is_exact(&self) -> bool {
        !self.mover.truncated
    }

    fn time_of(&self, position: usize) -> u32 {
        match self.timeline.edges[position] {
            Edge::Call(id) => self.timeline.register.op(id).call,
            Edge::Return(id) => self.timeline.register.op(id).ret,
        }
    }

    /// The return at which the last state died.
    pub fn time(&self) -> u32 {
        self.time_of(self.position)
    }

    /// The latest return that any state died of.
    pub fn horizon(&self) -> u32 {
        self.time_of(self.position.max(self.mover.foreseen as usize))
    }

    /// Goes on to the edge `until` or the end, and says whether any state got there.
    pub fn run(
        &mut self,
        beam: Option<Beam>,
        until: usize,
        budget: &mut Budget,
    ) -> Result<bool, Stop> {
        while self.position < until.min(self.timeline.edges.len()) {
            if self.position.is_multiple_of(CHECKPOINT_EVERY) {
                self.share_spent();
                if beam.is_some() {
                    self.checkpoint();
                }
            }
            match self.timeline.edges[self.position] {
                Edge::Call(id) => self.call(id),
                Edge::Return(id) => {
                    if !self.retire(id, beam, budget)? {
                        return Ok(false);
                    }
                    budget.reach(id as usize);
                }
            }
            self.position += 1;
        }
        Ok(true)
    }

    fn call(&mut self, id: u32) {
        self.open.cross_call(id, true);
        let entry = self.timeline.entry(id);
        if entry.role == Role::Read {
            for state in self
                .states
                .iter_mut()
                .filter(|state| state.value == entry.needs)
            {
                state.set(entry.slot, true);
            }
        }
    }

    fn retire(&mut self, id: u32, beam: Option<Beam>, budget: &mut Budget) -> Result<bool, Stop> {
        let slot = self.timeline.entry(id).slot;
        if self.states.iter().all(|state| state.has(slot)) {
            self.states
                .iter_mut()
                .for_each(|state| state.set(slot, false));
            self.open.set_open(id, false);
            return Ok(true);
        }
        let has_spares = self.open.spares_called > 0;
        let Beam {
            width,
            thrifty,
            roughly,
        } = beam.unwrap_or(Beam {
            width: usize::MAX,
            thrifty: false,
            roughly: false,
        });
        self.mover.truncated |= has_spares && (thrifty || roughly);
        let passes: &[bool] = if thrifty && has_spares {
            &[false, true]
        } else {
            &[true]
        };
        let held = self.checkpoint_bytes + Trail::bytes_in_use();
        for &use_spares in passes {
            let demand = Demand {
                open: &self.open,
                returning: id,
                use_spares,
                roughly,
                limit: width.saturating_mul(2),
            };
            self.mover.begin();
            for state in &self.states {
                if state.has(slot) {
                    let mut state = state.clone();
                    state.set(slot, false);
                    self.successors.push(state);
                } else {
                    self.mover
                        .expand(demand, state, &mut self.successors, budget)?;
                }
                // Twice over, for the trails, the ranks and the growth of the vectors.
                budget
                    .hold(held + 2 * (self.states.len() + self.successors.len()) * state.bytes())?;
            }
            if !self.successors.is_empty() {
                self.select(width, roughly, budget)?;
                self.open.set_open(id, false);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Keeps the best `width` of the successors that no other dominates.
    fn select(&mut self, width: usize, roughly: bool, budget: &mut Budget) -> Result<(), Stop> {
        let Sweep {
            successors,
            ranks,
            states,
            ..
        } = self;
        let masks = &self.open.masks;
        states.clear();
        if successors.len() == 1 {
            states.append(successors);
            return Ok(());
        }
        ranks.clear();
        ranks.extend(
            successors
                .iter()
                .zip(0..)
                .map(|(state, at)| (state.family(masks), state.rank(masks), at)),
        );
        ranks.sort_unstable();
        let (mut kept, mut family_start) = (0, 0);
        for next in 0..ranks.len() {
            let (family, _, at) = ranks[next];
            if ranks[family_start].0 != family {
                family_start = kept;
            }
            let rivals = &ranks[family_start..kept];
            budget.spend(STATE_WORK + rivals.len())?;
            let state = &successors[at as usize];
            if rivals.len() >= width {
                self.mover.truncated = true;
            } else if !rivals
                .iter()
                .any(|rival| successors[rival.2 as usize].dominates(state, masks, roughly))
            {
                ranks[kept] = ranks[next];
                kept += 1;
            }
        }
        ranks.truncate(kept);
        if kept > width {
            ranks.select_nth_unstable_by_key(width, |&(_, rank, at)| (rank, at));
            ranks.truncate(width);
            self.mover.truncated = true;
        }
        states.extend(
            ranks
                .iter()
                .map(|&(_, _, at)| std::mem::take(&mut successors[at as usize])),
        );
        successors.clear();
        Ok(())
    }

    /// Moves the spares that every state has used out of the states.
    fn share_spent(&mut self) {
        for class in self.states[0].spent.clone() {
            if self
                .states
                .iter()
                .all(|state| state.spent.binary_search(&class).is_ok())
            {
                for state in &mut self.states {
                    state
                        .spent
                        .remove(state.spent.partition_point(|&other| other < class));
                }
                self.open.spent[class as usize] += 1;
                self.shared.push(class);
            }
        }
    }

    fn checkpoint(&mut self) {
        if self
            .checkpoints
            .last()
            .is_some_and(|last| last.position == self.position)
        {
            return;
        }
        if self.checkpoints.len() == MAX_CHECKPOINTS {
            // Drop the one whose neighbours are closest for their age, so that gaps grow with age.
            let gap = |at: usize| {
                let (older, newer) = (
                    self.checkpoints[at - 1].position,
                    self.checkpoints[at + 1].position,
                );
                (newer - older) as u64 * 1024 / (self.position - older) as u64
            };
            if let Some(at) = (1..MAX_CHECKPOINTS - 1).min_by_key(|&at| gap(at)) {
                self.checkpoint_bytes -= self.checkpoints.remove(at).bytes;
            }
        }
        let bytes = self.states.iter().map(State::bytes).sum();
        self.checkpoint_bytes += bytes;
        self.checkpoints.push(Checkpoint {
            position: self.position,
            states: self.states.clone(),
            shared: self.shared.len(),
            exact: self.is_exact(),
            foreseen: self.mover.foreseen,
            bytes,
        });
    }

    /// Goes back by at least `distance` edges, or to the start.
    pub fn rewind(&mut self, distance: usize) {
        let target = self.position.saturating_sub(distance);
        self.checkpoints
            .retain(|checkpoint| checkpoint.position <= target);
        self.checkpoint_bytes = self
            .checkpoints
            .iter()
            .map(|checkpoint| checkpoint.bytes)
            .sum();
        let Some(checkpoint) = self.checkpoints.last() else {
            return;
        };
        for &edge in self.timeline.edges[checkpoint.position..self.position]
            .iter()
            .rev()
        {
            match edge {
                Edge::Call(id) => self.open.cross_call(id, false),
                Edge::Return(id) => self.open.set_open(id, true),
            }
        }
        self.shared
            .drain(checkpoint.shared..)
            .for_each(|class| self.open.spent[class as usize] -= 1);
        self.position = checkpoint.position;
        self.states.clone_from(&checkpoint.states);
        (self.mover.truncated, self.mover.foreseen) = (!checkpoint.exact, checkpoint.foreseen);
    }

    /// The order behind the best state of a finished sweep, or else the classes that it overspends.
    pub fn order(&self) -> Result<Vec<u32>, Vec<u32>> {
        let timeline = self.timeline;
        let best = self.states.iter().min_by_key(|state| state.borrowed);
        let trail = best.into_iter().flat_map(State::trail);
        let mut placed: Vec<_> = trail
            .map(|trail| (trail.position, trail.phase, trail.id))
            .collect();
        placed.reverse();
        placed.sort_by_key(|&(position, phase, _)| (position, phase));

        let (mut order, mut overspent) = (Vec::new(), Vec::new());
        let mut used = vec![0; timeline.classes.len()];
        let mut reads = timeline
            .register
            .live()
            .filter(|(_, op)| op.is_read())
            .map(|(id, _)| id)
            .peekable();
        let mut waiting = foldhash::HashMap::<u32, SmallVec<u32, 4>>::default();
        let mut value = INITIAL;
        for (position, _, mut id) in placed {
            while let Some(read) = reads.next_if(|&read| timeline.entry(read).call < position) {
                match timeline.entry(read).needs {
                    needs if needs == value => order.push(read),
                    needs => waiting.entry(needs).or_default().push(read),
                }
            }
            let entry = timeline.entry(id);
            if entry.role == Role::Spare {
                let class = entry.slot as usize;
                match timeline.classes[class].get(used[class]) {
                    Some(&spare) if timeline.entry(spare).call < position => id = spare,
                    _ => overspent.push(entry.slot),
                }
                used[class] += 1;
            }
            value = entry.leaves;
            order.push(id);
            order.extend(waiting.remove(&value).into_iter().flatten());
        }
        order.extend(reads);
        if overspent.is_empty() {
            Ok(order)
        } else {
            Err(overspent)
        }
    }
}
