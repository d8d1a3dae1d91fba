//! The operations that are open at a sweep's position, indexed by value.

use smallvec::SmallVec;

use super::state::{Masks, State};
use super::timeline::{Outlook, Role, Timeline};
use crate::check::register::ops::{FOREVER, NONE};

/// Open operations in order of return. The first spare of a class stands for all of it.
type Queue = SmallVec<u32, 4>;

#[derive(Clone, Default)]
pub(super) struct Lane {
    pub reads: Queue,
    pub writes: Queue,
    pub cas_from: Queue,
    pub cas_into: Queue,
}

pub(super) struct Open<'a> {
    pub timeline: &'a Timeline<'a>,
    /// Few values have open operations, so lanes are lent out. Lane 0 stays empty.
    lane_of: Vec<u32>,
    lanes: Vec<Lane>,
    free_lanes: Vec<u32>,
    outlooks: Vec<Outlook>,
    pub masks: Masks,
    /// For each class, whether its uses are limited to the spares that there are.
    pub counted: Vec<bool>,
    /// For each class, the uses that every state shares.
    pub spent: Vec<u32>,
    pub spares_called: usize,
}

impl<'a> Open<'a> {
    pub fn new(timeline: &'a Timeline<'a>, counted: Vec<bool>) -> Self {
        let empty = SmallVec::from_elem(0, timeline.slots.div_ceil(64));
        Open {
            timeline,
            lane_of: vec![0; timeline.register.values],
            lanes: vec![Lane::default()],
            free_lanes: Vec::new(),
            outlooks: timeline.outlooks.clone(),
            masks: Masks {
                reads: SmallVec::clone(&empty),
                owed: empty,
            },
            spent: vec![0; counted.len()],
            counted,
            spares_called: 0,
        }
    }

    pub fn lane(&self, value: u32) -> &Lane {
        &self.lanes[self.lane_of[value as usize] as usize]
    }

    /// Passes the call of an operation, forwards or backwards.
    pub fn cross_call(&mut self, id: u32, forwards: bool) {
        let entry = self.timeline.entry(id);
        if matches!(entry.role, Role::Read | Role::Cas) {
            let own = if forwards { FOREVER } else { entry.ret };
            self.outlooks[entry.needs as usize].deadline = entry.next_deadline.min(own);
        }
        if entry.role != Role::Read {
            self.outlooks[entry.leaves as usize].supply = if forwards {
                entry.next_supply
            } else {
                entry.call
            };
        }
        if entry.role == Role::Spare {
            self.spares_called = if forwards {
                self.spares_called + 1
            } else {
                self.spares_called - 1
            };
            if self.timeline.classes[entry.slot as usize][0] != id {
                return;
            }
        }
        self.set_open(id, forwards);
    }

    pub fn set_open(&mut self, id: u32, open: bool) {
        let entry = self.timeline.entry(id);
        if open && entry.role != Role::Spare {
            self.masks.assign(entry.slot, entry.role);
        }
        if entry.role == Role::Read {
            self.update(entry.needs, id, open, |lane| &mut lane.reads);
        } else if entry.needs == NONE {
            self.update(entry.leaves, id, open, |lane| &mut lane.writes);
        } else {
            self.update(entry.needs, id, open, |lane| &mut lane.cas_from);
            self.update(entry.leaves, id, open, |lane| &mut lane.cas_into);
        }
    }

    fn update(&mut self, value: u32, id: u32, open: bool, queue: impl Fn(&mut Lane) -> &mut Queue) {
        let number = &mut self.lane_of[value as usize];
        if *number == 0 {
            *number = self.free_lanes.pop().unwrap_or_else(|| {
                self.lanes.push(Lane::default());
                self.lanes.len() as u32 - 1
            });
        }
        let lane = &mut self.lanes[*number as usize];
        let queue = queue(lane);
        let key = |id: u32| (self.timeline.entry(id).ret, id);
        let place = queue.partition_point(|&other| key(other) < key(id));
        if open {
            queue.insert(place, id);
            return;
        }
        queue.remove(place);
        if [&lane.reads, &lane.writes, &lane.cas_from, &lane.cas_into]
            .iter()
            .all(|queue| queue.is_empty())
        {
            self.free_lanes.push(std::mem::take(number));
        }
    }

    /// How many spares of a class were called before `position`.
    pub fn called_before(&self, class: u32, position: u32) -> u32 {
        let spares = &self.timeline.classes[class as usize];
        spares.partition_point(|&id| self.timeline.entry(id).call < position) as u32
    }

    /// Whether a state could still make the operation take effect at `now`.
    pub fn is_unused(&self, state: &State, id: u32, now: u32) -> bool {
        let entry = self.timeline.entry(id);
        let class = entry.slot;
        match entry.role {
            Role::Spare if !self.counted[class as usize] => true,
            Role::Spare => {
                let used = self.spent[class as usize] + state.spent_of(class);
                let next = self.timeline.classes[class as usize].get(used as usize);
                next.is_some_and(|&next| self.timeline.entry(next).call < now)
            }
            _ => !state.has(entry.slot),
        }
    }

    /// The return at which a state must die because it can never get `value` back, if there is one.
    /// The operation that is `returning` no longer counts.
    pub fn doom(&self, state: &State, value: u32, returning: u32) -> Option<u32> {
        let (lane, outlook) = (self.lane(value), self.outlooks[value as usize]);
        let now = self.timeline.entry(returning).ret;
        let unused = |&&id: &&u32| id != returning && self.is_unused(state, id, now);
        if state.value == value
            || lane
                .writes
                .iter()
                .chain(&lane.cas_into)
                .any(|id| unused(&id))
        {
            return None;
        }
        let first_waiting = |queue: &Queue| {
            let mut waiting = queue
                .iter()
                .filter(|&&id| self.timeline.register.op(id).required)
                .filter(unused);
            waiting
                .next()
                .map_or(FOREVER, |&id| self.timeline.entry(id).ret)
        };
        let deadline = outlook
            .deadline
            .min(first_waiting(&lane.reads))
            .min(first_waiting(&lane.cas_from));
        (deadline < outlook.supply).then_some(deadline)
    }
}
