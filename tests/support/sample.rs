//! Summaries of the benchmarks' measurements.

use itertools::Itertools;

/// The value that this share of the sample lies below, between its two neighbours if need be.
pub fn quantile(sample: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let sorted = sample.into_iter().sorted_by(f64::total_cmp).collect_vec();
    let at = (sorted.len() - 1) as f64 * share;
    sorted[at.floor() as usize].midpoint(sorted[at.ceil() as usize])
}

pub fn median(sample: impl IntoIterator<Item = f64>) -> f64 {
    quantile(sample, 0.5)
}
