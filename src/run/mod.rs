//! One test: its phases, the plan's executor, its workers and its recorder.
//!
//! Everything here runs on one thread, inside a tokio `LocalSet`.

mod app;
mod blame;
mod command;
mod conclusion;
mod database;
mod executor;
mod fixture;
mod inspection;
mod leader_watch;
mod load;
mod manifest;
mod options;
mod phases;
mod readiness;
mod recorder;
mod requests;
mod runner;
mod sessions;
mod startup;
mod status;
mod tally;
mod test;
mod timer;
mod wait;

pub use command::{arguments, command_line};
pub use executor::{StepError, StepExecutor};
pub use fixture::Fixture;
pub use inspection::inspect;
pub use options::{options, plan_settings, set_option, without_plan_settings};
pub use phases::Phase;
pub use requests::Answer;
pub use runner::{Progress, run, ticking};
pub use test::{BadInput, Subject, Test, read_plan};
