//! Stepping a node's wall clock, changing its clocks' rate, and freezing it with them.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use jiff::SignedDuration;
use rand::RngExt;

use super::dice::{ClusterShape, Dice};
use super::family::{Family, Injector, Testbed, Unprepared};
use super::in_force::InForce;
use super::process::PAUSE;
use crate::history::FaultState;
use crate::lab::clock::{self, Clock, MAX_RATE, MIN_RATE};
use crate::lab::{Lab, NodeId};
use crate::plan::{
    End, Ending, Fault, Kind, Parameters, Scope, Target, Words, format_duration, positive_duration,
};
use crate::system::System;

/// A step of the wall clock, or a rate for all clocks.
pub const CLOCK: Kind = Kind {
    name: "clock",
    ended_by: Some(Ending::Heal),
};
/// A pause during which the node's monotonic clock stands still.
pub const FREEZE: Kind = Kind {
    name: "freeze",
    ended_by: Some(Ending::Resume),
};

#[derive(Clone, Copy, Debug)]
enum Skew {
    Step(SignedDuration),
    Rate(f64),
}

impl Parameters for Skew {
    fn amount(&self) -> String {
        match self {
            Skew::Step(by) => {
                let sign = if by.is_negative() { '-' } else { '+' };
                format!("{sign}{}", format_duration(by.unsigned_abs()))
            }
            Skew::Rate(rate) => format!("{rate}x"),
        }
    }
}

fn parse_skew(words: &mut Words) -> Result<Skew> {
    const EXPECTED: &str = "a step such as +10s or -1h, or a rate such as 2x or 0.5x";
    let mut text = words.need(EXPECTED)?;
    if text == "+" || text == "-" {
        text += &words.need(EXPECTED)?;
    }
    if words.0.first().is_some_and(|word| word == "x") {
        text += &words.need(EXPECTED)?;
    }
    if let Some(Ok(rate)) = text.strip_suffix('x').map(str::parse) {
        ensure!(
            (MIN_RATE..=MAX_RATE).contains(&rate),
            "a clock's rate is from {MIN_RATE}x to {MAX_RATE}x"
        );
        return Ok(Skew::Rate(rate));
    }
    let length = |text| Ok::<_, anyhow::Error>(SignedDuration::try_from(positive_duration(text)?)?);
    match text.split_at_checked(1) {
        Some(("+", text)) => Ok(Skew::Step(length(text)?)),
        Some(("-", text)) => Ok(Skew::Step(-length(text)?)),
        _ => bail!("{text:?} is not {EXPECTED}"),
    }
}

pub(super) struct ClockFaults;

impl Family for ClockFaults {
    fn kinds(&self) -> &'static [Kind] {
        &[CLOCK, FREEZE]
    }

    fn parse(&self, kind: Kind, words: &mut Words) -> Result<Fault> {
        if kind == FREEZE {
            return Ok(Fault::new(kind, Scope::Nodes(words.nodes()?), ()));
        }
        let skew = parse_skew(words)?;
        Ok(Fault::new(kind, Scope::Nodes(words.nodes()?), skew))
    }

    fn allows(&self, _: Kind, _: ClusterShape) -> Result<()> {
        clock::require_machine()
    }

    fn prepare(&self, lab: &mut Lab, system: &dyn System) -> Result<()> {
        // Every node has the same programs.
        let first = NodeId::new(0);
        let companions = system.companions(first)?.into_iter().map(|(_, spec)| spec);
        for spec in companions.chain([system.node(first)?]) {
            clock::require_program(&spec.program)?;
        }
        lab.start_clocks()
    }

    fn draw(&self, kind: Kind, target: Target, dice: &mut Dice) -> Fault {
        if kind == FREEZE {
            return Fault::new(kind, Scope::Nodes(target), ());
        }
        let lengths = [
            dice.span(0.1..2.0),
            dice.span(2.0..60.0),
            Duration::from_hours(1),
        ];
        let step = SignedDuration::from_millis(dice.pick(&lengths).as_millis() as i64);
        let skew = match dice.chance.random_range(0..3) {
            0 => Skew::Step(step),
            1 => Skew::Step(-step),
            _ => Skew::Rate(dice.pick(&[0.2, 0.5, 0.9, 1.1, 2.0, 5.0])),
        };
        Fault::new(kind, Scope::Nodes(target), skew)
    }

    fn milder_kinds(&self, kind: Kind) -> &'static [Kind] {
        match kind {
            FREEZE => &[PAUSE],
            _ => &[],
        }
    }

    fn injector(&self) -> Box<dyn Injector> {
        Box::<ClockInjector>::default()
    }
}

/// The process family resumes and describes frozen nodes, and the cluster then restarts their clocks.
#[derive(Default)]
struct ClockInjector {
    skews: InForce,
    /// The kinds that were aimed at a node that had never read its clocks.
    missed: HashSet<Kind>,
}

fn clock_of(lab: &Lab, node: NodeId) -> Result<&Clock> {
    lab.clock(node).ok_or_else(|| {
        let what = "clocks of their own";
        Unprepared::new(what, clock::require_machine()).into()
    })
}

#[async_trait(?Send)]
impl Injector for ClockInjector {
    async fn begin(&mut self, fault: &Fault, testbed: &mut Testbed<'_>) -> Result<bool> {
        testbed.cluster()?;
        let mut nodes = Vec::new();
        for node in fault.scope.nodes(testbed.nodes()) {
            let clock = clock_of(testbed.lab, node)?;
            clock
                .ensure_substituted()
                .with_context(|| format!("on {node}"))?;
            if clock.is_in_use() {
                nodes.push(node);
            } else {
                self.missed.insert(fault.kind);
            }
        }
        if nodes.is_empty() {
            return Ok(false);
        }
        let cluster = testbed.cluster()?;
        let stopped: Vec<_> = cluster.stopped().map(|(node, _)| node).collect();
        if fault.kind == FREEZE {
            nodes.retain(|node| !stopped.contains(node));
            let has_paused = cluster.pause(&nodes, FREEZE).await?;
            nodes.retain(|&node| cluster.is_paused(node));
            for node in nodes {
                clock_of(testbed.lab, node)?.set_frozen(true)?;
            }
            return Ok(has_paused);
        }

        let skew = *fault.parameters::<Skew>();
        for &node in &nodes {
            let clock = clock_of(testbed.lab, node)?;
            match skew {
                Skew::Step(by) => clock.step_wall(by)?,
                Skew::Rate(rate) => clock.set_rate(rate)?,
            }
        }
        for &node in nodes.iter().filter(|node| !stopped.contains(node)) {
            clock_of(testbed.lab, node)?.await_reading().await;
        }
        // Steps add up, but a rate replaces the last.
        let is_rate = |fault: &Fault| matches!(fault.parameters(), Skew::Rate(_));
        self.skews
            .remove(&nodes, |old| is_rate(old) && is_rate(fault));
        self.skews.add(fault, &nodes);
        Ok(true)
    }

    async fn end(&mut self, end: &End, testbed: &mut Testbed<'_>) -> Result<bool> {
        let nodes = end.nodes(testbed.nodes());
        let healed = self.skews.remove(&nodes, |_| end.ends(CLOCK));
        for &node in &healed {
            clock_of(testbed.lab, node)?.heal()?;
        }
        Ok(!healed.is_empty())
    }

    fn describe(&self, _: &Testbed<'_>, state: &mut FaultState) {
        state.active.extend(self.skews.steps());
    }

    fn misses(&self) -> Vec<(Kind, &'static str)> {
        let missed = [CLOCK, FREEZE]
            .into_iter()
            .filter(|kind| self.missed.contains(kind));
        missed
            .map(|kind| (kind, "a node had never asked for the time"))
            .collect()
    }
}
