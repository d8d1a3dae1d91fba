//! Plans and partition shapes as pure values, and the faults that they leave in force.

mod faults;
mod parse;
mod plan;
mod roles;
mod schedule;
mod shape;
mod step;
mod units;

pub use faults::{Change, Faults};
pub use plan::{BUILT_IN, Line, Plan, Setting};
pub use roles::Roles;
pub use schedule::{Cast, Dice, random_schedule};
pub use shape::Shape;
pub use step::{Condition, Direction, FaultKind, LinkFault, Links, Load, ProcessAction};
pub use step::{Request, Role, Step, Target};
pub use units::{format_duration, parse_duration, parse_share};
