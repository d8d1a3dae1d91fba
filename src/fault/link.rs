//! Cutting, holding, slowing and damaging packets on directed links.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use itertools::Itertools;
use rand::RngExt;

use super::dice::{ClusterShape, Dice};
use super::family::{Family, Injector, Testbed};
use crate::history::FaultState;
use crate::lab::{BurstLoss, Link, LinkState, MAX_DELAY, MAX_JITTER, Traffic};
use crate::plan::{
    self, Direction, End, Ending, Fault, Kind, Links, Parameters, Role, Scope, Shape, Target, Words,
};

const fn healed(name: &'static str) -> Kind {
    Kind {
        name,
        ended_by: Some(Ending::Heal),
    }
}

/// Cuts the links between groups of nodes, in place of the partition before it.
pub const PARTITION: Kind = healed("partition");
/// Drops every packet.
pub const CUT: Kind = healed("cut");
/// Keeps packets until they are released.
pub const HOLD: Kind = healed("hold");
/// Delays every packet.
pub const DELAY: Kind = healed("delay");
/// Varies the delay.
pub const JITTER: Kind = healed("jitter");
/// Drops a share of the packets.
pub const LOSS: Kind = healed("loss");
const BURST_LOSS: Kind = healed("burst-loss");
const DUPLICATE: Kind = healed("duplicate");
const REORDER: Kind = healed("reorder");
const CORRUPT: Kind = healed("corrupt");
const RATE: Kind = healed("rate");
const RESET: Kind = Kind {
    name: "reset",
    ended_by: None,
};

/// The mean number of packets in a burst of loss, unless the step gives one.
const USUAL_BURST: u16 = 10;

/// What a fault does to a link. Shares run from 0 to 1, and a rate is in bits a second.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Effect {
    Cut,
    Hold,
    Delay(Duration),
    Jitter(Duration),
    Loss(f64),
    /// With the mean number of packets in a burst.
    BurstLoss(f64, u16),
    Duplicate(f64),
    Reorder(f64),
    Corrupt(f64),
    Rate(u64),
    Reset,
}

/// An effect on all of a link's packets, or on those of one port.
#[derive(Clone, Copy, Debug, PartialEq)]
struct LinkFault {
    effect: Effect,
    port: Option<u16>,
}

/// The step that partitions the nodes in this shape.
pub fn partition(shape: Shape) -> Fault {
    Fault::new(
        PARTITION,
        Scope::Partition(shape),
        Effect::Cut.on_every_port(),
    )
}

impl Effect {
    /// The step that has this effect on these links.
    pub fn on(self, links: Links) -> Fault {
        let kind = match self {
            Effect::Cut => CUT,
            Effect::Hold => HOLD,
            Effect::Delay(_) => DELAY,
            Effect::Jitter(_) => JITTER,
            Effect::Loss(_) => LOSS,
            Effect::BurstLoss(..) => BURST_LOSS,
            Effect::Duplicate(_) => DUPLICATE,
            Effect::Reorder(_) => REORDER,
            Effect::Corrupt(_) => CORRUPT,
            Effect::Rate(_) => RATE,
            Effect::Reset => RESET,
        };
        Fault::new(kind, Scope::Links(links), self.on_every_port())
    }

    fn on_every_port(self) -> LinkFault {
        LinkFault {
            effect: self,
            port: None,
        }
    }

    fn apply(self, state: &mut LinkState) {
        match self {
            Effect::Cut => state.cut = true,
            Effect::Hold => state.hold = true,
            Effect::Delay(time) => state.delay = time,
            Effect::Jitter(time) => state.jitter = time,
            Effect::Loss(share) => state.loss = share,
            Effect::BurstLoss(share, length) => {
                state.burst_loss = BurstLoss::with_mean_length(share, length.into()).ok();
            }
            Effect::Duplicate(share) => state.duplicate = share,
            Effect::Reorder(share) => state.reorder = share,
            Effect::Corrupt(share) => state.corrupt = share,
            Effect::Rate(bits) => state.rate = Some(bits),
            Effect::Reset => {}
        }
    }
}

impl Parameters for LinkFault {
    fn amount(&self) -> String {
        match self.effect {
            Effect::Cut | Effect::Hold | Effect::Reset => String::new(),
            Effect::Delay(time) | Effect::Jitter(time) => plan::format_duration(time),
            Effect::Loss(share)
            | Effect::BurstLoss(share, _)
            | Effect::Duplicate(share)
            | Effect::Reorder(share)
            | Effect::Corrupt(share) => plan::format_share(share),
            Effect::Rate(bits) => plan::format_bit_rate(bits),
        }
    }

    fn options(&self) -> String {
        let length = match self.effect {
            Effect::BurstLoss(_, length) => Some(format!("--length {length}")),
            _ => None,
        };
        let port = self.port.map(|port| format!("--port {port}"));
        length.into_iter().chain(port).join(" ")
    }
}

pub(super) struct LinkFaults;

impl Family for LinkFaults {
    fn kinds(&self) -> &'static [Kind] {
        &[
            PARTITION, CUT, HOLD, DELAY, JITTER, LOSS, BURST_LOSS, DUPLICATE, REORDER, CORRUPT,
            RATE, RESET,
        ]
    }

    fn parse(&self, kind: Kind, words: &mut Words) -> Result<Fault> {
        let share = |words: &mut Words| plan::parse_share(&words.need("a share such as 20%")?);
        let time = |words: &mut Words, most: Duration| {
            let time = plan::parse_duration(&words.need("a duration such as 50ms")?)?;
            ensure!(time <= most, "{kind} is at most {most:?}");
            Ok(time)
        };
        let port = from_one(words, "--port")?;
        let effect = match kind {
            PARTITION | CUT => Effect::Cut,
            RESET => Effect::Reset,
            BURST_LOSS => {
                let length = from_one(words, "--length")?.unwrap_or(USUAL_BURST);
                let share = share(words)?;
                BurstLoss::with_mean_length(share, length.into())?;
                Effect::BurstLoss(share, length)
            }
            HOLD => Effect::Hold,
            DELAY => Effect::Delay(time(words, MAX_DELAY)?),
            JITTER => Effect::Jitter(time(words, MAX_JITTER)?),
            LOSS => Effect::Loss(share(words)?),
            DUPLICATE => Effect::Duplicate(share(words)?),
            REORDER => Effect::Reorder(share(words)?),
            CORRUPT => Effect::Corrupt(share(words)?),
            RATE => Effect::Rate(plan::parse_bit_rate(&words.need("a rate such as 1mbit")?)?),
            _ => unreachable!("{kind} is not a fault of links"),
        };
        let scope = match kind {
            PARTITION => Scope::Partition(words.shape()?),
            _ => Scope::Links(words.links()?.unwrap_or(Links::of(Role::All))),
        };
        Ok(Fault::new(kind, scope, LinkFault { effect, port }))
    }

    fn allows(&self, kind: Kind, cluster: ClusterShape) -> Result<()> {
        ensure!(
            cluster.nodes > 1,
            "one node has no links for the fault `{kind}`: give more --nodes, or --faults pause,kill"
        );
        Ok(())
    }

    /// Even a lone node has links to the clients, and a plan's own check finds a step without any.
    fn allows_step(&self, _: &Fault, _: ClusterShape) -> Result<()> {
        Ok(())
    }

    fn draw(&self, kind: Kind, target: Target, dice: &mut Dice) -> Fault {
        let mut share = || f64::from(dice.chance.random_range(5..=40)) / 100.0;
        let effect = match kind {
            PARTITION => return partition(Shape::Groups(vec![target])),
            CUT => Effect::Cut,
            HOLD => Effect::Hold,
            DELAY => Effect::Delay(dice.span(0.02..0.5)),
            JITTER => Effect::Jitter(dice.span(0.02..0.3).min(MAX_JITTER)),
            LOSS => Effect::Loss(share()),
            BURST_LOSS => Effect::BurstLoss(share(), dice.pick(&[3, USUAL_BURST, 30])),
            RESET => Effect::Reset,
            DUPLICATE => Effect::Duplicate(share()),
            REORDER => Effect::Reorder(share()),
            CORRUPT => Effect::Corrupt(share()),
            RATE => Effect::Rate(dice.pick(&[100_000, 250_000, 1_000_000])),
            _ => unreachable!("{kind} is not a fault of links"),
        };
        let direction = dice.pick(&[Direction::To, Direction::From, Direction::With]);
        effect.on(Links {
            direction,
            ..Links::of(target)
        })
    }

    fn draw_aimed(&self, kind: Kind, at_leader: bool, dice: &mut Dice) -> Fault {
        match kind {
            PARTITION if at_leader => partition(Shape::LeaderMinority),
            PARTITION => self.draw(kind, Role::Minority.into(), dice),
            _ => self.draw(kind, dice.target(at_leader), dice),
        }
    }

    fn milder_kinds(&self, kind: Kind) -> &'static [Kind] {
        match kind {
            PARTITION | CUT | HOLD => &[PARTITION, CUT],
            _ => &[],
        }
    }

    fn injector(&self) -> Box<dyn Injector> {
        Box::<LinkInjector>::default()
    }
}

fn from_one(words: &mut Words, option: &str) -> Result<Option<u16>> {
    let parse = |text: String| {
        let number = text.parse().ok().map(NonZeroU16::get);
        number.with_context(|| format!("{option} is from 1 to 65535, not {text:?}"))
    };
    words.option(option)?.map(parse).transpose()
}

#[derive(Default)]
struct LinkInjector {
    active: Vec<Active>,
    on_ports: Vec<PortFault>,
}

/// A fault that named a port, whether or not it is still in force.
struct PortFault {
    fault: Fault,
    has_met_packet: bool,
}

struct Active {
    fault: Fault,
    links: BTreeSet<Link>,
    /// Whether it is still in force on every link that it began on.
    whole: bool,
}

#[async_trait(?Send)]
impl Injector for LinkInjector {
    async fn begin(&mut self, fault: &Fault, testbed: &mut Testbed<'_>) -> Result<bool> {
        let links = fault.scope.links(testbed.nodes());
        let traffic = links
            .iter()
            .map(|&link| Traffic {
                link,
                port: port(fault),
            })
            .collect_vec();
        self.note_port_hits(testbed);
        let is_new = self.on_ports.iter().all(|it| it.fault != *fault);
        if port(fault).is_some() && has_effect(fault) && is_new {
            self.on_ports.push(PortFault {
                fault: fault.clone(),
                has_met_packet: false,
            });
        }
        if fault.kind == RESET {
            let has_reset = testbed.lab.reset_connections(&traffic).await? > 0;
            for own in self.on_ports.iter_mut().filter(|it| it.fault == *fault) {
                own.has_met_packet |= has_reset;
            }
            return Ok(has_reset);
        }
        // A partition replaces the last one whole; any other fault replaces its kind on these links
        // and this port.
        let mut touched = self.remove(
            |old| old.kind == fault.kind && (old.kind == PARTITION || port(old) == port(fault)),
            (fault.kind != PARTITION).then_some(&links),
        );
        touched.extend(traffic);
        self.active.push(Active {
            fault: fault.clone(),
            links,
            whole: true,
        });
        self.set(touched, testbed).await
    }

    async fn end(&mut self, end: &End, testbed: &mut Testbed<'_>) -> Result<bool> {
        self.note_port_hits(testbed);
        let links = end
            .links
            .as_ref()
            .map(|links| links.select(testbed.nodes()));
        let touched = self.remove(|fault| end.ends(fault.kind), links.as_ref());
        self.set(touched, testbed).await
    }

    fn clean_up(&mut self, testbed: &mut Testbed<'_>) -> Result<()> {
        testbed.lab.clear_backlogs()
    }

    fn misses(&self) -> Vec<(Kind, &'static str)> {
        let unproven = self.on_ports.iter().filter(|it| !it.has_met_packet);
        let kinds = unproven.map(|it| it.fault.kind).unique();
        kinds
            .map(|kind| (kind, "nothing on its links used the port that it named"))
            .collect()
    }

    fn describe(&self, _: &Testbed<'_>, state: &mut FaultState) {
        state
            .active
            .extend(self.active.iter().map(|Active { fault, whole, .. }| {
                if *whole {
                    fault.to_string()
                } else {
                    format!("{fault} (in part)")
                }
            }));
        // Whether a cut of one port separates two nodes depends on what they use it for.
        let cuts = self.active.iter().filter(|active| {
            *active.fault.parameters::<LinkFault>() == Effect::Cut.on_every_port()
        });
        for link in cuts.flat_map(|active| &active.links).sorted().dedup() {
            state
                .cut
                .entry(link.from.to_string())
                .or_default()
                .push(link.to.to_string());
        }
    }
}

fn port(fault: &Fault) -> Option<u16> {
    fault.parameters::<LinkFault>().port
}

/// A loss of 0% only ends an earlier one, so no packet can meet it.
fn has_effect(fault: &Fault) -> bool {
    let mut state = LinkState::default();
    fault.parameters::<LinkFault>().effect.apply(&mut state);
    fault.kind == RESET || state != LinkState::default()
}

impl LinkInjector {
    /// Called before each change, so that a packet counts only for the faults that it met.
    fn note_port_hits(&mut self, testbed: &Testbed<'_>) {
        let hits = testbed.lab.take_port_hits();
        for Active { fault, links, .. } in &self.active {
            let is_own = |hit: &Traffic| hit.port == port(fault) && links.contains(&hit.link);
            for own in self.on_ports.iter_mut().filter(|it| it.fault == *fault) {
                own.has_met_packet |= hits.iter().any(is_own);
            }
        }
    }

    /// Forgets the faults that `ends` picks, on these links or all, and returns the traffic that had any.
    fn remove(
        &mut self,
        ends: impl Fn(&Fault) -> bool,
        links: Option<&BTreeSet<Link>>,
    ) -> BTreeSet<Traffic> {
        let mut ended = BTreeSet::new();
        for active in self.active.iter_mut().filter(|active| ends(&active.fault)) {
            let (gone, kept): (BTreeSet<_>, _) = active
                .links
                .iter()
                .partition(|link| links.is_none_or(|links| links.contains(link)));
            active.whole &= gone.is_empty();
            active.links = kept;
            let port = port(&active.fault);
            ended.extend(gone.into_iter().map(|link| Traffic { link, port }));
        }
        self.active.retain(|active| !active.links.is_empty());
        ended
    }

    /// Gives this traffic the state that the faults in force add up to.
    async fn set(&self, traffic: BTreeSet<Traffic>, testbed: &mut Testbed<'_>) -> Result<bool> {
        let state_of = |traffic: Traffic| {
            let mut state = LinkState::default();
            for active in self.active.iter().filter(|active| {
                active.links.contains(&traffic.link) && port(&active.fault) == traffic.port
            }) {
                active
                    .fault
                    .parameters::<LinkFault>()
                    .effect
                    .apply(&mut state);
            }
            (traffic, state)
        };
        let states = traffic.into_iter().map(state_of).collect_vec();
        if !states.is_empty() {
            testbed.lab.set_links(&states).await?;
        }
        Ok(!states.is_empty())
    }
}
