//! A key-value store with revisions, as etcd's API has it.
//!
//! Every reply names the store's revision, which gives the order, so the checks need no search.

mod api;
mod attempts;
mod calls;
mod compares;
mod gaps;
mod members;
mod model;
mod order;
mod reads;
mod refusals;
mod replay;
mod rules;
mod store;
mod timeline;
mod words;

pub(crate) use api::is_default;
pub use api::{
    Call, Compact, Compare, Delete, Field, KeyValue, Operand, Put, Range, Relation, Reply, Request,
    Span, Txn,
};
pub(super) use model::{MODEL, access, judge};
pub(super) use refusals::Compactions;
pub(super) use rules::RULES;
pub(super) use store::{Judged, Store};
pub(super) use timeline::{Change, KeyId};
pub(super) use words::{deed, quoted, span};
