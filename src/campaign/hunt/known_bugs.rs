//! Which of the bugs that `audit` has plans for a finding may be.

use itertools::Itertools;

use crate::analysis::findings::{are_alike, includes};
use crate::fault::{self, parse_plan};
use crate::plan::{BUILT_IN, Bug, Plan};
use crate::run::Test;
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
    pub(super) fn of(system_name: &str, tier: Tier) -> KnownBugs {
        let read = |&(name, text): &(&'static str, &str)| {
            let (bug, plan) = (Bug::declared(text).ok()??, parse_plan(text).ok()?);
            let has_faults = plan.lines.iter().any(|line| line.step.begins().is_some());
            let system = plan.settings.iter().find(|line| line.name == "system");
            let is_own = system.map_or(SYSTEMS[0].name, |line| &line.value) == system_name;
            // Without its steps, which this machine may not allow.
            let options = Plan {
                lines: Vec::new(),
                ..plan
            };
            let Test { spec, workload, .. } =
                Test::with_plan(&Spec::default(), Some(options)).ok()?;
            (is_own && spec.reads.unwrap_or(Tier::Linearizable) == tier).then_some(KnownBug {
                plan: name,
                bug,
                workload: workload.name,
                has_faults,
            })
        };
        KnownBugs(BUILT_IN.iter().filter_map(read).collect())
    }

    /// The plans whose bugs break the same rule or one like it, and are within reach of these ingredients.
    /// If those `are_needed`, a bug that needs no fault does not match a finding that needs one.
    /// A plan may force with a fault what a load gets by luck, so it matches if no other does.
    /// So does a plan of another workload whose bug needs only faults, since it is the cluster's.
    pub(super) fn matching(
        &self,
        workload: &str,
        symptom: &Symptom,
        ingredients: &Ingredients,
        are_needed: bool,
    ) -> Vec<String> {
        let is_fault = |name: &String| fault::kinds().any(|kind| kind.name == name);
        let has_faults = ingredients.iter().any(is_fault);
        let matches = |known: &&KnownBug| {
            let Bug {
                violations,
                features,
                ..
            } = &known.bug;
            let breaks_rule = match includes(workload, known.workload) {
                true => violations.iter().any(|kind| are_alike(kind, &symptom.kind)),
                false => {
                    known.bug.shows_as(&symptom.kind)
                        && !features.is_empty()
                        && features.iter().all(is_fault)
                }
            };
            breaks_rule
                && features.iter().all(|it| ingredients.contains(it))
                && (known.has_faults || !has_faults || !are_needed)
        };
        let plans = self.0.iter().filter(matches);
        let closest = plans.min_set_by_key(|known| {
            (
                !includes(workload, known.workload),
                known.has_faults && !has_faults,
            )
        });
        closest.iter().map(|known| known.plan.into()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bug_that_needs_only_faults_is_recognised_in_another_workload_if_no_other_fits() {
        let known = KnownBugs::of("etcd", Tier::Linearizable);
        let plans = |workload, kind: &str, has: &[&str]| {
            let symptom = Symptom {
                kind: kind.into(),
                fatal_line: None,
            };
            let ingredients = has.iter().copied().map(String::from).collect();
            known
                .matching(workload, &symptom, &ingredients, false)
                .join(", ")
        };
        assert_eq!(
            plans("append", "G-single-realtime", &["hold"]),
            "read-index-retry"
        );
        assert_eq!(
            plans("kv", "strict-serializable", &["hold"]),
            "read-index-retry"
        );
        assert_eq!(
            plans("kv", "strict-serializable", &["hold", "bare-comparisons"]),
            "bare-comparison"
        );
        assert_eq!(plans("append", "G-single-realtime", &["kill"]), "");
        assert_eq!(plans("kv", "revisions", &["hold"]), "");
    }
}
