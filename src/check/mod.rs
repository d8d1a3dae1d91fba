//! Decides whether a history keeps the rules of its model, and proves it.
//!
//! [`check`] recognises the [`Model`] and runs its checks. To choose for yourself, look a model up
//! with [`model`], or hand checks of your own to [`check_all`]. An invalid verdict rests on a
//! witness. When a limit in [`Options`] is reached first, the verdict is unknown.

mod analysis;
mod checks;
mod display;
mod findings;
mod guarantees;
mod limits;
mod models;
mod monitor;
mod options;
mod pace;
mod shortfall;
mod stopped;
mod unchecked;
mod violation;
mod words;

// One folder a model, each with a line in `MODELS`.
mod append;
pub mod kv;
pub mod lease;
pub mod lock;
mod mutex;
mod register;
mod set;
pub mod watch;

pub use analysis::{Analysis, CheckVerdict, KeyCounts, OpCounts, Table, Verdict};
pub use checks::{Access, Check, Incremental, Model, check_all};
pub use guarantees::{Finding, Guarantee, Guarantees, Status};
pub use models::{MODELS, Unrecognised, check, model, recognise};
pub use monitor::Monitor;
pub use options::{ModelOptions, Options, Progress, Recovery};
pub use violation::{Edge, Step, Violation, ViolationKind};
