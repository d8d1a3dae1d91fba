//! etcd's whole key-value API, drawn from its grammar.

mod features;
mod grammar;
mod steps;
mod store;
mod workload;

pub use features::{DISABLE, ENABLE, Feature};
pub use workload::{DEFINITION, NAME};

pub(super) use grammar::Grammar;
pub(super) use steps::{revision, span};
pub(super) use store::Store;
pub(super) use workload::VERBS;
