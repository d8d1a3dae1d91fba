//! Random schedules: each kind of fault comes and goes on a track of its own, so they overlap.

use std::ops::Range;
use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Condition, Direction, FaultKind, LinkFault, Links, Request, Role, Shape, Step};
use super::{Plan, ProcessAction, Target};
use crate::lab::MAX_JITTER;

/// TCP's retransmission timer and the clients' timeout do not shrink with the election timeout.
const SHORTEST_UNIT: Duration = Duration::from_millis(500);

/// Draws a plan that lasts `time`, timed in proportion to the election timeout.
pub fn random_schedule(
    kinds: &[FaultKind],
    time: Duration,
    election_timeout: Duration,
    cast: Cast,
    seed: u64,
) -> Plan {
    // A short run still gets each of its faults.
    let unit = election_timeout
        .max(SHORTEST_UNIT)
        .min(time / 4)
        .max(Duration::from_millis(1));
    let mut dice = Dice::new(seed, unit, cast);
    // With more tracks each rests longer, or the cluster would never get to serve.
    let rest = kinds.len() as f64;
    let mut timeline = Vec::new();
    for &kind in kinds {
        let mut start = dice.span(0.5..rest).min(time.mul_f64(0.6));
        for turn in 0.. {
            if start >= time {
                break;
            }
            let end = start + dice.span(3.0..5.0);
            let aim_at_leader = cast.knows_leader && turn % 2 == 0;
            if aim_at_leader && kinds.len() == 1 {
                timeline.push((
                    start,
                    Step::Wait {
                        condition: Condition::Leader,
                        within: Some(unit * 5),
                        optional: true,
                    },
                ));
            }
            let (target, fault) = dice.fault(kind, aim_at_leader);
            // A node only notices a pause through the requests that it wakes to.
            if kind == FaultKind::Pause {
                let name = || Role::Named("paused".into());
                timeline.push((start, Step::Let(vec!["paused".into()], target)));
                timeline.push((start, Step::Process(ProcessAction::Pause, name().into())));
                timeline.push((end - unit / 20, Request::background_reads(name(), 2)));
            } else {
                timeline.push((start, fault));
            }
            timeline.push((end, Step::ending(kind)));
            start = end + dice.span(2.0 + rest / 2.0..2.0 + rest * 2.0);
        }
    }
    timeline.retain(|(at, _)| *at < time);
    timeline.sort_by_key(|(at, _)| *at);
    let mut steps = Vec::new();
    let mut now = Duration::ZERO;
    for (at, step) in timeline
        .into_iter()
        .map(|(at, step)| (at, Some(step)))
        .chain([(time, None)])
    {
        steps.extend((at > now).then(|| Step::Sleep(at - now)));
        steps.extend(step);
        now = at;
    }
    steps.into_iter().collect()
}

/// Whom a drawn fault can be aimed at.
#[derive(Clone, Copy, Debug)]
pub struct Cast {
    /// The number of nodes.
    pub nodes: usize,
    /// Whether the system tells who leads.
    pub knows_leader: bool,
}

/// Draws times and faults that suit a cluster.
pub struct Dice {
    /// The source of chance.
    pub chance: ChaCha8Rng,
    unit: Duration,
    cast: Cast,
}

impl Dice {
    /// `unit` is the election timeout, which all times are multiples of.
    pub fn new(seed: u64, unit: Duration, cast: Cast) -> Dice {
        Dice {
            chance: ChaCha8Rng::seed_from_u64(seed),
            unit,
            cast,
        }
    }

    /// A time of so many units, in whole milliseconds.
    pub fn span(&mut self, units: Range<f64>) -> Duration {
        let time = self.unit.mul_f64(self.chance.random_range(units));
        Duration::from_millis(time.as_millis().max(1) as u64)
    }

    /// One of `choices`.
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices
            .choose(&mut self.chance)
            .expect("every draw has choices")
            .clone()
    }

    /// A fault of this kind, and the nodes that it is aimed at.
    fn fault(&mut self, kind: FaultKind, aim_at_leader: bool) -> (Target, Step) {
        let target = Target::from(match (aim_at_leader, kind) {
            (true, _) => Role::Leader,
            (false, FaultKind::Partition) => Role::Minority,
            (false, _)
                if self.cast.knows_leader
                    && self.cast.nodes > 1
                    && self.chance.random_ratio(1, 6) =>
            {
                Role::Followers
            }
            (false, _) => self.pick(&[
                Role::One,
                Role::Minority,
                Role::Minority,
                Role::Majority,
                Role::All,
            ]),
        });
        let step = match kind {
            FaultKind::Partition if aim_at_leader => Step::Partition(Shape::LeaderMinority),
            _ => self.fault_on(kind, target.clone()),
        };
        (target, step)
    }

    /// A fault of this kind on these nodes, with its size and direction drawn.
    pub fn fault_on(&mut self, kind: FaultKind, target: Target) -> Step {
        let mut share = || f64::from(self.chance.random_range(5..=40)) / 100.0;
        let fault = match kind {
            FaultKind::Partition => return Step::Partition(Shape::Groups(vec![target])),
            FaultKind::Pause => return Step::Process(ProcessAction::Pause, target),
            FaultKind::Kill => return Step::Process(ProcessAction::Kill, target),
            FaultKind::Cut => LinkFault::Cut,
            FaultKind::Hold => LinkFault::Hold,
            FaultKind::Loss => LinkFault::Loss(share()),
            FaultKind::Duplicate => LinkFault::Duplicate(share()),
            FaultKind::Reorder => LinkFault::Reorder(share()),
            FaultKind::Corrupt => LinkFault::Corrupt(share()),
            FaultKind::Delay => LinkFault::Delay(self.span(0.02..0.5)),
            FaultKind::Jitter => LinkFault::Jitter(self.span(0.02..0.3).min(MAX_JITTER)),
            FaultKind::Rate => LinkFault::Rate(self.pick(&[100_000, 250_000, 1_000_000])),
        };
        let direction = self.pick(&[Direction::To, Direction::From, Direction::With]);
        Step::Fault(
            fault,
            Links {
                hosts: target,
                direction,
                peers: Role::All.into(),
            },
        )
    }
}
