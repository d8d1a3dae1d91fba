//! Which operation comes next. No I/O.

mod expectations;
mod generator;
mod options;

pub use expectations::Expectations;
pub use generator::{Choice, Generator, Workload};
pub use options::{Mix, Rate};

use serde_json::{Value, json};

use crate::history::Function;

/// An operation on a register that holds an integer or nil.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Returns the value.
    Read,
    /// Sets the value.
    Write(i64),
    /// Sets the second value if the register holds the first.
    Cas(Option<i64>, i64),
}

impl Operation {
    /// Its function.
    pub fn function(self) -> Function {
        match self {
            Operation::Read => Function::Read,
            Operation::Write(_) => Function::Write,
            Operation::Cas(..) => Function::Cas,
        }
    }

    /// Its arguments, as a history has them.
    pub fn value(self) -> Value {
        match self {
            Operation::Read => Value::Null,
            Operation::Write(new) => json!(new),
            Operation::Cas(old, new) => json!([old, new]),
        }
    }

    /// The value that it would leave, if it changes the register.
    pub fn written(self) -> Option<i64> {
        match self {
            Operation::Read => None,
            Operation::Write(new) | Operation::Cas(_, new) => Some(new),
        }
    }
}
