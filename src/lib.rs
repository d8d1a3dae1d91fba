//! A linearizability checker for registers, and a lab that partitions real databases to feed it.
//!
//! With default features off, the crate is the portable checker alone: [`history`] reads Jepsen's
//! formats or takes events directly, and [`check`] gives a verdict with its proof.
//!
//! ```
//! use netsplit::check::{self, Options, Verdict, ViolationKind};
//! use netsplit::history::{self, ReadOptions};
//!
//! let log = "
//!     0 :invoke :write 1
//!     0 :ok     :write 1
//!     0 :invoke :cas   [1 2]
//!     0 :ok     :cas   [1 2]
//!     1 :invoke :read  nil
//!     1 :ok     :read  1";
//! let history = history::read(log.as_bytes(), &ReadOptions::default())?;
//! let analysis = check::check(&history, &Options::default());
//! println!("{analysis}");
//!
//! assert_eq!(analysis.verdict, Verdict::Invalid);
//! assert_eq!(analysis.witness, Some(vec![0, 2, 4]));
//! assert_eq!(analysis.violation.unwrap().kind, ViolationKind::StaleRead);
//! # Ok::<(), history::ReadError>(())
//! ```

#[cfg(feature = "cli")]
pub mod campaign;
pub mod check;
#[cfg(feature = "cli")]
pub mod cli;
pub mod history;
#[cfg(feature = "cli")]
pub mod lab;
#[cfg(feature = "cli")]
pub mod nemesis;
#[cfg(feature = "cli")]
pub mod report;
#[cfg(feature = "cli")]
pub mod run;
#[cfg(feature = "cli")]
pub mod store;
#[cfg(feature = "cli")]
pub mod system;
#[cfg(feature = "cli")]
pub mod workload;
