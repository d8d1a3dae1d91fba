//! Guessing what each register holds, so that a good share of CAS operations succeed.

use std::collections::HashMap;

use super::Operation;

/// The clients' shared guess at each register. It steers the workload, and never the verdict.
#[derive(Default)]
pub struct Expectations(HashMap<usize, Guess>);

#[derive(Clone, Copy, Default)]
struct Guess {
    /// The value of the last change sent: a log applies changes in about that order.
    sent: Option<i64>,
    acknowledged: Option<i64>,
    replaced: Option<i64>,
}

impl Expectations {
    /// The value that a CAS sent now is most likely to meet.
    pub fn likely(&self, key: usize) -> Option<i64> {
        self.0.get(&key)?.sent
    }

    /// The value before the last acknowledged one.
    pub fn replaced(&self, key: usize) -> Option<i64> {
        self.0.get(&key)?.replaced
    }

    /// Notes that an operation was sent.
    pub fn begin(&mut self, key: usize, operation: Operation) {
        let guess = self.0.entry(key).or_default();
        match operation {
            Operation::Write(new) => guess.sent = Some(new),
            Operation::Cas(old, new) if old == guess.sent => guess.sent = Some(new),
            _ => {}
        }
    }

    /// Notes how it ended.
    pub fn end(&mut self, key: usize, operation: Operation, succeeded: bool) {
        let (guess, written) = (self.0.entry(key).or_default(), operation.written());
        if written.is_some() && succeeded {
            guess.replaced = std::mem::replace(&mut guess.acknowledged, written);
        } else if written.is_some() && guess.sent == written {
            guess.sent = guess.acknowledged;
        }
    }
}
