//! What the disk family needs of a lab, and how its faults are drawn.

use anyhow::Result;
use rand::RngExt;
use strum::VariantArray;

use super::injector::DiskInjector;
use super::steps::{
    self, CRASH_POINT, Crash, DISK_ERROR, Failure, POWER_OFF, PowerOff, SLOW_DISK, USUAL_CALLS,
    any_file,
};
use crate::fault::dice::{ClusterShape, Dice};
use crate::fault::family::{Family, Injector};
use crate::fault::process::KILL;
use crate::lab::volume::{self, Call, CrashAction, DiskError, Speed};
use crate::lab::{self, Lab};
use crate::plan::{Fault, Kind, Scope, Target, Words};
use crate::system::System;

pub(in crate::fault) struct DiskFaults;

impl Family for DiskFaults {
    fn kinds(&self) -> &'static [Kind] {
        &[POWER_OFF, SLOW_DISK, DISK_ERROR, CRASH_POINT]
    }

    fn parse(&self, kind: Kind, words: &mut Words) -> Result<Fault> {
        steps::parse(kind, words)
    }

    fn allows(&self, _: Kind, _: ClusterShape) -> Result<()> {
        volume::require()
    }

    fn allows_lab(&self, lab: &lab::Config) -> Result<()> {
        lab.allows_volumes()
    }

    fn prepare(&self, lab: &mut Lab, _: &dyn System) -> Result<()> {
        lab.mount_volumes()
    }

    /// None of these touches what a node has synced, so any of them may strike a majority.
    fn draw(&self, kind: Kind, target: Target, dice: &mut Dice) -> Fault {
        let (scope, is_torn) = (Scope::Nodes(target), dice.chance.random());
        let error = dice.pick(DiskError::VARIANTS);
        match kind {
            POWER_OFF => Fault::new(kind, scope, PowerOff { is_torn }),
            SLOW_DISK => {
                let [slight, severe] =
                    [0.005..0.05, 0.05..1.0].map(|it| Speed::Slow(dice.span(it)));
                Fault::new(kind, scope, dice.pick(&[slight, severe, Speed::Stalled]))
            }
            DISK_ERROR => {
                let calls = dice.pick(&[&USUAL_CALLS[..], &[Call::Write], &[Call::Sync]]);
                let failure = Failure {
                    error,
                    selection: any_file(calls),
                    must_survive: false,
                };
                Fault::new(kind, scope, failure)
            }
            _ => {
                let stall = CrashAction::Stall(dice.span(0.1..3.0));
                let cut = CrashAction::CutPower;
                let action = dice.pick(&[cut, cut, stall, CrashAction::Fail(error)]);
                let crash = Crash {
                    action,
                    place: None,
                    is_torn: is_torn && action == cut,
                    must_survive: false,
                };
                Fault::new(kind, scope, crash)
            }
        }
    }

    fn may_leave_nodes_down(&self, kind: Kind) -> bool {
        [DISK_ERROR, CRASH_POINT].contains(&kind)
    }

    fn milder_kinds(&self, kind: Kind) -> &'static [Kind] {
        match kind {
            POWER_OFF => &[KILL],
            CRASH_POINT => &[POWER_OFF, KILL, DISK_ERROR],
            _ => &[],
        }
    }

    fn injector(&self) -> Box<dyn Injector> {
        Box::<DiskInjector>::default()
    }
}
