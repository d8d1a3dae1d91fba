//! What a check and a model are, and how the results of several checks become one.

use super::analysis::{Analysis, CheckVerdict, Verdict};
use super::options::{ModelOptions, Options};
use crate::history::{History, Operation};

/// A history in, a verdict and its proof out.
pub trait Check: Send + Sync {
    /// Its name in [`Analysis::checks`].
    fn name(&self) -> &'static str;

    /// Judges a history. Start from [`Analysis::new`].
    fn check(&self, history: &History, options: &Options) -> Analysis;

    /// What a [`Monitor`](super::Monitor) polls while the history grows.
    ///
    /// With `None` it calls [`check`](Self::check) on the events so far, as often as is cheap. Such
    /// a check must never call invalid a history that later events could excuse.
    fn monitor(&self) -> Option<Box<dyn Incremental>> {
        None
    }
}

/// A check that follows a history as it grows.
pub trait Incremental: Send + Sync {
    /// Learns that the operation at this position of [`History::operations`] began or ended.
    fn update(&mut self, history: &History, position: usize);

    /// Whether the history is certain to be invalid, however it goes on.
    fn violated(&mut self, history: &History) -> bool;
}

/// A kind of object that clients work on, such as a register, and the rules that it must keep.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// Its name on the command line and in results.
    pub name: &'static str,
    /// What [`ModelOptions::consistency`] may be, the default first. Empty if there is no choice.
    pub levels: &'static [&'static str],
    /// Groups of its rules of which one bug may break any, depending on what a client sees first.
    pub alike_rules: &'static [&'static [&'static str]],
    /// Whether it heeds [`ModelOptions::only_clients_compact`].
    pub judges_compactions: bool,
    /// Whether a history's operations are this model's.
    pub recognises: fn(&History) -> bool,
    /// Its checks. The violation that is shown is that of the first to find one.
    pub checks: fn(&ModelOptions) -> Vec<Box<dyn Check>>,
    /// What an operation does with the object's state.
    pub access: fn(&History, &Operation) -> Access,
}

impl Model {
    /// Runs all its checks.
    pub fn check(&self, history: &History, promised: &ModelOptions, options: &Options) -> Analysis {
        Analysis {
            model: self.name.to_owned(),
            ..check_all(&(self.checks)(promised), history, options)
        }
    }
}

/// What an operation does with the state, whatever its outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Its result can show the state.
    pub observes: bool,
    /// It tries to change the state.
    pub changes: bool,
}

/// Runs each check, and merges what they found. The first with the worst verdict gives the claim
/// and the proof, and any other violation becomes a note.
pub fn check_all(checks: &[Box<dyn Check>], history: &History, options: &Options) -> Analysis {
    let named = |check: &dyn Check| {
        let mut analysis = check.check(history, options);
        // Rules that share one pass over the history come with their own names.
        if analysis.checks.is_empty() {
            analysis.checks.push(CheckVerdict {
                name: check.name().to_owned(),
                verdict: analysis.verdict,
            });
        }
        analysis
    };
    let merged = checks.iter().map(|check| named(&**check)).reduce(merge);
    merged.unwrap_or_else(|| Analysis::new("", "", history).unsettled("nothing was checked"))
}

fn merge(mut all: Analysis, next: Analysis) -> Analysis {
    let verdict = all.verdict.merge(next.verdict);
    if verdict != all.verdict {
        all.claim = next.claim;
    } else if verdict == Verdict::Valid && !all.claim.contains(&next.claim) {
        all.claim = format!("{} and {}", all.claim, next.claim);
    }
    all.verdict = verdict;
    all.is_malformed |= next.is_malformed;
    match next.violation {
        Some(violation) if all.violation.is_none() => all = all.with_violation(violation),
        Some(violation) => all.notes.push(violation.summary),
        None => {}
    }
    let why_unsettled = all.keys.why_unsettled.take();
    let why_unsettled = why_unsettled.or_else(|| next.keys.why_unsettled.clone());
    if all.keys.total == 0 {
        all.keys = next.keys;
    }
    all.keys.why_unsettled = why_unsettled;
    if all.guarantees.is_empty() {
        all.guarantees = next.guarantees;
    }
    all.checks.extend(next.checks);
    all.notes.extend(next.notes);
    all.tables.extend(next.tables);
    all.facts.extend(next.facts);
    all
}
