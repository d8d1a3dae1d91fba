//! A stored run in; its verdict, statistics and coverage out.

mod compaction;
pub mod coverage;
mod exposure;
pub mod findings;
pub mod hunt;
pub mod logs;
pub mod matrix;
mod measure;
mod reason;
pub mod stats;
mod stored;
pub mod sweep;
pub mod timeline;
mod verdict;

pub use stored::StoredRun;
pub use verdict::{add_failure, promised, unchecked};
