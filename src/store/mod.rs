//! The run's specification, the folders and their formats. Judges nothing.

pub mod audit;
mod availability;
pub mod figures;
mod folder;
pub mod hunt;
pub mod logs;
pub mod matrix;
mod results;
mod spec;
pub mod sweep;

pub use availability::{Availability, Served, Side};
pub use folder::{
    Folder, read_json, read_json_lines, read_limited, read_stored, read_text, refuse_special,
};
pub use results::{
    Belief, Binary, CommandCheck, Crash, Ending, Manifest, NO_SYSTEM, NO_WORKLOAD, Recovery,
    Results, Timings,
};
pub use spec::{Group, LONGEST_POLL, On, Pace, Route, Spec, SpecOption, parse_value_size};

/// The version of the folder's layout and files. Every later release must open every earlier one.
pub const FORMAT: u32 = 2;

/// What was tested: a [`Manifest`], written before any node starts.
pub const MANIFEST: &str = "run.json";
/// One [`Event`](crate::history::Event) a line.
pub const HISTORY: &str = "history.jsonl";
/// One [`Belief`] a line.
pub const LEADERS: &str = "leaders.jsonl";
/// The plan as it was carried out.
pub const PLAN: &str = "plan.txt";
/// The [`Results`], written when the run ends.
pub const RESULTS: &str = "results.json";
/// The page that explains the run.
pub const REPORT: &str = "report.html";
