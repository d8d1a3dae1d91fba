//! Events, and the formats they are read from and written to.

mod event;

pub use event::{Event, EventType, FaultState, Function, Process};
