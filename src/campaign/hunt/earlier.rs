//! What a hunt takes from earlier ones: the findings that it may excuse, and the plans that it starts with.

use std::path::PathBuf;
use std::slice;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::case::{Case, named_features};
use super::space::Space;
use crate::analysis::findings::{Finding, kept_folder};
use crate::analysis::hunt::Totals;
use crate::fault::parse_plan;
use crate::plan::Plan;
use crate::run::{Subject, Test, set_option};
use crate::store::hunt::{EarlierPlan, Signature};
use crate::store::{Manifest, On, Spec};
use crate::workload::kv::{DISABLE, ENABLE};

/// The folders of earlier hunts.
#[derive(Clone, Debug, Default)]
pub struct EarlierHunts {
    /// What these found does not count against the new hunt.
    pub known: Vec<PathBuf>,
    /// The plans of what these found are the new hunt's first runs.
    pub from: Vec<PathBuf>,
}

impl EarlierHunts {
    /// What the known hunts found, and what they knew already.
    pub(super) fn signatures(&self, subject: &Subject) -> Result<Vec<Signature>> {
        let mut signatures = Vec::new();
        for folder in &self.known {
            let totals = read(folder, subject).context("--known")?;
            signatures.extend(totals.hunts[0].known.iter().cloned());
            signatures.extend(totals.findings.iter().flat_map(Finding::known_signatures));
            signatures.extend(totals.findings.iter().filter_map(signature_of_shrunk));
        }
        Ok(signatures.into_iter().unique().collect())
    }

    /// The plans to start with: those of the findings, and those that their hunts started with.
    pub(super) fn plans(&self, subject: &Subject) -> Result<Vec<EarlierPlan>> {
        let mut plans = Vec::new();
        for folder in &self.from {
            let totals = read(folder, subject).context("--from")?;
            plans.extend(totals.hunts[0].earlier_plans.iter().cloned());
            let is_inherited =
                |it: &Finding| it.entries.iter().any(|run| run.earlier_plan.is_some());
            let own = totals.findings.iter().filter(|it| !is_inherited(it));
            plans.extend(own.map(|finding| plan_of(finding, &totals.folders)));
        }
        Ok(plans.into_iter().unique_by(|it| it.name.clone()).collect())
    }
}

fn read(folder: &PathBuf, subject: &Subject) -> Result<Totals> {
    ensure!(
        Totals::are_in(folder),
        "{} is not a hunt's folder",
        folder.display()
    );
    let totals = Totals::read(slice::from_ref(folder))?;
    // Another version is the point, but a stale read at a weak tier says nothing of a strong one.
    let tested = &totals.hunts[0].subject;
    let system = tested.strip_prefix(&subject.installed.name);
    ensure!(
        system.is_some_and(|rest| rest.starts_with([' ', ',']))
            && tested.ends_with(&format!(" {} reads", subject.tier)),
        "{} tested another system or read tier: {tested:?}",
        folder.display()
    );
    Ok(totals)
}

/// A finding that was not isolated may still have been shrunk, to a plan with less than its runs had.
fn signature_of_shrunk(finding: &Finding) -> Option<Signature> {
    let shrunk = finding.shrunk.as_ref();
    let shrunk = shrunk.filter(|it| it.reproduced > 0 && finding.signature.needs.is_none())?;
    let case = as_case(&parse_plan(&shrunk.plan).ok()?).ok()?;
    Some(Signature {
        workload: case.workload().into(),
        ..finding.signature.within(case.needs())
    })
}

fn as_case(plan: &Plan) -> Result<Case> {
    let mut options = Spec::default();
    for line in &plan.settings {
        set_option(&mut options, &line.name, &line.value)?;
    }
    Ok(Case {
        options,
        steps: plan.lines.iter().map(|it| it.step.clone()).collect(),
        rounds: 1,
    })
}

/// A finding's shrunk plan if that ever failed, and else the plan of its first run.
fn plan_of(finding: &Finding, hunts: &[PathBuf]) -> EarlierPlan {
    let shrunk = finding.shrunk.as_ref().filter(|it| it.reproduced > 0);
    let (kind, seed) = (&finding.signature.symptom.kind, finding.entries[0].seed);
    let run = finding
        .folder
        .as_ref()
        .and_then(|it| kept_folder(it, hunts));
    let manifest = run.and_then(|run| Manifest::read(&run).ok());
    EarlierPlan {
        name: format!("{kind} of seed {seed}"),
        text: (shrunk.map(|it| it.plan.clone())).or_else(|| finding.plan(hunts)),
        server_flags: manifest.map_or(Vec::new(), |it| it.server_flags),
        left_out: None,
    }
}

/// The runs that repeat these plans, each with its name. A plan that has none is told why.
pub(super) fn cases(
    plans: &mut [EarlierPlan],
    test: &Test,
    subject: &Subject,
    space: &Space,
) -> Vec<(String, Case)> {
    let mut cases = Vec::new();
    for plan in plans {
        let case = case(plan, test, subject, space);
        plan.left_out = case.as_ref().err().map(|error| format!("{error:#}"));
        cases.extend(case.map(|case| (plan.name.clone(), case)));
    }
    cases
}

/// The run that repeats an earlier plan. A plan that is changed may pass with its bug still there,
/// so one that disagrees with an option of the hunt's `test` is refused.
fn case(earlier: &EarlierPlan, test: &Test, subject: &Subject, space: &Space) -> Result<Case> {
    let plan = parse_plan(
        earlier
            .text
            .as_ref()
            .context("its run's folder is missing")?,
    )?;
    let own = as_case(&plan)?;
    ensure!(
        !own.steps.is_empty(),
        "its run failed before the first step"
    );
    ensure!(
        earlier.server_flags.is_empty() || !test.given.server_flags.is_empty(),
        "it had the server flags {:?}: if you trust them, repeat them after --",
        earlier.server_flags
    );
    let missing = own.kinds().filter(|kind| !space.kinds.contains(kind));
    let missing = missing.unique().join(", ");
    ensure!(missing.is_empty(), "this hunt has no {missing} faults");
    ensure_agreement(&own, &test.given)?;

    let mut given = Spec {
        system: Some(test.system_name().into()),
        reads: Some(subject.tier),
        plan: Some(earlier.name.clone().into()),
        faults: None,
        ..test.given.clone()
    };
    for list in [ENABLE, DISABLE] {
        given.settings.0.remove(list.name);
    }
    let merged = Test::with_plan(&given, Some(plan))?;
    merged.configure(subject.installed.clone())?;
    let options = Spec {
        workload: (!space.has_app).then(|| merged.workload.name.into()),
        plan: None,
        time: None,
        fail_fast: Some(On),
        ..merged.spec
    };
    Ok(Case { options, ..own })
}

fn ensure_agreement(case: &Case, given: &Spec) -> Result<()> {
    let own = case.options.options();
    let workload = [("workload", case.workload().into())];
    for (name, value) in given.options() {
        // A hunt gives each run a seed and a time of its own.
        let is_compared = !["seed", "time", ENABLE.name, DISABLE.name].contains(&name);
        if let Some((_, had)) = own.iter().chain(&workload).find(|it| it.0 == name) {
            ensure!(!is_compared || *had == value, "it had --{name} {had}");
        }
    }
    let on = case.features();
    let [enabled, disabled] = [ENABLE, DISABLE].map(|it| named_features(given, &it));
    let differing = enabled.difference(&on).chain(disabled.intersection(&on));
    let differing = differing.format(", ").to_string();
    ensure!(
        differing.is_empty(),
        "it differs from this hunt in {differing}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::check::Verdict;
    use crate::store::hunt::Entry;

    fn spec(options: &[(&str, &str)]) -> Spec {
        let mut spec = Spec::default();
        for (name, value) in options {
            set_option(&mut spec, name, value).unwrap();
        }
        spec
    }

    #[test]
    fn a_finding_that_was_only_shrunk_excuses_its_shrunk_plan_and_no_less() {
        let run = |has: &[&str]| Entry {
            workload: Some("lock".into()),
            ingredients: has.iter().copied().map(String::from).collect(),
            ..Entry::default()
        };
        let shrunk = |reproduced| {
            let plan = "set workload lock\nset nodes 1\nkill n1";
            let shrunk = json!({"plan": plan, "steps": 1, "reproduced": reproduced, "tries": 10, "command": ""});
            let mut totals = Totals::default();
            totals.add(
                Entry {
                    verdict: Some(Verdict::Invalid),
                    ..run(&["kill", "snapshot-count"])
                },
                "".as_ref(),
            );
            signature_of_shrunk(&Finding {
                shrunk: serde_json::from_value(shrunk).unwrap(),
                ..totals.findings.remove(0)
            })
        };
        let signature = shrunk(9).unwrap();
        assert!(signature.may_need_less && signature.covers(&run(&["kill"])));
        assert!(!signature.covers(&run(&["pause"])));
        assert_eq!(shrunk(0), None);
    }

    #[test]
    fn a_plan_is_refused_for_each_option_that_would_change_it() {
        let had = [
            ("workload", "kv"),
            ("nodes", "3"),
            ("seed", "1"),
            ("enable", "bare-comparisons"),
            ("disable", "nesting"),
        ];
        let case = Case {
            options: spec(&had),
            steps: Vec::new(),
            rounds: 1,
        };
        let refusal = |given: &[_]| ensure_agreement(&case, &spec(given)).err();
        assert!(refusal(&had).is_none());
        assert!(refusal(&[("seed", "2"), ("enable", "deletes"), ("rate", "9")]).is_none());
        for (option, why) in [
            (("nodes", "5"), "it had --nodes 3"),
            (("workload", "watch"), "it had --workload kv"),
            (
                ("enable", "nesting"),
                "it differs from this hunt in nesting",
            ),
            (
                ("disable", "deletes"),
                "it differs from this hunt in deletes",
            ),
        ] {
            assert_eq!(refusal(&[option]).unwrap().to_string(), why);
        }
    }
}
