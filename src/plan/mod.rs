//! Steps, roles and their text, as pure values.

mod bug;
mod built_in;
mod fault;
mod file;
mod parse;
mod phrase;
mod roles;
mod setting;
mod shape;
mod step;
mod target;
mod units;
mod words;

pub use bug::Bug;
pub use built_in::BUILT_IN;
pub use fault::{End, Ending, Fault, Kind, Parameters, Scope};
pub use file::{Line, Plan, SetLine};
pub use parse::Vocabulary;
pub use phrase::Phrase;
pub use roles::{ClusterView, FurtherHosts, Roles};
pub use setting::{Setting, Settings, Variation, choice, normalized, switch, whole_number};
pub use shape::Shape;
pub use step::{Condition, Load, LogLine, Request, Step};
pub use target::{Direction, Links, Role, Target};
pub use units::{Rate, format_bit_rate, format_duration, format_share};
pub use units::{parse_bit_rate, parse_duration, parse_share, positive_duration};
pub use words::Words;
