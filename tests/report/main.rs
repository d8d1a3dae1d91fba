//! The report page, its figures, and the campaigns that are built on them.

mod browser;
mod command;
mod figures;
mod matrix;
mod page;
mod story;
#[path = "../support/mod.rs"]
mod support;
mod sweep;
