//! What a hunt takes from earlier ones: the findings that it may excuse, and the plans that it starts with.

use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::case::Case;
use super::space::Space;
use crate::analysis::findings::Finding;
use crate::analysis::hunt::Totals;
use crate::fault::parse_plan;
use crate::run::{Subject, Test};
use crate::store::hunt::Signature;
use crate::store::{On, Spec};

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
        }
        Ok(signatures.into_iter().unique().collect())
    }

    /// A case for each finding to start from. `left_out` is told of each that this hunt cannot try, and why.
    pub(super) fn cases(
        &self,
        space: &Space,
        subject: &Subject,
        left_out: impl Fn(&str, &str),
    ) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        for folder in &self.from {
            let totals = read(folder, subject).context("--from")?;
            for (number, finding) in (1..).zip(&totals.findings) {
                match case(finding, folder, space, subject) {
                    Ok(case) if cases.contains(&case) => {}
                    Ok(case) => cases.push(case),
                    Err(error) => left_out(
                        &format!("finding {number} of {}", folder.display()),
                        &format!("{error:#}"),
                    ),
                }
            }
        }
        Ok(cases)
    }
}

fn read(folder: &PathBuf, subject: &Subject) -> Result<Totals> {
    let totals = Totals::read(slice::from_ref(folder))?;
    // Another version is the point, but a stale read at a weak tier says nothing of a strong one.
    let tested = &totals.hunts[0].subject;
    let system = tested.strip_prefix(&subject.installed.name);
    ensure!(
        system.is_some_and(|rest| rest.starts_with([' ', ',']))
            && tested.ends_with(&format!(" {} reads", subject.tier)),
        "{} tested another system or read tier",
        folder.display()
    );
    Ok(totals)
}

/// A finding's shrunk plan if that ever failed, and else the plan of its first run. The options
/// that the user gave take the place of the plan's.
fn case(finding: &Finding, hunt: &Path, space: &Space, subject: &Subject) -> Result<Case> {
    let workload = &finding.signature.workload;
    ensure!(
        space.workloads.iter().any(|it| it.name == workload),
        "this hunt has no {workload} workload"
    );
    let shrunk = finding.shrunk.as_ref().filter(|it| it.reproduced > 0);
    let text = (shrunk.map(|it| it.plan.clone()))
        .or_else(|| finding.plan(&[hunt.into()]))
        .context("its plan is not in the folder")?;
    let plan = parse_plan(&text)?;
    let steps = plan
        .lines
        .iter()
        .map(|line| line.step.clone())
        .collect_vec();
    ensure!(!steps.is_empty(), "its run failed before the first step");
    let given = Spec {
        plan: Some("that it had".into()),
        faults: None,
        ..space.given.clone()
    };
    let test = Test::with_plan(&given, Some(plan))?;
    let tier = test.configure(subject.installed.clone())?.tier;
    ensure!(tier == subject.tier, "its plan has {tier} reads");
    let case = Case {
        options: Spec {
            workload: (!space.has_app).then(|| test.workload.name.into()),
            plan: None,
            seed: None,
            time: None,
            fail_fast: Some(On),
            ..test.spec
        },
        steps,
        rounds: 1,
    };
    let missing = case.kinds().filter(|kind| !space.kinds.contains(kind));
    let missing = missing.unique().join(", ");
    ensure!(missing.is_empty(), "this hunt has no {missing} faults");
    Ok(case)
}
