//! What can be wrong with a link.

use std::time::Duration;

use anyhow::{Result, ensure};

pub const MAX_DELAY: Duration = Duration::from_hours(1);

/// netem keeps jitter in 31 bits of nanoseconds.
pub const MAX_JITTER: Duration = Duration::from_secs(2);

/// The delay of a link that reorders and was given none: without one, nothing can be overtaken.
pub const REORDER_DELAY: Duration = Duration::from_millis(10);

/// Loss in bursts: the Gilbert-Elliott model, as in netem's `loss gemodel`.
///
/// A link is in a burst or between bursts, and starts between them. That state decides each
/// packet's chance of being lost, and after each packet the state may change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BurstLoss {
    /// The chance, for each packet between bursts, that a burst begins.
    pub begin: f64,
    /// The chance, for each packet in a burst, that the burst ends.
    pub end: f64,
    /// The share of packets that vanish during a burst.
    pub loss: f64,
}

impl BurstLoss {
    /// Loses `share` of all packets, in runs of `length` packets on average.
    pub fn with_mean_length(share: f64, length: f64) -> Result<BurstLoss> {
        ensure!(
            length.is_finite() && length >= 1.0,
            "a burst is at least 1 packet long"
        );
        // At least one packet passes between two bursts.
        let most = length / (length + 1.0);
        ensure!(
            (0.0..=most).contains(&share),
            "in bursts of {length} packets, loss must be from 0% to {}%",
            (most * 1000.0).floor() / 10.0
        );
        Ok(BurstLoss {
            begin: (share / (1.0 - share) / length).min(1.0),
            end: 1.0 / length,
            loss: 1.0,
        })
    }
}

/// The faults of one directed link. The default is a healthy link.
///
/// A packet meets them in the order `cut`, `hold`, then the rest, under the state of that moment.
/// Once past `hold` it is on its way: later changes neither stop it nor hurry it, and only a
/// reordered packet overtakes it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LinkState {
    /// New packets vanish. Held ones are kept, and are delivered on release even while cut.
    pub cut: bool,
    /// New packets are kept until this is false again, and then go on in order.
    pub hold: bool,
    pub delay: Duration,
    /// Each packet's delay is drawn evenly from `delay ± jitter`, and is at least zero. Order is
    /// kept, so a packet also waits for the one before it.
    pub jitter: Duration,
    /// The share of packets that vanish.
    pub loss: f64,
    /// More loss, on top of `loss`, that comes in bursts.
    pub burst_loss: Option<BurstLoss>,
    /// The share of packets that arrive twice.
    pub duplicate: f64,
    /// The share of packets that skip delay and rate limit, and so overtake those on their way.
    /// If `delay` is zero, the others take [`REORDER_DELAY`].
    pub reorder: f64,
    /// The share of packets in which one bit is flipped, which the receiver's checksums reject.
    pub corrupt: f64,
    /// Bits a second, counting whole Ethernet frames. Packets beyond it queue.
    pub rate: Option<u64>,
}

impl LinkState {
    /// Refuses values that no shaper can carry out.
    pub fn validate(&self) -> Result<()> {
        let bursts = self.burst_loss.iter().flat_map(|burst| {
            [
                ("the chance that a burst begins", burst.begin),
                ("the chance that a burst ends", burst.end),
                ("loss in a burst", burst.loss),
            ]
        });
        for (name, share) in bursts.chain([
            ("loss", self.loss),
            ("duplication", self.duplicate),
            ("reordering", self.reorder),
            ("corruption", self.corrupt),
        ]) {
            ensure!(
                (0.0..=1.0).contains(&share),
                "{name} must be from 0% to 100%"
            );
        }
        ensure!(
            self.delay <= MAX_DELAY,
            "a delay can be at most {MAX_DELAY:?}"
        );
        ensure!(
            self.jitter <= MAX_JITTER,
            "jitter can be at most {MAX_JITTER:?}"
        );
        ensure!(
            self.rate.is_none_or(|rate| rate >= 8),
            "a rate must be at least 8 bits a second"
        );
        Ok(())
    }

    /// The chance that a packet vanishes, during a burst or between bursts.
    pub(super) fn chance_of_loss(&self, in_burst: bool) -> f64 {
        match self.burst_loss {
            Some(burst) if in_burst => 1.0 - (1.0 - self.loss) * (1.0 - burst.loss),
            _ => self.loss,
        }
    }

    /// The part that is a shaper's work.
    pub(super) fn shaping(&self) -> LinkState {
        LinkState {
            cut: false,
            hold: false,
            ..*self
        }
    }

    pub(super) fn is_shaped(&self) -> bool {
        self.shaping() != LinkState::default()
    }

    pub(super) fn mean_delay(&self) -> Duration {
        if self.reorder > 0.0 && self.delay.is_zero() {
            REORDER_DELAY
        } else {
            self.delay
        }
    }
}
