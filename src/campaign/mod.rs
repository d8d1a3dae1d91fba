//! Many runs: hunt, shrink, sweep and matrix.

mod trial;

pub use trial::{survey, trial};
