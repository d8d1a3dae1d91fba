//! Events, and the formats they are read from and written to.
//!
//! [`read`] and [`read_path`] recognise JSON, JSON Lines, EDN and Jepsen's log lines. A
//! [`Builder`] takes [`Event`]s directly. Either way the result is a [`History`], in which each
//! invocation is paired with its completion.
//!
//! An operation may have any name, and values of any shape, which [`Data`] shows without a copy:
//!
//! ```
//! use netsplit::history::{self, ReadOptions};
//!
//! let log = "0 :invoke :txn [[:r 7 nil]]\n0 :ok :txn [[:r 7 [1 2]]]\n";
//! let history = history::read(log.as_bytes(), &ReadOptions::default())?;
//! let transaction = &history.operations()[0];
//! assert_eq!(history.name(transaction), "txn");
//! let mut reads = history.output(transaction).items().expect("it is a list");
//! assert_eq!(reads.next().unwrap().to_string(), "[:r 7 [1 2]]");
//! # Ok::<(), history::ReadError>(())
//! ```

mod builder;
mod data;
mod deserialize;
mod draft;
mod entry;
mod error;
mod event;
mod faults;
mod formats;
mod keyed;
mod names;
mod number;
mod operation;
mod order;
mod pairing;
mod text;
mod values;
mod word;

pub use builder::Builder;
pub use data::{Data, Items};
pub use error::{EventError, MAX_DEPTH, ReadError};
pub use event::{ErrorKind, Event, EventType, FaultState, Function, Process};
pub use faults::{FaultsAround, Period, faults_around, faulty_period, periods};
pub use formats::{
    MAX_EVENT_BYTES, ReadOptions, exact_value, read, read_path, write_edn, write_edn_key,
};
pub use operation::{History, Note, Operation, Outcome};
pub use order::{MissingTimes, Order};
pub(crate) use text::excerpt;
pub use text::{clip, counted, printable};
pub use word::ValueId;
