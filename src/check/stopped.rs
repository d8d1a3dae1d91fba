//! Why a check did not get to the end of a history.

use std::fmt::Display;

use super::analysis::Analysis;
use crate::history::{History, Operation, excerpt};

pub(super) enum Stopped {
    /// An operation does not have the form that the model needs.
    Malformed(String),
    /// A limit was reached, or there was nothing to judge.
    Undecided(String),
}

impl Stopped {
    pub fn unreadable(history: &History, operation: &Operation, cause: impl Display) -> Self {
        Stopped::Malformed(format!(
            "the {} at event {} cannot be read: {cause}",
            excerpt(history.name(operation)),
            operation.index,
        ))
    }

    pub fn why(&self) -> &str {
        let (Stopped::Malformed(why) | Stopped::Undecided(why)) = self;
        why
    }

    /// Makes an analysis unknown for this reason.
    pub fn unsettle(self, analysis: Analysis) -> Analysis {
        Analysis {
            is_malformed: matches!(self, Stopped::Malformed(_)),
            ..analysis.unsettled(self.why())
        }
    }
}
