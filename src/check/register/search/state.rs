//! One way that the history so far could have gone, and when one is at least as good as another.

use std::cell::Cell;
use std::rc::Rc;

use smallvec::SmallVec;

use super::timeline::Role;

type Bits = SmallVec<u64, 2>;
/// A sorted list of classes, with repeats.
type Classes = SmallVec<u32, 4>;

/// What the bits of a state stand for at present.
pub(super) struct Masks {
    /// Reads: better done than not.
    pub reads: Bits,
    /// Required CAS: a debt until done and a means until used, so neither is better.
    /// Whatever is in neither mask is better unused.
    pub owed: Bits,
}

fn put(bits: &mut [u64], slot: u32, on: bool) {
    let word = &mut bits[slot as usize / 64];
    *word = *word & !(1 << (slot % 64)) | u64::from(on) << (slot % 64);
}

impl Masks {
    pub fn assign(&mut self, slot: u32, role: Role) {
        put(&mut self.reads, slot, role == Role::Read);
        put(&mut self.owed, slot, role == Role::Cas);
    }
}

/// Where a write or CAS goes among those placed at the same position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    /// Continues from the value that was held.
    Before,
    /// In a chain slipped in afterwards, which the write then hid.
    Hidden,
    /// The write, or continues from it.
    After,
}

/// A write or CAS that took effect, and those placed before it. States share their past.
pub(super) struct Trail {
    pub id: u32,
    pub position: u32,
    pub phase: Phase,
    pub previous: Option<Rc<Trail>>,
}

thread_local! {
    static TRAILS: Cell<usize> = const { Cell::new(0) };
}

impl Trail {
    /// The memory that this thread's trails take, with their counts and the allocator's share.
    pub fn bytes_in_use() -> usize {
        TRAILS.get() * (size_of::<Trail>() + 24)
    }
}

impl Drop for Trail {
    // Recursion would overflow the stack on a long history.
    fn drop(&mut self) {
        TRAILS.set(TRAILS.get() - 1);
        let mut next = self.previous.take();
        while let Some(trail) = next.as_mut().and_then(Rc::get_mut) {
            next = trail.previous.take();
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub value: u32,
    /// The position of the last write. Any open operation called before it can still have taken
    /// effect just before it, unseen by the rest.
    pub landed: u32,
    /// The open operations that have taken effect.
    pub done: Bits,
    /// The counted spares used, beyond those that all states share.
    pub spent: Classes,
    /// Those of its spares that were called after `landed`.
    pub spent_late: Classes,
    /// Weighted totals of the counted and the reusable spares used.
    pub cost: u32,
    pub borrowed: u32,
    pub trail: Option<Rc<Trail>>,
}

pub(super) fn count(classes: &[u32], class: u32) -> u32 {
    classes.iter().filter(|&&other| other == class).count() as u32
}

pub(super) fn add(classes: &mut Classes, class: u32) {
    classes.insert(classes.partition_point(|&other| other < class), class);
}

fn is_within(part: &[u32], whole: &[u32]) -> bool {
    let mut rest = whole.iter();
    part.len() <= whole.len()
        && part
            .iter()
            .all(|class| rest.find(|other| *other >= class) == Some(class))
}

impl State {
    pub fn has(&self, slot: u32) -> bool {
        self.done[slot as usize / 64] >> (slot % 64) & 1 == 1
    }

    pub fn set(&mut self, slot: u32, done: bool) {
        put(&mut self.done, slot, done);
    }

    pub fn spent_of(&self, class: u32) -> u32 {
        count(&self.spent, class)
    }

    pub fn record(&mut self, id: u32, position: u32, phase: Phase) {
        TRAILS.set(TRAILS.get() + 1);
        self.trail = Some(Rc::new(Trail {
            id,
            position,
            phase,
            previous: self.trail.take(),
        }));
    }

    pub fn trail(&self) -> impl Iterator<Item = &Trail> {
        std::iter::successors(self.trail.as_deref(), |trail| trail.previous.as_deref())
    }

    pub fn bytes(&self) -> usize {
        size_of::<State>() + 8 * self.done.len() + 4 * self.spent.len()
    }

    /// Whether this state can do whatever `other` can. With `roughly`, spares are compared by
    /// their total only, which keeps a beam from filling with near twins but may lose an order.
    #[inline]
    pub fn dominates(&self, other: &State, masks: &Masks, roughly: bool) -> bool {
        let words = self
            .done
            .iter()
            .zip(&other.done)
            .zip(masks.reads.iter().zip(&masks.owed));
        self.value == other.value
            && self.landed >= other.landed
            && self.cost <= other.cost
            && words.fold(0, |worse, ((a, b), (reads, owed))| {
                worse | (a ^ b) & (owed | (reads ^ a))
            }) == 0
            && (roughly
                || is_within(&self.spent, &other.spent)
                    && is_within(&other.spent_late, &self.spent_late))
    }

    /// Equal for any two states of which one dominates the other.
    pub fn family(&self, masks: &Masks) -> u64 {
        let mix = |hash: u64, (done, owed): (&u64, &u64)| {
            (hash ^ done & owed)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
        };
        self.done
            .iter()
            .zip(&masks.owed)
            .fold(u64::from(self.value) << 40, mix)
    }

    /// Lower is more promising, and a state ranks no lower than one that dominates it.
    pub fn rank(&self, masks: &Masks) -> Rank {
        let words = self.done.iter().zip(masks.reads.iter().zip(&masks.owed));
        let burden = words.map(|(done, (reads, owed))| {
            let ones = |mask: u64| (done & mask).count_ones() as i32;
            2 * ones(!(reads | owed)) - ones(*reads) - 3 * ones(*owed)
        });
        (self.cost, burden.sum(), !self.landed, self.borrowed)
    }
}

pub(super) type Rank = (u32, i32, u32, u32);
