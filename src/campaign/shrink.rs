//! Cutting a failing plan down to the steps that matter, when it may fail only some of the time.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::trial;
use crate::nemesis::{Plan, Role, Step};
use crate::run::Options;

const FINAL_TRIES: usize = 10;

/// A run that failed.
pub struct Finding {
    /// Its options.
    pub options: Options,
    /// The steps that it carried out.
    pub steps: Vec<Step>,
    /// Whether a node died, rather than the history being wrong. A shorter plan must fail alike.
    pub is_crash: bool,
}

/// Where and for how long candidates are tried.
pub struct Bench<'a> {
    /// Labs at once.
    pub jobs: usize,
    /// The number of nodes.
    pub nodes: usize,
    /// After this long, the shortest plan so far is the answer.
    pub budget: Duration,
    /// A folder for the runs, which are removed as they end.
    pub scratch: &'a Path,
    /// Ends the work at once.
    pub interrupt: &'a CancellationToken,
}

/// The shortest plan found.
pub struct Outcome {
    /// Its steps.
    pub steps: Vec<Step>,
    /// In how many runs it failed, counting none that helped to choose it.
    pub reproduced: usize,
    /// Out of how many.
    pub tries: usize,
}

/// Shrinks a plan whose episodes are parted by `intermission`, and keeps a failing run in `example`.
pub async fn shrink(
    finding: &Finding,
    intermission: &Step,
    bench: &Bench<'_>,
    example: &Path,
    show: &dyn Fn(usize),
) -> Outcome {
    let (runs, out_of_time) = (Cell::new(0), bench.interrupt.child_token());
    let run = async |steps: &[Step], stop: &CancellationToken, keep: Option<&Path>| {
        let plan: Plan = steps.iter().cloned().collect();
        if stop.is_cancelled() || steps.is_empty() || plan.validate(bench.nodes, 1, true).is_err() {
            return None;
        }
        let out = bench
            .scratch
            .join(format!("shrink-{}", runs.replace(runs.get() + 1)));
        let results = trial(&finding.options, Some(&plan), &out, stop).await.ok();
        let fails = results.is_some_and(|results| match finding.is_crash {
            true => !results.ending.crashes.is_empty(),
            false => results.analysis.violation.is_some(),
        });
        if !keep.is_some_and(|keep| fails && fs::rename(&out, keep).is_ok()) {
            let _ = fs::remove_dir_all(&out);
        }
        (fails || !stop.is_cancelled()).then_some(fails)
    };

    let oracle = async |steps: &[Step]| run(steps, &out_of_time, None).await;
    let timer = async {
        tokio::time::sleep(bench.budget).await;
        out_of_time.cancel();
        std::future::pending().await
    };
    let shrinker = Shrinker {
        oracle,
        jobs: bench.jobs,
    };
    let steps = tokio::select! {
        steps = shrinker.minimise(&finding.steps, intermission, show) => steps,
        never = timer => never,
    };
    let fresh = stream::iter(0..FINAL_TRIES).map(|_| run(&steps, bench.interrupt, Some(example)));
    let results: Vec<_> = fresh.buffer_unordered(bench.jobs).collect().await;
    let (reproduced, tries) = (
        results.iter().filter(|fails| **fails == Some(true)).count(),
        results.iter().flatten().count(),
    );
    Outcome {
        steps,
        reproduced,
        tries,
    }
}

/// `oracle` runs a plan once and says whether it failed, or nothing if it cannot be run.
struct Shrinker<Oracle> {
    oracle: Oracle,
    jobs: usize,
}

impl<Oracle: AsyncFn(&[Step]) -> Option<bool>> Shrinker<Oracle> {
    /// Two failures, so that a lucky one does not trade a good plan for one that seldom fails.
    const FAILURES_NEEDED: usize = 2;

    async fn minimise(
        &self,
        steps: &[Step],
        intermission: &Step,
        show: &dyn Fn(usize),
    ) -> Vec<Step> {
        show(steps.len());
        let mut best = self.last_episodes(steps, intermission).await;
        let passes_allowed = self.passes_allowed(&best).await;
        loop {
            show(best.len());
            // Each step is tried alone, in parallel; then as many as can go together do.
            let trials = stream::iter(0..best.len()).map(async |at| {
                self.fails(&without(&best, &[at]), passes_allowed)
                    .await
                    .then_some(at)
            });
            let mut spare: Vec<_> = trials
                .buffered(self.jobs)
                .collect::<Vec<_>>()
                .await
                .into_iter()
                .flatten()
                .collect();
            if spare.is_empty() {
                return best;
            }
            let prefixes = std::iter::successors(Some(spare.len()), |count| Some(count * 2 / 3))
                .take_while(|count| *count > 1);
            let candidates = prefixes
                .map(|count| (count, without(&best, &spare[..count])))
                .collect();
            spare.truncate(
                self.first_failing(candidates, passes_allowed)
                    .await
                    .unwrap_or(1),
            );
            best = without(&best, &spare);
        }
    }

    /// A run stops soon after its violation, so the cause is likely in its last episode or two.
    async fn last_episodes(&self, steps: &[Step], intermission: &Step) -> Vec<Step> {
        let load = steps
            .iter()
            .take_while(|step| matches!(step, Step::Load(_)))
            .count();
        let episodes: Vec<_> = steps[load..]
            .split(|step| step == intermission)
            .filter(|episode| !episode.is_empty())
            .collect();
        let suspects = (1..=2).flat_map(|count| episodes.windows(count).rev().take(3 - count));
        let plans = suspects.map(|run| [&steps[..load], &run.join(intermission)].concat());
        let found = self
            .first_failing(plans.map(|plan| (plan.clone(), plan)).collect(), 8)
            .await;
        found.unwrap_or_else(|| steps.to_vec())
    }

    /// How often a candidate may pass before it is given up: more, for a plan that seldom fails.
    async fn passes_allowed(&self, steps: &[Step]) -> usize {
        let sample = stream::iter(0..8)
            .map(|_| (self.oracle)(steps))
            .buffer_unordered(self.jobs);
        match sample
            .filter(|fails| std::future::ready(*fails == Some(true)))
            .count()
            .await
        {
            7.. => 2,
            4..=6 => 3,
            _ => 8,
        }
    }

    /// The label of the first candidate in order that fails.
    async fn first_failing<Label>(
        &self,
        candidates: Vec<(Label, Vec<Step>)>,
        passes_allowed: usize,
    ) -> Option<Label> {
        let trials = stream::iter(candidates)
            .map(async |(label, plan)| self.fails(&plan, passes_allowed).await.then_some(label));
        trials
            .buffered(self.jobs)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .flatten()
            .next()
    }

    async fn fails(&self, steps: &[Step], passes_allowed: usize) -> bool {
        let (mut failures, mut passes) = (0, 0);
        while failures < Self::FAILURES_NEEDED && passes < passes_allowed {
            match (self.oracle)(steps).await {
                Some(true) => failures += 1,
                Some(false) => passes += 1,
                None => break,
            }
        }
        failures == Self::FAILURES_NEEDED
    }
}

/// The plan without these steps, and without any `let` that no later step then uses.
fn without(steps: &[Step], gone: &[usize]) -> Vec<Step> {
    let (mut kept, mut used) = (Vec::new(), Vec::new());
    for (_, step) in steps
        .iter()
        .enumerate()
        .rev()
        .filter(|(at, _)| !gone.contains(at))
    {
        let mut step = step.clone();
        if matches!(&step, Step::Let(names, _) if names.iter().all(|name| !used.contains(&Role::Named(name.clone()))))
        {
            continue;
        }
        used.extend(
            step.targets_mut()
                .into_iter()
                .flat_map(|target| target.0.clone()),
        );
        kept.push(step);
    }
    kept.reverse();
    kept
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::FutureExt;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn steps(text: &str) -> Vec<Step> {
        text.split(';').map(|step| step.parse().unwrap()).collect()
    }

    const NOISY: &str = "load off; kill n2; restart; wait recovery; let x = leader; let y = follower; sleep 1s; \
        pause x; cut y; read y; wait write; loss 5%; resume x; sleep 2s; heal";

    /// Shrinks against a bug that needs these steps, and then shows with these odds.
    fn shrunk(needed: &[Step], odds: f64, seed: u64) -> Vec<Step> {
        let chance = RefCell::new(ChaCha8Rng::seed_from_u64(seed));
        let oracle = async |plan: &[Step]| {
            Some(
                needed.iter().all(|step| plan.contains(step))
                    && chance.borrow_mut().random_bool(odds),
            )
        };
        let shrinker = Shrinker { oracle, jobs: 4 };
        shrinker
            .minimise(&steps(NOISY), &steps("wait recovery")[0], &|_| {})
            .now_or_never()
            .unwrap()
    }

    #[test]
    fn a_sure_failure_shrinks_to_exactly_its_cause() {
        let needed = steps("let x = leader; pause x; wait write; resume x");
        assert_eq!(shrunk(&needed, 1.0, 0), needed);
    }

    #[test]
    fn a_failure_half_of_the_time_shrinks_without_losing_its_cause() {
        let needed = steps("let x = leader; pause x; wait write; resume x");
        let lengths = (0..50).map(|seed| {
            let plan = shrunk(&needed, 0.5, seed);
            assert!(needed.iter().all(|step| plan.contains(step)), "seed {seed}");
            plan.len()
        });
        assert!(lengths.sum::<usize>() <= 50 * 5);
    }

    #[test]
    fn a_failure_that_never_comes_back_is_left_whole() {
        assert_eq!(shrunk(&[], 0.0, 0), steps(NOISY));
    }
}
