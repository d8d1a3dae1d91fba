//! The `kv` workload.

use std::rc::Rc;

use anyhow::Result;

use super::features::{DISABLE, ENABLE};
use super::grammar::Grammar;
use super::store::Store;
use crate::check::kv::Call;
use crate::lab::NodeId;
use crate::plan::Words;
use crate::workload::definition::{Definition, FinalReads, Generator, Probe, Workload};
use crate::workload::operation::{Operation, Outcome};
use crate::workload::register::KEYS;

/// The workload's name.
pub const NAME: &str = "kv";

/// How often each member is read at the end. A member that has diverged is found out only by a read
/// that begins after another member has answered, and the first reads all begin at once.
const FINAL_READS: usize = 4;

pub(in crate::workload) const VERBS: [&str; 8] = [
    "read",
    "write",
    "put",
    "delete",
    "txn",
    "compact",
    "defragment",
    "contents",
];

/// The `kv` workload.
pub const DEFINITION: Definition = Definition {
    name: NAME,
    settings: &[KEYS, ENABLE, DISABLE],
    variations: &[(KEYS, &["1", "3", "64"])],
    verbs: &VERBS,
    overwrites: true,
    adapter_value: |_, value| Ok(value.cloned()),
    build: |config| Ok(Rc::new(Store::new(NAME, config)?)),
};

impl Workload for Store {
    fn generator(self: Rc<Self>, client: usize) -> Box<dyn Generator> {
        Box::new(Grammar::new(self, client))
    }

    fn request(&self, verb: &str, arguments: &mut Words) -> Result<Operation> {
        self.step(verb, arguments)
    }

    fn probe(&self, node: NodeId, _token: i64) -> Probe {
        Store::probe(self, node)
    }

    fn final_operations(&self, client: usize) -> Vec<Operation> {
        let reads = if client < self.nodes { FINAL_READS } else { 0 };
        vec![self.contents(); reads]
    }

    fn final_reads(&self) -> FinalReads {
        FinalReads::All
    }

    fn omissions(&self) -> Option<String> {
        self.features.omissions()
    }
}

impl Generator for Grammar {
    fn next_operation(&mut self) -> Operation {
        let call = self.call();
        self.store.operation(call)
    }

    fn complete(&mut self, operation: &Operation, outcome: Outcome) -> Outcome {
        self.store.hear(operation, &outcome);
        outcome
    }

    fn is_incidental(&self, operation: &Operation) -> bool {
        self.is_load && operation.f == Call::Defragment.name()
    }
}
