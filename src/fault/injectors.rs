//! Every family's injector for one lab.

use anyhow::Result;

use super::families::{FAMILIES, position};
use super::family::{Injector, Testbed};
use crate::history::FaultState;
use crate::lab::NodeId;
use crate::plan::{End, Fault, Kind};

/// The faults in force in one lab.
pub struct Injectors(Vec<Box<dyn Injector>>);

impl Default for Injectors {
    fn default() -> Injectors {
        Injectors(FAMILIES.iter().map(|family| family.injector()).collect())
    }
}

impl Injectors {
    /// Tells every family that the cluster has come up.
    pub fn start(&mut self, testbed: &mut Testbed<'_>) -> Result<()> {
        (self.0.iter_mut()).try_for_each(|injector| injector.start(testbed))
    }

    /// The faults that are waiting for a node to do something.
    pub fn armed(&self) -> Vec<Fault> {
        self.0.iter().flat_map(|it| it.armed()).collect()
    }

    /// The kinds that were seen to reach a node, even if only after their steps had returned.
    pub fn late_hits(&self) -> Vec<(Kind, NodeId)> {
        self.0.iter().flat_map(|it| it.late_hits()).collect()
    }

    /// The kinds that were begun but never reached a node, each with the reason.
    pub fn misses(&self) -> Vec<(Kind, &'static str)> {
        self.0.iter().flat_map(|it| it.misses()).collect()
    }

    /// Begins a resolved fault, and says whether that changed anything.
    pub async fn begin(&mut self, fault: &Fault, testbed: &mut Testbed<'_>) -> Result<bool> {
        self.0[position(fault.kind)].begin(fault, testbed).await
    }

    /// Ends the faults that a resolved step names, and says whether there were any.
    pub async fn end(&mut self, end: &End, testbed: &mut Testbed<'_>) -> Result<bool> {
        let mut changed = false;
        for injector in &mut self.0 {
            changed |= injector.end(end, testbed).await?;
        }
        Ok(changed)
    }

    /// Removes what the faults have left, once all have ended.
    pub fn clean_up(&mut self, testbed: &mut Testbed<'_>) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|injector| injector.clean_up(testbed))
    }

    /// The faults in force.
    pub fn describe(&self, testbed: &Testbed<'_>) -> FaultState {
        let mut state = FaultState::default();
        self.0
            .iter()
            .for_each(|injector| injector.describe(testbed, &mut state));
        state
    }
}
