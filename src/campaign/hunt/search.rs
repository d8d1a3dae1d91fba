//! Making a hunt's runs, and isolating what they find while more are made.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use super::attempt::attempt;
use super::case::Case;
use super::isolate::{Failure, isolate};
use super::known_bugs::KnownBugs;
use super::retry::Retrier;
use super::space::Space;
use crate::analysis::hunt::Totals;
use crate::check::Verdict;
use crate::store::Folder;
use crate::store::hunt::{Diagnosis, Entry, HEADER, Header, Shard, Signature, State, Symptom};

/// A hunt's seed times this is its first run's seed, so that hunts with different seeds share no run.
const SEEDS_PER_HUNT: u64 = 1_000_000;
/// So many runs failing with none getting further means that none will.
const HOPELESS_AFTER: u64 = 12;
/// So many runs keep their folders, of each isolated finding and of each cause of an unknown verdict.
const KEPT_PER_CAUSE: usize = 3;
/// One run in so many does not avoid the findings. Another bug may need the same, or one may have
/// been fixed since an earlier hunt, and what it needs must not go untested.
const UNSTEERED: usize = 4;
/// Each plan of an earlier hunt gets so many runs, since a plan that needs a race may pass.
const RUNS_PER_EARLIER_PLAN: usize = 3;
/// One isolation has use for so many labs at once.
const MOST_LANES: usize = 4;
const INCONCLUSIVE: &str = "inconclusive";

/// How long and how wide to search.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// No run starts after this long, and the last ones are cut to fit.
    pub budget: Duration,
    /// No more runs than this start.
    pub runs: Option<u64>,
    /// Labs at once.
    pub jobs: usize,
    /// Which of the seeds to take.
    pub shard: Shard,
    /// How long shrinking may take; zero for none.
    pub shrink_budget: Duration,
    /// Whether the search goes on after a finding.
    pub keep_going: bool,
}

/// What stays the same throughout a hunt.
pub(super) struct Search<'a> {
    pub(super) space: Space,
    /// What the first runs carry out, each with its name.
    pub(super) earlier_cases: Vec<(String, Case)>,
    pub(super) known_bugs: KnownBugs,
    pub(super) limits: Limits,
    pub(super) length: Duration,
    pub(super) folder: &'a Folder,
    pub(super) scratch: &'a Path,
    /// How many runs were made to isolate and to shrink.
    pub(super) retries: Cell<u64>,
}

/// What a hunt has learned so far.
pub(super) struct Record {
    pub(super) totals: Totals,
    /// By seed, the failing runs that no signature covered when they ended.
    pub(super) failures: HashMap<u64, Failure>,
    /// The seeds of those whose isolation has begun.
    pub(super) tried: HashSet<u64>,
    /// By seed, what is left of those that have been isolated, and how long that took.
    pub(super) isolated: HashMap<u64, (Case, Duration)>,
    /// The states that its runs have reached.
    pub(super) states: HashSet<State>,
    /// The first failure to write to the folder.
    pub(super) stored: Result<()>,
}

enum Ended {
    Run(Option<Box<(Entry, Option<Failure>)>>),
    Isolation(u64, Signature, Option<Box<(Case, Duration)>>),
}

impl Search<'_> {
    pub(super) async fn run(
        &self,
        record: &mut Record,
        mut list: fs::File,
        interrupt: &CancellationToken,
        show: &dyn Fn(&Totals),
    ) {
        let Limits {
            budget, runs, jobs, ..
        } = self.limits;
        let (Shard(part, of), seed) = (self.limits.shard, record.totals.hunts[0].seed);
        let numbers = (u64::from(part) - 1..)
            .step_by(of as usize)
            .take(runs.map_or(usize::MAX, |runs| runs as usize));
        let mut numbers = (1..).zip(numbers);
        let (began, stop) = (Instant::now(), interrupt.child_token());
        let out_of_time = stop.child_token();
        // Each isolation has so many labs to itself.
        let (lanes, mut isolating) = ((jobs / 4).clamp(1, MOST_LANES), HashSet::new());
        let mut running = FuturesUnordered::new();
        loop {
            let left = budget.saturating_sub(began.elapsed());
            if left.is_zero() {
                out_of_time.cancel();
            }
            while !out_of_time.is_cancelled() {
                let for_isolation = isolating.len() * lanes;
                let free = jobs - for_isolation - (running.len() - isolating.len());
                // Unless there are very few, a quarter of the labs go on searching.
                let next = (self.limits.keep_going && for_isolation + lanes <= jobs - jobs / 4)
                    .then(|| next_to_isolate(record, &isolating));
                let next = next.flatten();
                if free < next.as_ref().map_or(1, |_| lanes) {
                    break;
                } else if let Some((seed, signature)) = next {
                    record.tried.insert(seed);
                    isolating.insert(signature.clone());
                    let failure = record.failures[&seed].clone();
                    let retrier = self.retrier(&signature, lanes, out_of_time.clone());
                    let work = async move {
                        let began = Instant::now();
                        let case = isolate(&failure, &self.space.given, &retrier).await;
                        let case = case.filter(|_| !retrier.stop.is_cancelled());
                        let isolated = case.map(|case| Box::new((case, began.elapsed())));
                        Ended::Isolation(seed, signature, isolated)
                    };
                    running.push(work.boxed_local());
                } else if let Some((turn, number)) = numbers.next() {
                    let seed = seed.wrapping_mul(SEEDS_PER_HUNT).wrapping_add(number);
                    let mut found = record.totals.isolated_signatures();
                    found.retain(|_| turn % UNSTEERED != 0);
                    let (earlier_plan, case) = self.earlier_case(number, seed).unzip();
                    let case = case
                        .unwrap_or_else(|| self.space.draw(seed, self.length.min(left), &found));
                    let out = self.run_folder(seed);
                    let work = attempt(seed, case, earlier_plan, out, began, &stop);
                    running.push(work.map(|it| Ended::Run(it.map(Box::new))).boxed_local());
                } else {
                    break;
                }
            }
            show(&record.totals);
            match tokio::time::timeout(Duration::from_secs(1), running.next()).await {
                Ok(None) => return,
                Ok(Some(Ended::Run(Some(run)))) => self.add_run(record, *run, &mut list),
                Ok(Some(Ended::Isolation(seed, signature, isolated))) => {
                    isolating.remove(&signature);
                    if let Some(isolated) = isolated {
                        let diagnosis = self.diagnose(seed, signature.symptom, &isolated.0);
                        record.amend(self.folder, |header| header.diagnoses.push(diagnosis));
                        record.isolated.insert(seed, *isolated);
                    }
                }
                Ok(Some(Ended::Run(None))) | Err(_) => {}
            }
            let Record { totals, stored, .. } = &record;
            if totals.verdict == Verdict::Invalid && !self.limits.keep_going
                || stored.is_err()
                || totals.all_failed() && totals.count() >= HOPELESS_AFTER
            {
                stop.cancel();
            }
        }
    }

    /// The earlier plan that the run of this number carries out. Numbers count over all shards, and
    /// the plans take turns, so that a short hunt gets to each of them.
    fn earlier_case(&self, number: u64, seed: u64) -> Option<(String, Case)> {
        let turns = std::iter::repeat_n(&self.earlier_cases, RUNS_PER_EARLIER_PLAN);
        let (name, mut case) = turns.flatten().nth(number as usize)?.clone();
        case.options.seed = Some(seed);
        Some((name, case))
    }

    pub(super) fn retrier(
        &self,
        signature: &Signature,
        jobs: usize,
        stop: CancellationToken,
    ) -> Retrier<'_> {
        Retrier {
            symptom: signature.symptom.clone(),
            jobs,
            scratch: self.scratch,
            runs: &self.retries,
            stop,
        }
    }

    fn run_folder(&self, seed: u64) -> PathBuf {
        self.scratch.join(format!("seed-{seed}"))
    }

    fn add_run(
        &self,
        record: &mut Record,
        (mut entry, failure): (Entry, Option<Failure>),
        list: &mut fs::File,
    ) {
        entry.new_states.retain(|it| record.states.insert(*it));
        let totals = &mut record.totals;
        if let Some(failure) = failure {
            let Signature {
                workload, symptom, ..
            } = Signature::of(&entry);
            entry.audit_plans =
                (self.known_bugs).matching(&workload, &symptom, &entry.ingredients, false);
            entry.known = totals.hunts[0].known.iter().any(|it| it.covers(&entry));
            if !entry.known
                && !totals
                    .isolated_signatures()
                    .iter()
                    .any(|it| it.covers(&entry))
            {
                record.failures.insert(entry.seed, failure);
            }
        }
        entry.folder = self.keep(&entry, totals);
        let line = serde_json::to_string(&entry).map_err(std::io::Error::from);
        let written = line.and_then(|line| list.write_all((line + "\n").as_bytes()));
        totals.add(entry, self.folder.path());
        record.note(written.context("cannot write the list of runs"));
    }

    /// What the failure of this seed needs, if nothing more can be left out of its `case`.
    pub(super) fn diagnose(&self, seed: u64, symptom: Symptom, case: &Case) -> Diagnosis {
        let needs = case.needs();
        Diagnosis {
            seed,
            audit_plans: (self.known_bugs).matching(case.workload(), &symptom, &needs, true),
            signature: Signature {
                workload: case.workload().into(),
                symptom,
                needs: Some(needs),
                may_need_less: false,
            },
            shrunk: None,
        }
    }

    /// Moves a run's folder into the hunt's, or else removes it. An entry without a folder still has
    /// its cause, which for a violation is the witness.
    fn keep(&self, entry: &Entry, totals: &Totals) -> Option<PathBuf> {
        let name = PathBuf::from(format!("seed-{}", entry.seed));
        let has_enough = || {
            let mut findings = totals.findings.iter();
            findings.any(|it| {
                let is_explained = it.known || it.signature.needs.is_some();
                is_explained && it.runs >= KEPT_PER_CAUSE && it.signature.covers(entry)
            })
        };
        let earlier = totals.causes.get(&entry.cause_class());
        let place = match entry.verdict {
            Some(Verdict::Invalid) => (!has_enough()).then_some(name),
            Some(Verdict::Valid) => None,
            Some(Verdict::Unknown) | None => earlier
                .is_none_or(|count| *count < KEPT_PER_CAUSE)
                .then(|| Path::new(INCONCLUSIVE).join(name)),
        };
        let from = self.run_folder(entry.seed);
        let kept = place.filter(|place| {
            let to = self.folder.path().join(place);
            from.exists()
                && to
                    .parent()
                    .map_or(Ok(()), fs::create_dir_all)
                    .and_then(|()| fs::rename(&from, &to))
                    .is_ok()
        });
        let _ = fs::remove_dir_all(from);
        kept
    }
}

impl Record {
    /// Remembers the first failure to store something.
    pub(super) fn note(&mut self, outcome: Result<()>) {
        if self.stored.is_ok() {
            self.stored = outcome;
        }
    }

    /// Changes the hunt's header, here and in its folder.
    pub(super) fn amend(&mut self, folder: &Folder, change: impl FnOnce(&mut Header)) {
        self.totals.amend(change);
        self.note(folder.write_json(HEADER, &self.totals.hunts[0]));
    }
}

/// A failing run that no signature covers, of a finding that is not being isolated already.
fn next_to_isolate(record: &Record, isolating: &HashSet<Signature>) -> Option<(u64, Signature)> {
    let mut open = (record.totals.findings.iter()).filter(|it| {
        !it.known && it.signature.needs.is_none() && !isolating.contains(&it.signature)
    });
    open.find_map(|finding| {
        // Ever fewer are tried while none comes back.
        let seeds = (0usize..).zip(&finding.entries);
        let seeds = seeds.filter(|(earlier, _)| *earlier == 0 || earlier.is_power_of_two());
        let seed = (seeds.map(|(_, entry)| entry.seed))
            .find(|seed| !record.tried.contains(seed) && record.failures.contains_key(seed))?;
        Some((seed, finding.signature.clone()))
    })
}
