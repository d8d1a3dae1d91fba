//! A linearizability checker for registers, and a lab that partitions real databases to feed it.

pub mod history;
#[cfg(feature = "cli")]
pub mod lab;
