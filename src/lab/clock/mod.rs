//! Clocks for one node, which can be stepped, made to run fast or slow, and frozen.
//!
//! Programs read the time through the vDSO, a small library that the kernel maps into each of them.
//! A tracer gives every program that the node executes a substitute, which takes the real time and
//! converts it by a page that it shares with netsplit. The kernel still judges a deadline by the
//! real clocks, so the tracer also converts the deadline of each absolute wait.

mod handle;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
mod page;
#[cfg_attr(target_arch = "x86_64", path = "tracer/mod.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "unsupported.rs")]
mod tracer;

pub use handle::{Clock, MAX_RATE, MIN_RATE, require_machine, require_program, try_out};
