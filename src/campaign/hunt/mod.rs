//! Seeded random runs in parallel labs, each finding cut down to what its bug needs.

mod attempt;
mod case;
mod draw;
mod earlier;
mod episodes;
mod handover;
mod isolate;
mod known_bugs;
mod retry;
mod search;
mod shrink;
mod space;
mod start;

pub use earlier::EarlierHunts;
pub use search::Limits;
pub use start::{Progress, hunt};
