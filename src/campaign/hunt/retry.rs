//! Running a case again, to see whether it fails as a finding did.

use std::cell::Cell;
use std::fs;
use std::future::ready;
use std::path::Path;

use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::case::Case;
use crate::analysis::findings::symptom;
use crate::campaign::trial::trial;
use crate::run::Test;
use crate::store::hunt::Symptom;

/// A case that can fail should pass no more often than this.
const CHANCE_TO_PASS: f64 = 0.05;

/// How many chances a case needs to be all but sure to fail, if it failed so often in so many runs.
pub(super) fn chances_needed(failures: usize, runs: usize) -> usize {
    // A small sample may flatter the case, so it counts as if one more run had passed.
    let passes = 1.0 - failures as f64 / (runs + 1) as f64;
    CHANCE_TO_PASS.log(passes).ceil() as usize
}

/// Where and how cases are run again.
#[derive(Clone)]
pub(super) struct Retrier<'a> {
    /// What counts as failing.
    pub(super) symptom: Symptom,
    /// Labs at once.
    pub(super) jobs: usize,
    /// A folder for the runs, which are removed as they end.
    pub(super) scratch: &'a Path,
    /// How many such runs the hunt has made.
    pub(super) runs: &'a Cell<u64>,
    /// Ends the runs at once.
    pub(super) stop: CancellationToken,
}

impl Retrier<'_> {
    /// The same, ended by another token.
    pub(super) fn until(&self, stop: CancellationToken) -> Self {
        Retrier {
            stop,
            ..self.clone()
        }
    }

    /// Whether one run fails, or nothing if it cannot be made. One that fails moves to `keep`,
    /// unless another is there.
    pub(super) async fn fails(&self, case: &Case, keep: Option<&Path>) -> Option<bool> {
        let plan = case.plan();
        if self.stop.is_cancelled() || plan.lines.is_empty() {
            return None;
        }
        Test::with_plan(&case.options, Some(plan.clone())).ok()?;
        let number = self.runs.replace(self.runs.get() + 1);
        let out = self.scratch.join(format!("again-{number}"));
        let mut options = case.options.clone();
        options.seed.get_or_insert(number);
        let results = trial(&options, Some(&plan), &out, &self.stop).await;
        let shown = results.ok().as_ref().and_then(symptom);
        let fails = shown.is_some_and(|shown| shown.is_like(&self.symptom));
        if !keep.is_some_and(|keep| fails && fs::rename(&out, keep).is_ok()) {
            let _ = fs::remove_dir_all(&out);
        }
        (fails || !self.stop.is_cancelled()).then_some(fails)
    }

    /// In how many of `tries` runs it fails, and how many of them were made.
    pub(super) async fn count(
        &self,
        case: &Case,
        tries: usize,
        keep: Option<&Path>,
    ) -> (usize, usize) {
        let runs = stream::iter(0..tries).map(|_| self.fails(case, keep));
        let made = runs.buffer_unordered(self.jobs).filter_map(ready);
        let outcomes: Vec<_> = made.collect().await;
        (outcomes.iter().filter(|it| **it).count(), outcomes.len())
    }

    /// Whether it fails in any of `tries` runs. The first that does ends the others.
    pub(super) async fn ever_fails(&self, case: &Case, tries: usize) -> bool {
        let own = self.until(self.stop.child_token());
        let runs = stream::iter(0..tries).map(async |_| {
            let fails = own.fails(case, None).await == Some(true);
            if fails {
                own.stop.cancel();
            }
            fails
        });
        let outcomes: Vec<_> = runs.buffer_unordered(self.jobs).collect().await;
        outcomes.contains(&true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_gets_more_chances_the_more_seldom_it_fails() {
        let chances = [1, 2, 4, 8].map(|failures| chances_needed(failures, 8));
        assert_eq!(chances, [26, 12, 6, 2]);
    }
}
