//! Each read tier against each kind of fault, and a search for lost writes under each kind.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use itertools::{Itertools, iproduct};
use tokio_util::sync::CancellationToken;

use super::trial::stored_trial;
use crate::analysis::matrix::{self, Judgement};
use crate::check::Status;
use crate::fault::family;
use crate::fault::link::{DELAY, HOLD, LOSS, PARTITION};
use crate::fault::process::{KILL, PAUSE};
use crate::plan::Kind;
use crate::run::{Subject, Test};
use crate::store::matrix::{Cell, Findings};
use crate::store::{self, Folder, Spec};
use crate::workload::{Tier, set};

const USUAL_FAULTS: [Kind; 6] = [PARTITION, DELAY, LOSS, HOLD, PAUSE, KILL];
/// Time for a fault on the leader and then one elsewhere.
const ELECTION_TIMEOUTS_PER_RUN: u32 = 12;

/// A matrix whose runs have been worked out.
pub struct Matrix {
    system: String,
    workload: &'static str,
    /// The strongest first.
    tiers: Vec<Tier>,
    lost_writes_tested: bool,
    runs: Vec<PlannedRun>,
}

struct PlannedRun {
    tier: Tier,
    fault: String,
    /// Whether it is the set's run under this fault. Writes do not depend on the tier of reads, so
    /// that one run counts for every tier.
    is_shared: bool,
    spec: Spec,
}

/// What a run found, and for a shared run what that means for each tier.
type Found = (Cell, Vec<Judgement>);

impl PlannedRun {
    fn folder(&self) -> String {
        match self.is_shared {
            true => format!("{}/{}", set::NAME, self.fault),
            false => format!("{}/{}", self.tier, self.fault),
        }
    }
}

impl Matrix {
    /// Every tier that the system has against the usual faults, unless the options name some.
    pub fn prepare(test: &Test, subject: &Subject) -> Result<Matrix> {
        let (given, facts, workload) = (&test.spec, subject.system.facts(), test.workload);
        ensure!(
            given.plan.is_none(),
            "a matrix draws its own faults: choose them with --faults in place of --plan"
        );
        let tiers = if given.reads.is_none() && matrix::allows_stale_reads(workload.name) {
            facts.tiers.iter().copied().sorted().collect()
        } else {
            vec![subject.tier]
        };
        let cluster = test.shape(Some(&*subject.system));
        let usual = || {
            USUAL_FAULTS
                .into_iter()
                .filter(|kind| family(*kind).allows(*kind, cluster).is_ok())
                .collect()
        };
        let mut faults = test
            .kinds
            .clone()
            .unwrap_or_else(usual)
            .iter()
            .map(Kind::to_string)
            .collect_vec();
        if faults.is_empty() {
            faults.push("none".into());
        }
        let time = given.time.unwrap_or(
            (subject.system.facts().election_timeout * ELECTION_TIMEOUTS_PER_RUN)
                .max(Duration::from_secs(5)),
        );
        let plan = |tier: Tier, fault: &String, base: &Spec, is_shared| PlannedRun {
            tier,
            fault: fault.clone(),
            is_shared,
            spec: Spec {
                faults: Some(fault.clone()),
                time: Some(time),
                reads: Some(tier),
                // A weak tier's first stale read is no reason to stop looking for a broken promise.
                fail_fast: base.fail_fast.filter(|_| tier == Tier::Linearizable),
                ..base.clone()
            },
        };
        let mut runs = iproduct!(&tiers, &faults)
            .map(|(tier, fault)| plan(*tier, fault, given, false))
            .collect_vec();
        // An application takes the place of any workload.
        let lost_writes_tested = facts.workloads.contains(&set::NAME) && subject.app.is_none();
        if lost_writes_tested && workload.name != set::NAME {
            let of_set = Spec {
                workload: Some(set::NAME.into()),
                ..given.filter(|name, _| workload.settings.iter().all(|own| own.name != name))
            };
            // These come last, so that the cells which show their findings have begun before them.
            runs.extend(
                faults
                    .iter()
                    .map(|fault| plan(tiers[0], fault, &of_set, true)),
            );
        }
        Ok(Matrix {
            system: subject.installed.to_string(),
            workload: workload.name,
            tiers,
            lost_writes_tested,
            runs,
        })
    }

    /// How many runs it takes.
    pub fn runs(&self) -> usize {
        self.runs.len()
    }

    /// Makes the runs under `folder`, `jobs` at a time, and tells `show` of each as it ends.
    pub async fn run(
        self,
        folder: &Folder,
        jobs: usize,
        stop: &CancellationToken,
        show: impl Fn(&Cell),
    ) -> Findings {
        let stop = stop.child_token();
        let make = async |(at, run): (usize, &PlannedRun)| {
            let (cell, judgements) = self.make(run, folder, &stop).await?;
            show(&cell);
            if run.spec.fail_fast.is_some() && cell.promise == Status::Broken {
                stop.cancel();
            }
            Some((at, (cell, judgements)))
        };
        let wanted = self.runs.iter().enumerate();
        let ended: Vec<_> = stream::iter(wanted.take_while(|_| !stop.is_cancelled()))
            .map(make)
            .buffer_unordered(jobs)
            .collect()
            .await;
        let mut found = vec![None; self.runs.len()];
        for (at, run) in ended.into_iter().flatten() {
            found[at] = Some(run);
        }
        let (cells, complete) = (self.cells(&found), found.iter().all(Option::is_some));
        Findings {
            format: store::FORMAT,
            system: self.system,
            workload: self.workload.into(),
            lost_writes_tested: self.lost_writes_tested,
            command: None,
            verdict: matrix::verdict(&cells, complete),
            jobs: jobs.min(self.runs.len()),
            complete,
            cells,
        }
    }

    /// `None` if the matrix was stopped before the run had results.
    async fn make(
        &self,
        planned: &PlannedRun,
        folder: &Folder,
        stop: &CancellationToken,
    ) -> Option<Found> {
        let blank = Cell {
            reads: planned.tier.to_string(),
            fault: planned.fault.clone(),
            folder: planned.folder(),
            ..Cell::default()
        };
        let out = folder.path().join(&blank.folder);
        let run = stored_trial(&planned.spec, None, &out, stop).await;
        let found = run.and_then(|run| {
            let tiers = self.tiers.iter().filter(|_| planned.is_shared);
            let judgements = tiers.map(|tier| matrix::judge(*tier, &run, &out));
            Ok((
                matrix::fill(blank.clone(), planned.tier, &run, &out)?,
                judgements.collect::<Result<_>>()?,
            ))
        });
        match found {
            Ok(found) => Some(found),
            Err(_) if stop.is_cancelled() => None,
            Err(error) => {
                let cell = Cell {
                    failure: Some(format!("{error:#}")),
                    reason: Some("the run failed".into()),
                    ..blank
                };
                Some((cell, Vec::new()))
            }
        }
    }

    /// The cells whose own runs were made, each with what the set's run under its fault found.
    fn cells(&self, found: &[Option<Found>]) -> Vec<Cell> {
        let each = || self.runs.iter().zip(found);
        let cell = |(own, found): (&PlannedRun, &Option<Found>)| {
            let mut cell = found.as_ref().filter(|_| !own.is_shared)?.0.clone();
            let shared = each().find(|(run, _)| run.is_shared && run.fault == own.fault);
            if let Some((planned, found)) = shared {
                let (name, at) = (
                    planned.folder(),
                    self.tiers.iter().position(|tier| *tier == own.tier)?,
                );
                let judgement = found.as_ref().and_then(|(_, each)| each.get(at)).cloned();
                let unfinished = (Status::Unknown, Some("no run was completed".into()));
                matrix::add_set_judgement(&mut cell, &name, judgement.unwrap_or(unfinished));
                if let Some((set, _)) = found {
                    cell.set = set.set.clone();
                    let failure = set.failure.as_ref().filter(|_| at == 0);
                    cell.failure = cell
                        .failure
                        .or(failure.map(|why| format!("in {name}, {why}")));
                }
            }
            Some(cell)
        };
        each().filter_map(cell).collect()
    }
}
