//! Many runs: hunt, shrink, sweep and matrix.

pub mod hunt;
mod shrink;
mod trial;

pub use trial::{survey, trial};
