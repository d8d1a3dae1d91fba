//! Which of the bugs that `audit` has plans for a finding may be.

use itertools::Itertools;

use crate::analysis::findings::{are_alike, includes};
use crate::fault::{self, parse_plan};
use crate::plan::{BUILT_IN, Bug, Plan};
use crate::run::{Subject, Test};
use crate::store::Spec;
use crate::store::hunt::{Ingredients, Symptom};
use crate::system::SYSTEMS;
use crate::workload::Tier;

/// The built-in plans that declare a bug of the system under test, at its read tier.
pub(super) struct KnownBugs(Vec<KnownBug>);

struct KnownBug {
    plan: &'static str,
    bug: Bug,
    workload: &'static str,
    has_faults: bool,
}

impl KnownBugs {
    pub(super) fn of(test: &Test, subject: &Subject) -> KnownBugs {
        let read = |&(name, text): &(&'static str, &str)| {
            let (bug, plan) = (Bug::declared(text).ok()??, parse_plan(text).ok()?);
            let has_faults = plan.lines.iter().any(|line| line.step.begins().is_some());
            let system = plan.settings.iter().find(|line| line.name == "system");
            let is_own = system.map_or(SYSTEMS[0].name, |line| &line.value) == test.system_name();
            // Without its steps, which this machine may not allow.
            let options = Plan {
                lines: Vec::new(),
                ..plan
            };
            let Test { spec, workload, .. } =
                Test::with_plan(&Spec::default(), Some(options)).ok()?;
            (is_own && spec.reads.unwrap_or(Tier::Linearizable) == subject.tier).then_some(
                KnownBug {
                    plan: name,
                    bug,
                    workload: workload.name,
                    has_faults,
                },
            )
        };
        KnownBugs(BUILT_IN.iter().filter_map(read).collect())
    }

    /// The plans whose bugs break the same rule or one like it, and are within reach of these ingredients.
    /// If those `are_needed`, a bug that needs no fault does not match a finding that needs one.
    /// A plan may force with a fault what a load gets by luck, so it matches if no other does.
    pub(super) fn matching(
        &self,
        workload: &str,
        symptom: &Symptom,
        ingredients: &Ingredients,
        are_needed: bool,
    ) -> Vec<String> {
        let has_faults = fault::kinds().any(|kind| ingredients.contains(kind.name));
        let matches = |known: &&KnownBug| {
            includes(workload, known.workload)
                && known
                    .bug
                    .violations
                    .iter()
                    .any(|kind| are_alike(kind, &symptom.kind))
                && known.bug.features.iter().all(|it| ingredients.contains(it))
                && (known.has_faults || !has_faults || !are_needed)
        };
        let plans = self.0.iter().filter(matches);
        let closest = plans.min_set_by_key(|known| known.has_faults && !has_faults);
        closest.iter().map(|known| known.plan.into()).collect()
    }
}
