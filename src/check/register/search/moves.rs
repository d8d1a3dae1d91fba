//! The ways in which an operation that returns now can have taken effect.
//!
//! Nothing is placed until a return demands it. The returning operation then joins a chain: CAS
//! operations that continue from the value held, or a write and CAS operations after it. A chain
//! that starts with a write goes either now, or just before the last write, which hides it. Reads
//! are satisfied the moment that their value appears.

use smallvec::SmallVec;

use super::open::Open;
use super::state::{self, Phase, State};
use super::timeline::Role;
use crate::check::register::budget::{Budget, Stop};
use crate::check::register::ops::NONE;

/// The work that making a state is charged.
pub(super) const STATE_WORK: usize = 12;

/// A chain under construction.
struct Partial {
    state: State,
    phase: Phase,
    /// How many operations it has placed.
    length: u32,
    /// Whether its last step did something owed. A chain never needs to end otherwise.
    gained: bool,
}

/// One return, and how thoroughly to treat it.
#[derive(Clone, Copy)]
pub(super) struct Demand<'a> {
    pub open: &'a Open<'a>,
    pub returning: u32,
    pub use_spares: bool,
    pub roughly: bool,
    /// How many chains to try from one state, once any has succeeded.
    pub limit: usize,
}

/// Finds successors, reusing its buffers from one return to the next.
#[derive(Default)]
pub(super) struct Mover {
    partials: Vec<Partial>,
    /// The values from which CAS operations lead to the one needed, nearest first.
    sources: Vec<u32>,
    is_source: Vec<bool>,
    has_sources: bool,
    work: usize,
    /// Whether a limit has left a successor out.
    pub truncated: bool,
    /// The latest return that a state was dropped for, ahead of time.
    pub foreseen: u32,
}

impl Mover {
    /// Forgets the last demand.
    pub fn begin(&mut self) {
        self.sources
            .drain(..)
            .for_each(|value| self.is_source[value as usize] = false);
        self.has_sources = false;
    }

    fn find_sources(&mut self, demand: Demand) {
        let timeline = demand.open.timeline;
        let needs = timeline.entry(demand.returning).needs;
        if std::mem::replace(&mut self.has_sources, true) || needs == NONE {
            return;
        }
        self.is_source.resize(timeline.register.values, false);
        self.is_source[needs as usize] = true;
        self.sources.push(needs);
        let mut next = 0;
        while let Some(&value) = self.sources.get(next) {
            for entry in demand
                .open
                .lane(value)
                .cas_into
                .iter()
                .map(|&id| timeline.entry(id))
            {
                self.work += 1;
                let usable = demand.use_spares || entry.role != Role::Spare;
                if usable && !std::mem::replace(&mut self.is_source[entry.needs as usize], true) {
                    self.sources.push(entry.needs);
                }
            }
            next += 1;
        }
    }

    /// Adds to `out` the successors of a state in which the returning operation is not yet done.
    pub fn expand(
        &mut self,
        demand: Demand,
        origin: &State,
        out: &mut Vec<State>,
        budget: &mut Budget,
    ) -> Result<(), Stop> {
        let timeline = demand.open.timeline;
        let target = timeline.entry(demand.returning);
        let before = out.len();
        self.find_sources(demand);
        self.partials.clear();
        self.partials.push(Partial {
            state: origin.clone(),
            phase: Phase::Before,
            length: 0,
            gained: true,
        });
        if !timeline.register.op(demand.returning).required {
            self.emit(demand, origin, 0, out);
        }
        if target.call < origin.landed {
            self.start_chains(demand, 0, Phase::Hidden);
        }
        let mut next = 0;
        while let Some(Partial {
            state,
            phase,
            gained,
            ..
        }) = self.partials.get(next)
        {
            let (phase, gained, reached) = (*phase, *gained, state.has(target.slot));
            if reached && gained {
                self.emit(demand, origin, next, out);
            }
            let limit = if out.len() > before {
                demand.limit
            } else {
                demand.limit.saturating_mul(16)
            };
            // A hidden chain cannot be added to later, so it must go as far as it may now.
            if !reached || phase == Phase::Hidden {
                if next > 0 && self.partials.len() > limit {
                    self.truncated = true;
                } else {
                    if phase == Phase::Before && gained {
                        self.start_chains(demand, next, Phase::After);
                    }
                    self.extend_chain(demand, next, reached || phase == Phase::Before);
                }
            }
            next += 1;
            budget.spend(std::mem::take(&mut self.work))?;
            budget.hold(self.partials.len() * origin.bytes())?;
        }
        Ok(())
    }

    fn emit(&mut self, demand: Demand, origin: &State, partial: usize, out: &mut Vec<State>) {
        let Partial {
            state,
            phase,
            length,
            ..
        } = &self.partials[partial];
        let (open, timeline) = (demand.open, demand.open.timeline);
        let target = timeline.entry(demand.returning);
        let mut state = state.clone();
        if *phase == Phase::Hidden {
            state.value = origin.value;
        }
        let placed = state
            .trail()
            .take(*length as usize)
            .map(|trail| timeline.entry(trail.id).leaves);
        let mut touched = placed.chain([origin.value, target.leaves]);
        if let Some(deadline) = touched.find_map(|value| open.doom(&state, value, demand.returning))
        {
            self.foreseen = self.foreseen.max(deadline);
            return;
        }
        drop(touched);
        state.set(target.slot, false);
        out.push(state);
    }

    fn start_chains(&mut self, demand: Demand, from: usize, phase: Phase) {
        if demand.open.timeline.entry(demand.returning).role == Role::Write {
            self.place(demand, from, demand.returning, phase);
        }
        for source in 0..self.sources.len() {
            // Of identical writes, the first to return is the least use later.
            let writes = &demand.open.lane(self.sources[source]).writes;
            let state = &self.partials[from].state;
            self.work += 1;
            if let Some(&write) = writes
                .iter()
                .find(|&&id| is_usable(demand, state, id, phase))
            {
                self.place(demand, from, write, phase);
            }
        }
    }

    fn extend_chain(&mut self, demand: Demand, from: usize, anywhere: bool) {
        let Partial { state, phase, .. } = &self.partials[from];
        let (phase, landed) = (*phase, state.landed);
        let mut tried = SmallVec::<_, 8>::new();
        for &id in &demand.open.lane(state.value).cas_from {
            let entry = demand.open.timeline.entry(id);
            // One called after the last write cannot be hidden, so it is not the same as one before.
            let kind = (entry.leaves, entry.role, entry.call < landed);
            self.work += 1;
            if (anywhere || id == demand.returning || self.is_source[entry.leaves as usize])
                && !tried.contains(&kind)
                && is_usable(demand, &self.partials[from].state, id, phase)
            {
                tried.push(kind);
                self.place(demand, from, id, phase);
            }
        }
    }

    fn place(&mut self, demand: Demand, from: usize, id: u32, phase: Phase) {
        let (open, timeline) = (demand.open, demand.open.timeline);
        let (entry, target) = (timeline.entry(id), timeline.entry(demand.returning));
        let mut state = self.partials[from].state.clone();
        let position = if phase == Phase::Hidden {
            state.landed
        } else {
            target.ret
        };
        if entry.needs == NONE && phase == Phase::After {
            state.landed = position;
            state.spent_late.clear();
        }
        state.value = entry.leaves;
        if entry.role == Role::Spare {
            spend(open, &mut state, id, position);
        } else {
            state.set(entry.slot, true);
        }
        let mut gained = entry.role == Role::Cas || id == demand.returning;
        let reads = &open.lane(entry.leaves).reads;
        for read in reads.iter().map(|&read| timeline.entry(read)) {
            if read.call < position && !state.has(read.slot) {
                state.set(read.slot, true);
                gained = true;
            }
        }
        self.work += STATE_WORK + self.partials.len() + reads.len();
        let covers = |other: &Partial| {
            other.phase == phase
                && other.state.value == state.value
                && other.state.has(target.slot) == state.has(target.slot)
                && other.state.dominates(&state, &open.masks, demand.roughly)
        };
        if !self.partials.iter().any(covers) {
            state.record(id, position, phase);
            let length = self.partials[from].length + 1;
            self.partials.push(Partial {
                state,
                phase,
                length,
                gained,
            });
        }
    }
}

fn is_usable(demand: Demand, state: &State, id: u32, phase: Phase) -> bool {
    let (open, timeline) = (demand.open, demand.open.timeline);
    let entry = timeline.entry(id);
    let is_spare = entry.role == Role::Spare;
    if is_spare && !demand.use_spares
        || !open.is_unused(state, id, timeline.entry(demand.returning).ret)
    {
        return false;
    }
    let class = entry.slot;
    match phase {
        Phase::Hidden if is_spare && open.counted[class as usize] => {
            let used = open.spent[class as usize] + state.spent_of(class);
            used - state::count(&state.spent_late, class) < open.called_before(class, state.landed)
        }
        Phase::Hidden => entry.call < state.landed,
        Phase::Before | Phase::After => true,
    }
}

fn spend(open: &Open, state: &mut State, id: u32, position: u32) {
    let entry = open.timeline.entry(id);
    let class = entry.slot;
    // A write can do whatever a CAS to the same value can, so it is the one to keep.
    let price = if entry.needs == NONE { 3 } else { 2 };
    if !open.counted[class as usize] {
        state.borrowed += price;
        return;
    }
    state.cost += price;
    state::add(&mut state.spent, class);
    // Use up first those that came too late to be hidden.
    let late = open.called_before(class, position) - open.called_before(class, state.landed);
    if state::count(&state.spent_late, class) < late {
        state::add(&mut state.spent_late, class);
    }
}
