//! The faults on nodes that a family has in force.

use std::collections::BTreeSet;

use crate::lab::NodeId;
use crate::plan::{Fault, Scope};

/// Each fault with those of its nodes on which it has not yet ended, oldest first.
#[derive(Default)]
pub(super) struct InForce(Vec<(Fault, BTreeSet<NodeId>)>);

/// A fault's step, as if it had named only these nodes.
fn step_on(fault: &Fault, nodes: impl IntoIterator<Item = NodeId>) -> String {
    let mut fault = fault.clone();
    fault.scope = Scope::Nodes(nodes.into_iter().collect());
    fault.to_string()
}

impl InForce {
    pub fn add(&mut self, fault: &Fault, nodes: &[NodeId]) {
        self.0
            .push((fault.clone(), nodes.iter().copied().collect()));
    }

    /// Takes the chosen faults off these nodes, and returns the nodes that had any.
    pub fn remove(
        &mut self,
        nodes: &[NodeId],
        is_chosen: impl Fn(&Fault) -> bool,
    ) -> BTreeSet<NodeId> {
        let mut removed = BTreeSet::new();
        for (_, on) in self.0.iter_mut().filter(|(fault, _)| is_chosen(fault)) {
            removed.extend(nodes.iter().filter(|node| on.remove(node)));
        }
        self.0.retain(|(_, on)| !on.is_empty());
        removed
    }

    pub fn steps(&self) -> impl Iterator<Item = String> {
        (self.0.iter()).map(|(fault, nodes)| step_on(fault, nodes.iter().copied()))
    }
}
