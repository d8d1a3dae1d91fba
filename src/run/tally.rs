//! Which kinds of operation have never succeeded. A history without them has not tested them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;

/// For each function that was tried: its first failure, until one succeeds.
#[derive(Default)]
pub(super) struct Tally(RefCell<BTreeMap<String, Option<String>>>);

impl Tally {
    /// Counts an operation that ended, with its failure if it had one.
    pub(super) fn note(&self, f: &str, failure: Option<impl Display>) {
        let mut first_failures = self.0.borrow_mut();
        if let Some(first) = first_failures.get_mut(f) {
            first.take_if(|_| failure.is_none());
        } else {
            first_failures.insert(f.into(), failure.map(|failure| failure.to_string()));
        }
    }

    /// A doubt for each function that was tried and never succeeded.
    pub(super) fn doubts(&self) -> Vec<String> {
        let doubt = |(f, first): (&String, &Option<String>)| {
            let first = first.as_ref()?;
            Some(format!("no {f} ever succeeded (the first: {first})"))
        };
        self.0.borrow().iter().filter_map(doubt).collect()
    }
}
