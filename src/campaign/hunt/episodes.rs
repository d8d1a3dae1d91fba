//! The search space: short episodes of faults, each from a healthy cluster back to a healthy one.
//!
//! Every time is drawn as a share of the election timeout, and every count from the cluster's size.

use std::time::Duration;

use rand::RngExt;
use rand::seq::SliceRandom;
use strum::VariantArray;

use crate::fault::clock::FREEZE;
use crate::fault::disk::POWER_OFF;
use crate::fault::link::{CUT, Effect, HOLD, PARTITION, partition};
use crate::fault::process::{KILL, PAUSE};
use crate::fault::{ClusterShape, Dice, family};
use crate::plan::{
    Condition, Direction, End, Ending, Kind, Links, Request, Role, Shape, Step, Target,
};

/// Writes episodes, step by step.
pub(super) struct EpisodeGenerator {
    dice: Dice,
    kinds: Vec<Kind>,
    has_load: bool,
    steps: Vec<Step>,
}

/// What stands between two episodes.
pub(super) const INTERMISSION: Step = Step::Wait {
    condition: Condition::Recovery,
    within: None,
    optional: false,
};

/// The steps that end whatever these may leave in force.
pub(super) fn endings(steps: &[Step]) -> Vec<Step> {
    let may_leave_nodes_down = |kind: &Kind| family(*kind).may_leave_nodes_down(*kind);
    let mut in_force = Vec::new();
    for step in steps {
        match step {
            Step::Fault(fault) => in_force.push(fault.kind),
            Step::End(end) if !end.optional => {
                let is_whole = end.links == End::all(end.ending).links && end.process.is_none();
                let may_be_down = in_force.iter().any(may_leave_nodes_down);
                in_force.retain(|kind| !(is_whole && end.ends(*kind)));
                in_force.extend(may_be_down.then_some(KILL));
            }
            _ => {}
        }
    }
    let is_needed = |ending: &&Ending| {
        let needs = |kind: &Kind| {
            kind.ended_by == Some(**ending)
                || **ending == Ending::Restart && may_leave_nodes_down(kind)
        };
        in_force.iter().any(needs)
    };
    let needed = Ending::VARIANTS.iter().filter(is_needed);
    needed.map(|ending| Step::End(End::all(*ending))).collect()
}

impl EpisodeGenerator {
    /// A generator that uses only these kinds of fault.
    pub(super) fn new(dice: Dice, kinds: Vec<Kind>, has_load: bool) -> EpisodeGenerator {
        EpisodeGenerator {
            dice,
            kinds,
            has_load,
            steps: Vec::new(),
        }
    }

    /// One node falls behind without knowing it, and then old, held packets arrive among new requests.
    ///
    /// Its links are held in waves, it is stopped and cut off while the rest move on, and what was
    /// held is let go link by link, with requests arriving all the while.
    pub(super) fn lagging_node(&mut self) -> Vec<Step> {
        let victim = Target::from(Role::Named("victim".into()));
        let names: Vec<_> = (1..self.dice.cluster.nodes)
            .map(|number| format!("p{number}"))
            .collect();
        let peers: Vec<_> = names.iter().cloned().map(Role::Named).collect();
        let rest = if self.dice.cluster.knows_leader && self.chance(0.9) {
            self.steps
                .push(Step::bind(vec!["victim".into()], Role::Leader));
            self.steps.push(Step::bind(names, Role::Followers));
            Role::Followers.into()
        } else {
            self.steps.push(Step::bind(
                [vec!["victim".into()], names].concat(),
                Role::All,
            ));
            Target(peers.clone())
        };
        // A stopped node accepts no connections, so these open some for later.
        let crowd = self.dice.pick(&[4, 8, 16]);
        self.steps.push(Step::Request(Request {
            times: crowd,
            ..Request::new("read", victim.clone())
        }));

        let mut releases = Vec::new();
        if self.allows(HOLD, 0.9) {
            releases = self.hold_in_waves(&victim, &peers);
        }
        let stop = [(FREEZE, 0.8), (POWER_OFF, 0.8), (PAUSE, 0.85), (KILL, 0.5)]
            .into_iter()
            .find(|&(kind, odds)| self.allows(kind, odds));
        let cut = [PARTITION, CUT]
            .into_iter()
            .find(|kind| self.kinds.contains(kind));
        match cut.filter(|_| self.chance(0.85)) {
            Some(PARTITION) => self
                .steps
                .push(Step::Fault(partition(Shape::Groups(vec![victim.clone()])))),
            Some(_) => self
                .steps
                .push(Step::Fault(Effect::Cut.on(Links::of(victim.clone())))),
            None => {}
        }
        self.steps.extend(
            stop.map(|(kind, _)| {
                Step::Fault(family(kind).draw(kind, victim.clone(), &mut self.dice))
            }),
        );
        self.wait(Condition::Write(rest.clone()));
        // The others may change more than their data while it is away.
        if stop.is_none_or(|(kind, _)| kind.ended_by != KILL.ended_by) && self.allows(KILL, 0.15) {
            self.sleep(0.5..2.0);
            let kill = family(KILL).draw(KILL, Target(peers), &mut self.dice);
            self.steps
                .extend([Step::Fault(kill), Step::End(End::all(Ending::Restart))]);
            self.wait(Condition::Write(rest));
        }

        releases.shuffle(&mut self.dice.chance);
        if let Some((kind, _)) = stop {
            // Some packets may be waiting in its sockets when it comes back.
            if self.chance(0.3) {
                let early = self.dice.chance.random_range(0..=releases.len());
                self.steps.extend(releases.drain(..early));
            }
            self.bring_back(kind, &victim, crowd / 2);
        }
        for release in releases {
            self.steps
                .extend([release, Request::background("read", victim.clone(), 1)]);
            self.sleep(0.005..0.05);
        }
        // A load needs longer than the plan's own reads to try each of its requests on the victim.
        let stay = if self.has_load { 0.02..1.0 } else { 0.02..0.15 };
        self.sleep(stay);
        self.steps.push(Step::End(End::all(Ending::Heal)));
        std::mem::take(&mut self.steps)
    }

    /// Returns the step that releases each link.
    fn hold_in_waves(&mut self, victim: &Target, peers: &[Role]) -> Vec<Step> {
        // Holding what comes in leaves the victim free to act on news that is out of date.
        let direction = if self.chance(0.75) {
            Direction::To
        } else {
            self.dice.pick(&[Direction::From, Direction::With])
        };
        let links = |peers: &[Role]| Links {
            hosts: Target(peers.to_vec()),
            direction,
            peers: victim.clone(),
        };
        // The states worth visiting lie at the edge of a quorum: just kept, or just lost.
        let to_deny_quorum = self.dice.cluster.nodes.div_ceil(2);
        let mut size = if self.chance(0.7) {
            to_deny_quorum
        } else {
            self.dice.chance.random_range(1..=peers.len())
        };
        let mut free = peers;
        while !free.is_empty() {
            let (wave, later) = free.split_at(size.min(free.len()));
            self.steps.push(Step::Fault(Effect::Hold.on(links(wave))));
            let asked = if later.is_empty() || self.chance(0.3) {
                Role::All.into()
            } else {
                Target(later.to_vec())
            };
            let write = self.chance(0.15);
            self.steps.push(Request::background(
                if write { "write" } else { "read" },
                asked,
                1,
            ));
            self.sleep(0.05..0.6);
            (free, size) = (later, self.dice.chance.random_range(1..=later.len().max(1)));
        }
        peers
            .chunks(1)
            .map(|peer| {
                Step::End(End {
                    kind: Some(HOLD),
                    links: Some(links(peer)),
                    ..End::all(Ending::Heal)
                })
            })
            .collect()
    }

    /// Faults overlap, each at a moment that the last one brought about, and end in any order.
    pub(super) fn overlapping_faults(&mut self) -> Vec<Step> {
        // With the load off or only reading, there would be nothing for a read to miss.
        self.steps.push(Step::Wait {
            condition: Condition::Write(Role::All.into()),
            within: None,
            optional: true,
        });
        let mut in_force = Vec::new();
        for _ in 0..self.dice.chance.random_range(1..=4) {
            // Some begin just as an earlier fault ends.
            if !in_force.is_empty() && self.chance(0.35) {
                self.end_one(&mut in_force);
            }
            let kind = self.dice.pick(&self.kinds);
            let target = self.begin(kind);
            // Without a change during the fault, no read could be stale.
            self.steps.push(Request::background("write", Role::One, 1));
            in_force.retain(|(earlier, _)| *earlier != kind);
            in_force.push((kind, target));
            self.await_moment();
        }
        while !in_force.is_empty() {
            self.end_one(&mut in_force);
        }
        self.steps.extend(endings(&self.steps));
        std::mem::take(&mut self.steps)
    }

    /// Returns the nodes that requests should go to when the fault ends.
    fn begin(&mut self, kind: Kind) -> Target {
        let mut roles = vec![Role::One, Role::Minority];
        if kind != PARTITION {
            roles.extend([Role::Majority, Role::All]);
        }
        if self.dice.cluster.knows_leader && self.dice.cluster.nodes > 1 {
            roles.extend([
                Role::Leader,
                Role::Leader,
                Role::Leader,
                Role::Follower,
                Role::Followers,
            ]);
        }
        let (
            role,
            ClusterShape {
                nodes,
                knows_leader,
                ..
            },
        ) = (self.dice.pick(&roles), self.dice.cluster);
        if kind == PARTITION && self.chance(0.6) {
            let fits = |shape: &Shape| {
                shape.fewest_nodes() <= nodes && (knows_leader || *shape != Shape::LeaderMinority)
            };
            let shapes: Vec<_> = Shape::NAMED.into_iter().filter(fits).collect();
            self.steps
                .push(Step::Fault(partition(self.dice.pick(&shapes))));
        } else if family(kind).takes_nodes_in_turn() {
            let at_leader = role == Role::Leader;
            let fault = family(kind).draw_aimed(kind, at_leader, &mut self.dice);
            self.steps.push(Step::Fault(fault));
        } else if kind.ended_by == Some(Ending::Resume) {
            let paused = Target::from(Role::Named("paused".into()));
            self.steps.extend([
                Step::bind(vec!["paused".into()], role),
                Step::Fault(family(kind).draw(kind, paused.clone(), &mut self.dice)),
            ]);
            return paused;
        } else {
            self.steps.push(Step::Fault(family(kind).draw(
                kind,
                role.into(),
                &mut self.dice,
            )));
        }
        Role::All.into()
    }

    fn await_moment(&mut self) {
        let mut moments = vec![None, None, Some(Condition::Write(Role::All.into()))];
        if self.dice.cluster.knows_leader && self.dice.cluster.nodes > 1 {
            moments.extend([Some(Condition::Election), Some(Condition::NewLeader)]);
        }
        match self.dice.pick(&moments) {
            Some(condition) => self.wait(condition),
            None => self.sleep(0.1..3.0),
        }
        if self.chance(0.6) {
            let write = self.chance(0.3);
            self.steps.push(Request::background(
                if write { "write" } else { "read" },
                Role::All,
                1,
            ));
            self.sleep(0.005..0.1);
        }
    }

    fn end_one(&mut self, in_force: &mut Vec<(Kind, Target)>) {
        let (kind, target) = in_force.swap_remove(self.dice.chance.random_range(0..in_force.len()));
        self.bring_back(kind, &target, 2);
        self.sleep(0.005..0.5);
    }

    /// Ends a fault with reads arriving: already waiting at a paused node, and just after the end of any other.
    fn bring_back(&mut self, kind: Kind, nodes: &Target, readers: usize) {
        let reads = Request::background("read", nodes.clone(), readers);
        if kind.ended_by == Some(Ending::Resume) {
            self.steps.extend([
                reads,
                Step::Sleep(Duration::from_millis(10)),
                Step::End(End::all(Ending::Resume)),
            ]);
        } else {
            self.steps.extend(End::of(kind).map(Step::End));
            self.sleep(0.01..0.3);
            self.steps.push(reads);
        }
    }

    fn wait(&mut self, condition: Condition) {
        let within = Some(self.dice.span(3.0..5.0));
        self.steps.push(Step::Wait {
            condition,
            within,
            optional: true,
        });
    }

    fn sleep(&mut self, units: std::ops::Range<f64>) {
        self.steps.push(Step::Sleep(self.dice.span(units)));
    }

    fn allows(&mut self, kind: Kind, odds: f64) -> bool {
        self.chance(odds) && self.kinds.contains(&kind)
    }

    fn chance(&mut self, odds: f64) -> bool {
        self.dice.chance.random_bool(odds)
    }
}
