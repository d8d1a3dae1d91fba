//! Finding out which of a failing run's ingredients its bug needs, by leaving each out in turn.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::join_all;
use itertools::Itertools;

use super::case::{Case, SIZES, named_features};
use super::draw::HIGHEST_RATE;
use super::episodes::INTERMISSION;
use super::retry::{Retrier, chances_needed};
use crate::check;
use crate::plan::{Kind, Rate, Step};
use crate::store::Spec;
use crate::system::TUNE;
use crate::workload::kv::{self, ENABLE, Feature};
use crate::workload::watch;

/// A failure has not come back once so many runs have passed.
const TRIES: usize = 3;
/// So many runs tell how often a case fails.
const SAMPLE: usize = 4;
const MOST_TRIES: usize = 12;
/// A race that one episode won by luck gets so many chances in each run.
const ROUNDS: usize = 3;
const SHORTEST_LOAD: Duration = Duration::from_secs(4);
const LONGEST_LOAD: Duration = Duration::from_secs(20);

/// A run that failed.
#[derive(Clone)]
pub(super) struct Failure {
    /// Its options, and the steps that it carried out.
    pub(super) case: Case,
    /// For how long its load ran.
    pub(super) load_time: Duration,
}

/// One thing less.
#[derive(Clone)]
enum Simplification {
    Nodes(usize),
    NoWatches,
    NoFault(Kind),
    NoSetting(&'static str),
    NoTuning(String),
    NoFeature(Feature),
}

/// The simplest case that still fails, with every option of `given` as it is. There is none if the
/// failure does not come back. If the retrier is stopped, it is the simplest so far.
pub(super) async fn isolate(
    failure: &Failure,
    given: &Spec,
    retrier: &Retrier<'_>,
) -> Option<Case> {
    let case = shorten(reproduce(failure, given, retrier).await?, retrier).await;
    // Most ingredients do not matter, and one run that fails without them shows it.
    let changes = simplifications(&case, given, retrier);
    let case = shorten(simplify(case, changes, 1, retrier).await, retrier).await;
    // To call one needed takes more runs, the more seldom the case fails.
    let (failures, runs) = retrier.count(&case, SAMPLE, None).await;
    let tries = (2 * chances_needed(failures.max(1), runs.max(1))).min(MOST_TRIES);
    let changes = simplifications(&case, given, retrier);
    Some(simplify(case, changes, tries, retrier).await)
}

/// A run that passes lasts to its end, so those take most of the time unless the case is short.
async fn shorten(mut case: Case, retrier: &Retrier<'_>) -> Case {
    while let Some(shorter) = case.shortened()
        && retrier.count(&shorter, SAMPLE, None).await.0 == SAMPLE
    {
        case = shorter;
    }
    case
}

/// The same case on the fewest nodes on which it fails.
pub(super) async fn smaller_cluster(case: Case, given: &Spec, retrier: &Retrier<'_>) -> Case {
    simplify(case, smaller_sizes(given).collect(), TRIES, retrier).await
}

fn smaller_sizes(given: &Spec) -> impl Iterator<Item = Simplification> {
    let sizes = SIZES.into_iter().filter(|_| given.nodes.is_none());
    sizes.map(Simplification::Nodes)
}

/// All that could be left out of a case, with what makes its runs cheaper first.
fn simplifications(case: &Case, given: &Spec, retrier: &Retrier<'_>) -> VecDeque<Simplification> {
    let fixed = named_features(given, &ENABLE);
    let is_of_watches = check::watch::is_rule(&retrier.symptom.kind);
    let watches = (given.workload.is_none() && fixed.iter().all(is_of_kv) && !is_of_watches)
        .then_some(Simplification::NoWatches);
    let kinds = case.kinds().unique();
    let settings = case.system_settings();
    let settings = settings.filter(|name| !given.settings.0.contains_key(*name));
    let tuning = case.tuning().filter(|_| !given.settings.has(&TUNE));
    let features = case.features().into_iter().rev();
    let is_fixed = |feature: &Feature| {
        (fixed.iter()).any(|it| it == feature || it.builds_on().contains(feature))
    };
    let features = features.filter(|feature| !is_fixed(feature));
    smaller_sizes(given)
        .chain(watches)
        .chain(kinds.map(Simplification::NoFault))
        .chain(settings.map(Simplification::NoSetting))
        .chain(tuning.map(|choice| Simplification::NoTuning(choice.into())))
        .chain(features.map(Simplification::NoFeature))
        .collect()
}

/// Tries the cheapest first: the load alone on one node, then on all, the last episode, and all the steps.
async fn reproduce(
    Failure { case, load_time }: &Failure,
    given: &Spec,
    retrier: &Retrier<'_>,
) -> Option<Case> {
    // Runs with one seed send the same requests, and so would all pass or fail by the same luck.
    let case = &mut case.clone();
    case.options.seed = None;
    let (load, steps) = case.split();
    let time = (*load_time * 2).clamp(SHORTEST_LOAD, LONGEST_LOAD);
    let only_load = load.is_empty().then(|| {
        let mut only_load = case.with_steps(vec![Step::Sleep(time)]);
        only_load.options.rate = given.rate.or(Some(Rate::PerSecond(HIGHEST_RATE)));
        only_load
    });
    let mut episodes = steps.rsplit(|step| *step == INTERMISSION);
    let last = episodes.find(|episode| episode.iter().any(|step| step.begins().is_some()));
    let last = last.map(|episode| case.with_steps([load, episode].concat()).repeated(ROUNDS));
    let on_one = only_load.as_ref().filter(|_| given.nodes.is_none());
    let on_one = on_one.map(|case| case.on_nodes(1));
    let candidates = [on_one, only_load, last, Some(case.clone())];
    let candidates = candidates.into_iter().flatten().dedup().collect_vec();
    for batch in candidates.chunks((retrier.jobs / TRIES).max(1)) {
        let fail = join_all(batch.iter().map(|case| retrier.ever_fails(case, TRIES))).await;
        if let Some(simplest) = fail.iter().position(|fails| *fails) {
            return Some(batch[simplest].clone());
        }
    }
    None
}

/// Makes each change under which the case still fails within `tries` runs. Where there are labs
/// enough, several are tried side by side, and those that keep the failure are then tried together.
async fn simplify(
    mut case: Case,
    mut changes: VecDeque<Simplification>,
    tries: usize,
    retrier: &Retrier<'_>,
) -> Case {
    loop {
        changes.retain(|change| change.apply(&case) != case);
        if changes.is_empty() {
            return case;
        }
        let batch = changes.drain(..(retrier.jobs / tries).clamp(1, changes.len()));
        let tried =
            batch.map(
                async |change| match retrier.ever_fails(&change.apply(&case), tries).await {
                    true => Ok(change),
                    false => Err(change),
                },
            );
        let (spare, needed): (Vec<_>, Vec<_>) =
            join_all(tried).await.into_iter().partition_result();
        changes.retain(|change| !needed.iter().any(|it| change.includes(it)));
        let simplest = (spare.iter()).fold(case.clone(), |case, change| change.apply(&case));
        case = match &spare[..] {
            [first, rest @ ..]
                if spare.len() > 1 && !retrier.ever_fails(&simplest, TRIES).await =>
            {
                changes.extend(rest.iter().cloned());
                first.apply(&case)
            }
            _ => simplest,
        };
    }
}

fn is_of_kv(feature: &Feature) -> bool {
    Feature::of(kv::NAME).contains(feature)
}

impl Simplification {
    /// Whether it leaves out all that the other does.
    fn includes(&self, other: &Simplification) -> bool {
        matches!((self, other), (Self::NoFeature(base), Self::NoFeature(feature)) if feature.builds_on().contains(base))
    }

    fn apply(&self, case: &Case) -> Case {
        let (mut case, mut features) = (case.clone(), case.features());
        match *self {
            Simplification::Nodes(nodes) => return case.on_nodes(nodes),
            Simplification::NoWatches => {
                if case.workload() == watch::NAME {
                    case.options.workload = Some(kv::NAME.into());
                    case.set_features(&features);
                }
            }
            Simplification::NoFault(kind) => case.steps.retain(|step| step.begins() != Some(kind)),
            Simplification::NoSetting(name) => drop(case.options.settings.0.remove(name)),
            Simplification::NoTuning(ref choice) => {
                let others = case.tuning().filter(|it| it != choice).join(",");
                case.set(&TUNE, others);
            }
            Simplification::NoFeature(feature) => {
                features.retain(|it| *it != feature && !it.builds_on().contains(&feature));
                case.set_features(&features);
            }
        }
        case
    }
}
