//! The register as a model with one check.

use super::keys;
use super::monitor::RegisterMonitor;
use crate::check::{Access, Analysis, Check, Incremental, Model, Options, ViolationKind};
use crate::history::{Function, History};

pub const MODEL: Model = Model {
    name: "register",
    levels: &[],
    alike_rules: &[ViolationKind::MISSED_WRITE],
    judges_compactions: false,
    recognises,
    checks: |_| vec![Box::new(Linearizable)],
    access: |_, operation| Access {
        observes: operation.function != Function::Write,
        changes: operation.function != Function::Read,
    },
};

fn recognises(history: &History) -> bool {
    history
        .names()
        .all(|name| matches!(name, "read" | "write" | "cas"))
}

struct Linearizable;

impl Check for Linearizable {
    fn name(&self) -> &'static str {
        "linearizable"
    }

    fn check(&self, history: &History, options: &Options) -> Analysis {
        let analysis = Analysis::new(MODEL.name, self.name(), history);
        match recognises(history) {
            true => keys::check(history, options, analysis),
            false => analysis.unsettled("a register has only read, write and cas"),
        }
    }

    fn monitor(&self) -> Option<Box<dyn Incremental>> {
        Some(Box::<RegisterMonitor>::default())
    }
}
