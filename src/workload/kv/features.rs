//! The parts of the API that a run draws from.

use anyhow::{Result, ensure};
use itertools::Itertools;
use strum::VariantArray;

use crate::plan::{Setting, Settings, choice};

/// `--enable`
pub const ENABLE: Setting = Setting {
    name: "enable",
    value_name: "FEATURE,...",
    help: "Also draw these requests of kv or watch: past-reads-in-writes, bare-comparisons",
    normalize,
};

/// `--disable`
pub const DISABLE: Setting = Setting {
    name: "disable",
    value_name: "FEATURE,...",
    help: "Draw none of these requests of kv or watch, such as deletes, compaction or progress",
    normalize,
};

/// A kind of request that can be turned off and on.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Feature {
    /// Requests on a range of keys.
    Ranges,
    /// Limits, sorting, filters, and reads of only the keys or their number.
    RangeOptions,
    /// Reads at a past revision.
    PastReads,
    /// Reads that a member answers alone.
    SerializableReads,
    /// Deletes.
    Deletes,
    /// Transactions.
    Transactions,
    /// Transactions within transactions.
    Nesting,
    /// Compaction.
    Compaction,
    /// Defragmentation.
    Defragment,
    /// Requests that are likely to be refused.
    Refusals,
    /// Reads at a given revision, in a transaction that writes.
    PastReadsInWrites,
    /// Transactions that compare and do nothing else.
    BareComparisons,
    /// Watches from a past revision.
    PastWatches,
    /// Watches from a future revision.
    FutureWatches,
    /// Watches from exactly the last compaction.
    CompactionWatches,
    /// Requests for progress.
    Progress,
    /// Streams that are seldom read.
    SlowStreams,
    /// Hundreds of watches on one stream.
    CrowdedStreams,
}

impl Feature {
    /// Every feature of the workload with this name.
    pub fn of(workload: &str) -> impl Iterator<Item = Feature> + use<> {
        let last = match workload {
            "kv" => Some(Feature::BareComparisons),
            "watch" => Some(Feature::CrowdedStreams),
            _ => None,
        };
        Feature::VARIANTS
            .iter()
            .copied()
            .filter(move |&feature| Some(feature) <= last)
    }

    /// The features of which it is a special case, or without which it is never drawn.
    pub fn builds_on(self) -> &'static [Feature] {
        use Feature::*;
        match self {
            Nesting | BareComparisons => &[Transactions],
            PastReadsInWrites => &[Transactions, PastReads],
            CompactionWatches => &[Compaction, PastWatches],
            _ => &[],
        }
    }

    /// What it does to etcd, if it is off unless it is asked for.
    pub fn known_harm(self) -> Option<&'static str> {
        match self {
            Feature::PastReadsInWrites => Some("members diverge"),
            Feature::BareComparisons => Some("stale answers"),
            _ => None,
        }
    }
}

fn parse(text: &str) -> Result<Vec<Feature>> {
    text.split(',').map(|name| choice(name.trim())).collect()
}

fn normalize(text: &str) -> Result<String> {
    Ok(parse(text)?.into_iter().sorted().dedup().join(","))
}

/// The features that are on.
#[derive(Clone, Copy)]
pub(in crate::workload) struct Features(u32);

impl Features {
    pub fn new(workload: &str, settings: &Settings) -> Result<Features> {
        let list = |setting| {
            settings
                .get::<String>(setting)?
                .map_or(Ok(Vec::new()), |text| parse(&text))
        };
        let (enabled, disabled) = (list(&ENABLE)?, list(&DISABLE)?);
        for feature in enabled.iter().chain(&disabled) {
            ensure!(
                Feature::of(workload).contains(feature),
                "the {workload} workload has no {feature}: use --workload watch"
            );
            ensure!(
                !(enabled.contains(feature) && disabled.contains(feature)),
                "{feature} is both enabled and disabled"
            );
        }
        let is_on = |feature: &Feature| {
            enabled.contains(feature)
                || !(disabled.contains(feature) || feature.known_harm().is_some())
        };
        Ok(Features(
            Feature::of(workload)
                .filter(is_on)
                .map(|feature| 1 << feature as u32)
                .sum(),
        ))
    }

    pub fn has(self, feature: Feature) -> bool {
        self.0 >> feature as u32 & 1 == 1
    }

    /// Says which requests are left out because they are known to break etcd.
    pub fn omissions(self) -> Option<String> {
        let off = Feature::VARIANTS
            .iter()
            .filter(|&&feature| !self.has(feature));
        let off = off
            .filter_map(|feature| Some(format!("{feature} ({})", feature.known_harm()?)))
            .join(", ");
        (!off.is_empty()).then(|| {
            format!("Left out, as they break even the latest etcd 3.5: {off}. --enable draws them.")
        })
    }
}
