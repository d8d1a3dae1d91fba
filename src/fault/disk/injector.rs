//! Carrying out the disk family's steps.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;
use async_trait::async_trait;

use super::node_disk::NodeDisk;
use super::steps::{CRASH_POINT, DISK_ERROR, POWER_OFF, PowerOff, SLOW_DISK};
use crate::fault::family::{Injector, Testbed, Unprepared};
use crate::fault::in_force::InForce;
use crate::history::FaultState;
use crate::lab::volume::{self, Speed};
use crate::lab::{Host, NodeId};
use crate::plan::{End, Ending, Fault, Kind};

/// The process family restarts and describes the nodes that are down.
#[derive(Default)]
pub(super) struct DiskInjector {
    /// One for each node, in a lab that has volumes.
    disks: Vec<Rc<NodeDisk>>,
    slow: InForce,
    begun: HashSet<Kind>,
}

impl DiskInjector {
    fn disks_of(&self, nodes: &[NodeId]) -> impl Iterator<Item = &Rc<NodeDisk>> {
        nodes.iter().filter_map(|node| self.disks.get(node.index()))
    }

    /// All lose power at one moment, before any can see another die.
    async fn power_off(
        &self,
        nodes: &[NodeId],
        is_torn: bool,
        testbed: &mut Testbed<'_>,
    ) -> Result<bool> {
        for disk in self.disks_of(nodes) {
            disk.volume.cut_power(disk.loss(is_torn));
        }
        let has_killed = testbed.cluster()?.kill(nodes, POWER_OFF).await?;
        // A node that was dead already still had data that it had not synced.
        let lost = self.disks_of(nodes).map(|disk| disk.volume.restore_power());
        Ok(lost.sum::<u64>() > 0 || has_killed)
    }

    /// A process that has met an error may still be on its way to an exit, or may never write
    /// again. So the heal replaces it, as an operator would, and from then on no death is excused.
    async fn disarm(
        &self,
        kind: Kind,
        nodes: &[NodeId],
        testbed: &mut Testbed<'_>,
    ) -> Result<bool> {
        let mut changed = false;
        for (&node, disk) in nodes.iter().zip(self.disks_of(nodes)) {
            let (had_struck, must_replace) = disk.disarm(kind);
            let cluster = testbed.cluster()?;
            if must_replace {
                cluster.kill(&[node], kind).await?;
                disk.after_replacement();
            }
            if cluster.stopped().any(|stopped| stopped == (node, kind)) {
                changed |= cluster.restart(&[node])?;
            }
            changed |= had_struck;
        }
        Ok(changed)
    }
}

#[async_trait(?Send)]
impl Injector for DiskInjector {
    /// Real systems write old data out after a while, and few programs sync all of their first files.
    fn start(&mut self, testbed: &mut Testbed<'_>) -> Result<()> {
        for node in testbed.lab.nodes() {
            let Some(volume) = testbed.lab.volume(node).cloned() else {
                continue;
            };
            volume.sync_everything();
            volume.forget_calls();
            let processes = testbed.lab.processes(Host::Node(node))?;
            let (report, seed) = (testbed.report.clone(), testbed.lab.config().seed);
            let disk = NodeDisk::new(volume, node, processes, report, seed);
            self.disks.push(disk.clone());
            let after_exit = Rc::new(move |death, is_member| disk.after_exit(death, is_member));
            testbed.cluster()?.after_exit(node, after_exit);
        }
        Ok(())
    }

    async fn begin(&mut self, fault: &Fault, testbed: &mut Testbed<'_>) -> Result<bool> {
        testbed.cluster()?;
        if self.disks.is_empty() {
            let reason = volume::require().and_then(|()| testbed.lab.config().allows_volumes());
            return Err(Unprepared::new("volumes", reason).into());
        }
        self.begun.insert(fault.kind);
        let nodes = fault.scope.nodes(testbed.nodes());
        match fault.kind {
            POWER_OFF => {
                let is_torn = fault.parameters::<PowerOff>().is_torn;
                return self.power_off(&nodes, is_torn, testbed).await;
            }
            SLOW_DISK => {
                for disk in self.disks_of(&nodes) {
                    disk.volume.set_speed(*fault.parameters())?;
                }
                self.slow.remove(&nodes, |_| true);
                self.slow.add(fault, &nodes);
                return Ok(true);
            }
            DISK_ERROR => self.disks_of(&nodes).for_each(|it| it.arm_error(fault)),
            _ => (self.disks_of(&nodes)).for_each(|it| it.arm_crash_point(fault)),
        }
        Ok(false)
    }

    async fn end(&mut self, end: &End, testbed: &mut Testbed<'_>) -> Result<bool> {
        let nodes = end.nodes(testbed.nodes());
        let mut changed = false;
        for node in self.slow.remove(&nodes, |_| end.ends(SLOW_DISK)) {
            self.disks[node.index()].volume.set_speed(Speed::Normal)?;
            changed = true;
        }
        // As when the cluster first came up.
        if let Some(cluster) = testbed
            .cluster
            .as_ref()
            .filter(|_| end.ending == Ending::Rejoin)
        {
            (self.disks_of(&cluster.erased())).for_each(|disk| disk.volume.sync_everything());
        }
        for kind in [DISK_ERROR, CRASH_POINT] {
            if end.ends(kind) {
                changed |= self.disarm(kind, &nodes, testbed).await?;
            }
        }
        Ok(changed)
    }

    fn describe(&self, _: &Testbed<'_>, state: &mut FaultState) {
        state.active.extend(self.slow.steps());
        let struck = self.disks.iter().flat_map(|disk| disk.faults(true));
        state.active.extend(struck.map(|fault| fault.to_string()));
    }

    fn armed(&self) -> Vec<Fault> {
        (self.disks.iter().flat_map(|disk| disk.faults(false))).collect()
    }

    fn late_hits(&self) -> Vec<(Kind, NodeId)> {
        self.disks.iter().flat_map(|disk| disk.hits()).collect()
    }

    fn misses(&self) -> Vec<(Kind, &'static str)> {
        let any = |holds: &dyn Fn(&NodeDisk) -> bool| self.disks.iter().any(|disk| holds(disk));
        let has_struck = |kind| self.late_hits().iter().any(|hit| hit.0 == kind);
        [
            (
                POWER_OFF,
                any(&|disk| disk.volume.effects().calls > 0),
                "no node wrote anything in its own folder",
            ),
            (
                SLOW_DISK,
                any(&|disk| disk.volume.effects().delayed > 0),
                "no node synced a file while its disk was slow",
            ),
            (
                DISK_ERROR,
                has_struck(DISK_ERROR),
                "no node made a call that was to fail",
            ),
            (
                CRASH_POINT,
                has_struck(CRASH_POINT),
                "no node reached the chosen call",
            ),
        ]
        .into_iter()
        .filter(|(kind, has_worked, _)| self.begun.contains(kind) && !has_worked)
        .map(|(kind, _, why)| (kind, why))
        .collect()
    }
}
