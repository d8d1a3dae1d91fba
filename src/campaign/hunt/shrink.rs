//! Cutting a failing plan down to the steps that matter, when it may fail only some of the time.

use std::future::ready;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use crate::plan::{Role, Step};

/// The runs that tell how often a plan fails.
pub(super) const SAMPLE: usize = 8;
/// The most requests that a step is raised to: a server may limit one address's connections.
const CROWD: usize = 64;
/// What a sleep is raised to, so that the load meets the state that it sleeps in.
const LINGER: Duration = Duration::from_millis(250);

/// `oracle` runs a plan once and says whether it failed, or nothing if it cannot be run.
pub(super) struct Shrinker<Oracle> {
    pub(super) oracle: Oracle,
    pub(super) jobs: usize,
}

impl<Oracle: AsyncFn(&[Step]) -> Option<bool>> Shrinker<Oracle> {
    /// Shrinks a plan whose episodes are parted by `intermission`, and which had so many
    /// failures in a sample.
    pub(super) async fn minimise(
        &self,
        (steps, failures): (&[Step], usize),
        intermission: &Step,
        show: &dyn Fn(usize),
    ) -> Vec<Step> {
        show(steps.len());
        let episodes = self.last_episodes(steps, intermission).await;
        let (episodes, failures) = episodes.unwrap_or((steps.to_vec(), failures));
        let (mut best, failures) = self.improve_odds(episodes, failures).await;
        // Without a floor, lucky failures would trade a good plan for one that seldom fails.
        let floor_of = |failures: usize| (failures * 2).div_ceil(3).max(2);
        let mut floor = floor_of(failures);
        let tries = (2 * SAMPLE).div_ceil(failures.max(2));
        loop {
            show(best.len());
            // Without `load off` a plan is shorter, but its run is not simpler.
            let places = (0..best.len()).filter(|at| !matches!(best[*at], Step::Load(_)));
            let screened = stream::iter(places).map(async |at| {
                self.ever_fails(&without(&best, &[at]), tries)
                    .await
                    .then_some(at)
            });
            let spare = screened.buffer_unordered(self.jobs).filter_map(ready);
            let mut spare: Vec<_> = spare.collect().await;
            spare.sort_unstable();
            let (mut gone, mut batches) = (Vec::new(), vec![&spare[..]]);
            while let Some(batch @ [_, ..]) = batches.pop() {
                let both = [&gone, batch].concat();
                if self.reaches(floor, &without(&best, &both)).await {
                    gone = both;
                } else if batch.len() > 1 {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)));
                }
            }
            if gone.is_empty() {
                // A floor that luck set too high for the plan itself would keep every spare step.
                let own = if spare.is_empty() {
                    floor
                } else {
                    self.failures(&best).await
                };
                if own >= floor || floor_of(own) == floor {
                    return best;
                }
                floor = floor_of(own);
            }
            best = without(&best, &gone);
        }
    }

    /// A run stops soon after its violation, so the cause is likely in its last episode or two.
    /// Returns the shortest such part of the plan that fails again, and how often it does.
    async fn last_episodes(
        &self,
        steps: &[Step],
        intermission: &Step,
    ) -> Option<(Vec<Step>, usize)> {
        let load = steps
            .iter()
            .take_while(|step| matches!(step, Step::Load(_)))
            .count();
        let episodes: Vec<_> = steps[load..]
            .split(|step| step == intermission)
            .filter(|episode| !episode.is_empty())
            .collect();
        let counts = (1..=2).filter(|count| *count < episodes.len());
        for suspect in counts.flat_map(|count| episodes.windows(count).rev().take(3 - count)) {
            let plan = [&steps[..load], &suspect.join(intermission)].concat();
            if let failures @ 1.. = self.failures(&plan).await {
                return Some((plan, failures));
            }
        }
        None
    }

    /// A plan that seldom fails cannot show which steps matter, so this tries more requests and
    /// more time, neither of which adds a step.
    async fn improve_odds(&self, mut best: Vec<Step>, mut failures: usize) -> (Vec<Step>, usize) {
        for change in [crowd, linger, crowd] {
            let mut plan = best.clone();
            plan.iter_mut().for_each(change);
            if failures + 1 >= SAMPLE || plan == best {
                continue;
            }
            let more = self.failures(&plan).await;
            if more > failures {
                (best, failures) = (plan, more);
            }
        }
        (best, failures)
    }

    /// Many plans are tried, so one that only just reaches the floor must show that it was not luck.
    async fn reaches(&self, floor: usize, steps: &[Step]) -> bool {
        match self.failures(steps).await {
            first if first < floor => false,
            first if first + 1 >= SAMPLE => true,
            first => first + self.failures(steps).await >= 2 * floor,
        }
    }

    /// In how many runs of a sample the plan fails.
    async fn failures(&self, steps: &[Step]) -> usize {
        let sample = stream::iter(0..SAMPLE).map(|_| (self.oracle)(steps));
        sample
            .buffer_unordered(self.jobs)
            .filter(|fails| ready(*fails == Some(true)))
            .count()
            .await
    }

    async fn ever_fails(&self, steps: &[Step], tries: usize) -> bool {
        let runs = stream::iter(0..tries).then(|_| (self.oracle)(steps));
        runs.any(|fails| ready(fails == Some(true))).await
    }
}

fn crowd(step: &mut Step) {
    match step {
        Step::Request(request) => request.times = (request.times * 4).min(CROWD),
        // A deadline that was only just met is another race to lose.
        Step::Wait {
            within: Some(time), ..
        } => *time += *time / 2,
        _ => {}
    }
}

fn linger(step: &mut Step) {
    if let Step::Sleep(time) = step {
        *time = LINGER.max(*time);
    }
}

/// The plan without these steps, and without the names that no later step then uses.
fn without(steps: &[Step], gone: &[usize]) -> Vec<Step> {
    let (mut kept, mut used) = (Vec::new(), Vec::new());
    for (_, step) in steps
        .iter()
        .enumerate()
        .rev()
        .filter(|(at, _)| !gone.contains(at))
    {
        let mut step = step.clone();
        if let Step::Let { names, .. } = &mut step {
            let is_used = |name: &String| used.contains(&Role::Named(name.clone()));
            if !names.iter().any(is_used) {
                continue;
            }
            // Fewer names fit a smaller cluster. A lone one would stand for all the nodes.
            while let Some(at) = names.iter().rposition(|name| !is_used(name))
                && names.len() > 2
            {
                names.remove(at);
            }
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
        text.split(';')
            .map(|step| crate::fault::parse_step(step).unwrap())
            .collect()
    }

    const NOISY: &str = "kill n2; restart; wait recovery; let x = leader; let y = follower; sleep 1s; \
        pause x; cut y; read y; wait write; loss 5%; resume x; sleep 2s; heal";

    /// Shrinks against a bug that needs these steps, and then shows with these odds.
    fn shrunk(needed: &[Step], odds: f64, seed: u64) -> Vec<Step> {
        let has_all = |plan: &[Step]| needed.iter().all(|step| plan.contains(step));
        shrunk_by(|plan| if has_all(plan) { odds } else { 0.0 }, seed)
    }

    fn shrunk_by(odds: impl Fn(&[Step]) -> f64, seed: u64) -> Vec<Step> {
        let chance = RefCell::new(ChaCha8Rng::seed_from_u64(seed));
        let oracle = async |plan: &[Step]| Some(chance.borrow_mut().random_bool(odds(plan)));
        let shrinker = Shrinker { oracle, jobs: 4 };
        let plan = steps(NOISY);
        let failures = shrinker.failures(&plan).now_or_never().unwrap();
        shrinker
            .minimise((&plan, failures), &steps("wait recovery")[0], &|_| {})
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
    fn a_race_that_each_reader_may_win_ends_with_better_odds_than_it_began() {
        let odds = |plan: &[Step]| {
            let readers = plan.iter().map(|step| match step {
                Step::Request(request) => request.times as i32,
                _ => 0,
            });
            1.0 - 0.75f64.powi(readers.sum())
        };
        let mean = (0..50)
            .map(|seed| odds(&shrunk_by(odds, seed)))
            .sum::<f64>()
            / 50.0;
        assert!(mean > 3.0 * odds(&steps(NOISY)), "{mean}");
    }

    #[test]
    fn a_failure_that_never_comes_back_is_left_whole() {
        assert_eq!(shrunk(&[], 0.0, 0), steps(NOISY));
    }
}
