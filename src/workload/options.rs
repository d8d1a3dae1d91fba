//! The workload's options as users write them.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use anyhow::{Context, Error, Result};

/// How fast all the clients together begin operations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    /// So many a second.
    PerSecond(f64),
    /// Each client begins one as soon as its last has ended.
    Max,
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Rate> {
        if text.eq_ignore_ascii_case("max") {
            return Ok(Rate::Max);
        }
        let rate = text.parse().ok().filter(|rate| (0.01..=1e7).contains(rate));
        rate.map(Rate::PerSecond).with_context(|| {
            format!("{text:?} is not `max` or a rate from 0.01 to 10000000 a second")
        })
    }
}

impl Display for Rate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Rate::PerSecond(rate) => rate.fmt(f),
            Rate::Max => f.write_str("max"),
        }
    }
}

/// The weights of reads, writes and CAS operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mix(pub [u16; 3]);

impl FromStr for Mix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Mix> {
        let weights: Option<Vec<u16>> = text
            .split(':')
            .map(|weight| weight.trim().parse().ok())
            .collect();
        let weights = weights
            .and_then(|weights| weights.try_into().ok())
            .filter(|weights| *weights != [0; 3]);
        weights.map(Mix).with_context(|| {
            format!("{text:?} is not three weights such as 2:1:1, for reads, writes and CAS")
        })
    }
}

impl Display for Mix {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [reads, writes, swaps] = self.0;
        write!(f, "{reads}:{writes}:{swaps}")
    }
}
