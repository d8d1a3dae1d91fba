//! The mutex as a model with one check.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::decide::{Attempt, first_impossible};
use super::explain;
use crate::check::{Access, Analysis, Check, Model, Options};
use crate::history::{History, ValueId};

pub const MODEL: Model = Model {
    name: "mutex",
    levels: &[],
    alike_rules: &[],
    judges_compactions: false,
    recognises: |history| !history.operations().is_empty() && fits(history),
    checks: |_| vec![Box::new(MutualExclusion)],
    access: |_, _| Access {
        observes: true,
        changes: true,
    },
};

fn fits(history: &History) -> bool {
    history
        .names()
        .all(|name| matches!(name, "acquire" | "release"))
}

struct MutualExclusion;

impl Check for MutualExclusion {
    fn name(&self) -> &'static str {
        "mutex"
    }

    fn check(&self, history: &History, _: &Options) -> Analysis {
        let mut analysis = Analysis::new(MODEL.name, "linearizable", history);
        if !fits(history) {
            return analysis.unsettled("a mutex has only acquire and release");
        }
        let mut mutexes = IndexMap::<ValueId, Vec<Attempt>, RandomState>::default();
        for operation in history.operations() {
            let acquires = history.name(operation) == "acquire";
            mutexes.entry(operation.key).or_default().push(Attempt {
                operation,
                acquires,
            });
        }
        let broken = mutexes
            .values()
            .filter_map(|attempts| Some((attempts, first_impossible(attempts)?)));
        let broken: Vec<_> = broken.collect();
        analysis.keys.total = mutexes.len() as u64;
        analysis.keys.affected = broken.len() as u64;
        let Some(&(attempts, first)) = broken.iter().min_by_key(|(_, first)| first.operation.ret)
        else {
            return analysis;
        };
        analysis.with_violation(explain::violation(history, attempts, first))
    }
}
