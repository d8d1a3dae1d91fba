//! Shaping in the kernel: a veth pair for each shaped link, with netem on the way in.
//!
//! One classful qdisc for each port would need fewer devices, but recent kernels refuse a netem
//! that duplicates beside any other netem of the same tree.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use rtnetlink::packet_core::{DefaultNla, Emitable, NLA_F_NESTED};

use super::host::{Host, Link};
use super::netlink::{self, Filter, Netlink};
use super::network::{netem_device, port};
use super::state::LinkState;

/// In packets. A gigabit for a second fits; netem's default of 1,000 would drop a delayed burst.
const QUEUE_LIMIT: u32 = 100_000;

/// In bytes a second. Only with a rate does netem keep order, so there always is one.
const UNLIMITED: u64 = 1 << 50;

#[derive(Debug, thiserror::Error)]
#[error(
    "this kernel has no sch_netem: load it with `sudo modprobe sch_netem`, \
     or leave out `--shaper netem`"
)]
pub struct NetemMissing;

/// Tries a netem in a namespace that is thrown away.
pub(super) fn require() -> Result<()> {
    let attempt = || {
        unshare(CloneFlags::CLONE_NEWNET)?;
        let request = netlink::set_netem(netlink::LOOPBACK, options(&LinkState::default(), 0));
        match Netlink::open()?.execute(request) {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Err(NetemMissing.into()),
            other => other.context("cannot use sch_netem"),
        }
    };
    super::namespace::on_spare_thread(attempt)
}

/// A link keeps its netem once it has one, so that no packet overtakes those queued there.
pub(super) struct Netem {
    seed: u64,
    links: BTreeMap<Link, Drops>,
    overflowed: u64,
}

/// netem counts loss and overflow together, so only drops on a link without loss are overflow.
#[derive(Default)]
struct Drops {
    seen: u32,
    on_purpose: bool,
}

impl Netem {
    pub fn new(seed: u64) -> Netem {
        Netem {
            seed,
            links: BTreeMap::new(),
            overflowed: 0,
        }
    }

    pub fn has(&self, link: Link) -> bool {
        self.links.contains_key(&link)
    }

    pub fn set(&mut self, hub: &mut Netlink, link: Link, state: &LinkState) -> Result<()> {
        if !self.has(link) {
            if !state.is_shaped() {
                return Ok(());
            }
            add_device(hub, link)?;
        }
        // Each change restarts netem's generator, which must not repeat itself.
        self.seed = self.seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        hub.execute(netlink::set_netem(
            netem_device(link),
            options(state, self.seed),
        ))?;
        let drops = self.links.entry(link).or_default();
        let loses = state.chance_of_loss(true) > 0.0;
        drops.on_purpose |= loses;
        self.overflowed += drops.take_overflow(hub, link)?;
        drops.on_purpose = loses;
        Ok(())
    }

    /// Drops the packets that wait on a link, since nothing makes netem send them early.
    pub fn empty(&mut self, hub: &mut Netlink, link: Link, state: &LinkState) -> Result<()> {
        let Some(drops) = self.links.get_mut(&link) else {
            return Ok(());
        };
        if hub.qdisc_stats(netem_device(link))?.qlen == 0 {
            return Ok(());
        }
        self.overflowed += drops.take_overflow(hub, link)?;
        drops.seen = 0;
        hub.execute(netlink::delete_root_qdisc(netem_device(link)))?;
        self.set(hub, link, state)
    }

    pub fn overflowed(&mut self, hub: &mut Netlink) -> u64 {
        for (&link, drops) in &mut self.links {
            self.overflowed += drops.take_overflow(hub, link).unwrap_or(0);
        }
        let devices = std::fs::read_to_string("/proc/thread-self/net/dev").unwrap_or_default();
        self.overflowed + backlog_drops(&devices)
    }
}

/// Packets that a netem's device or a host's port sent into a full `netdev_max_backlog`.
fn backlog_drops(devices: &str) -> u64 {
    const TRANSMIT_DROPS: usize = 11;
    let drops = |line: &str| {
        let (name, counters) = line.trim().split_once(':')?;
        let carries_traffic = name.split('-').all(|part| part.parse::<Host>().is_ok());
        let count = counters.split_whitespace().nth(TRANSMIT_DROPS)?;
        count.parse::<u64>().ok().filter(|_| carries_traffic)
    };
    devices.lines().filter_map(drops).sum()
}

impl Drops {
    fn take_overflow(&mut self, hub: &mut Netlink, link: Link) -> Result<u64> {
        let total = hub.qdisc_stats(netem_device(link))?.drops;
        let new = total.wrapping_sub(std::mem::replace(&mut self.seen, total));
        Ok(if self.on_purpose { 0 } else { new.into() })
    }
}

/// Changes whenever a packet enters the link's netem, whatever becomes of it.
pub(super) fn entered(hub: &mut Netlink, link: Link) -> Result<u32> {
    let stats = hub.qdisc_stats(netem_device(link))?;
    Ok(stats
        .packets
        .wrapping_add(stats.drops)
        .wrapping_add(stats.qlen))
}

fn add_device(hub: &mut Netlink, link: Link) -> Result<()> {
    let (name, device) = (format!("{}-{}", link.from, link.to), netem_device(link));
    let peer = device + 1;
    let onward = Filter {
        device: peer,
        slot: 1,
        pattern: Vec::new(),
    };
    for request in [
        netlink::add_veth(
            netlink::device(&format!("{name}-to"), peer),
            netlink::device(&name, device),
        ),
        netlink::set_netem(device, options(&LinkState::default(), 0)),
        netlink::add_clsact(peer),
        onward.set(Some(port(link.to))),
        netlink::set_up(device),
    ] {
        hub.execute(request)?;
    }
    Ok(())
}

/// `struct tc_netem_qopt` and the attributes after it, as in linux/pkt_sched.h.
///
/// Every attribute is always sent, since netem keeps the old value of one that is left out. The
/// loss model is the exception: without it netem goes back to plain loss, and with it ignores that.
fn options(state: &LinkState, seed: u64) -> Vec<u8> {
    const REORDER: u16 = 3;
    const CORRUPT: u16 = 4;
    const LOSS: u16 = 5;
    const LOSS_GILBERT_ELLIOTT: u16 = 2;
    const RATE: u16 = 6;
    const RATE64: u16 = 8;
    const LATENCY64: u16 = 10;
    const JITTER64: u16 = 11;
    // Ignored before Linux 6.6.
    const PRNG_SEED: u16 = 14;

    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let long = |value: u64| value.to_ne_bytes().to_vec();
    let share = |share: f64| (share * f64::from(u32::MAX)) as u32;
    let gap = u32::from(state.reorder > 0.0);
    // netem lets a duplication cancel a loss, even a total one.
    let duplicate = if state.loss < 1.0 {
        state.duplicate
    } else {
        0.0
    };
    let mut options: Vec<u8> =
        words(&[0, QUEUE_LIMIT, share(state.loss), gap, share(duplicate), 0]);
    let attributes = [
        (REORDER, words(&[share(state.reorder), 0])),
        (CORRUPT, words(&[share(state.corrupt), 0])),
        (RATE, words(&[0; 4])),
        (RATE64, long(state.rate.map_or(UNLIMITED, |bits| bits / 8))),
        (LATENCY64, long(state.mean_delay().as_nanos() as u64)),
        (JITTER64, long(state.jitter.as_nanos() as u64)),
        (PRNG_SEED, long(seed)),
    ];
    let model = state.burst_loss.map(|burst| {
        // `struct tc_netem_gemodel`, whose third word is the share that a burst lets through.
        let [between, during] = [false, true].map(|in_burst| state.chance_of_loss(in_burst));
        let chances = [burst.begin, burst.end, 1.0 - during, between].map(share);
        (
            LOSS | NLA_F_NESTED,
            encode([(LOSS_GILBERT_ELLIOTT, words(&chances))]),
        )
    });
    options.extend(encode(attributes.into_iter().chain(model)));
    options
}

fn encode(attributes: impl IntoIterator<Item = (u16, Vec<u8>)>) -> Vec<u8> {
    let attributes: Vec<_> = attributes
        .into_iter()
        .map(|(kind, value)| DefaultNla::new(kind, value))
        .collect();
    let mut bytes = Vec::new();
    attributes
        .emit(&mut bytes)
        .expect("each is a few words long");
    bytes
}

#[cfg(test)]
mod tests {
    use super::{LinkState, options};
    use crate::lab::state::BurstLoss;

    #[test]
    fn burst_loss_is_encoded_as_netems_gemodel() {
        let burst = BurstLoss {
            begin: 0.25,
            end: 0.5,
            loss: 0.75,
        };
        let state = LinkState {
            loss: 0.5,
            burst_loss: Some(burst),
            ..LinkState::default()
        };
        let plain = options(
            &LinkState {
                burst_loss: None,
                ..state
            },
            1,
        );
        let headers = [24u16, 0x8005, 20, 2].map(u16::to_ne_bytes).concat();
        // As `tc` sends `loss gemodel 25% 50% 87.5% 50%`, but for rounding.
        let chances = [0x3fff_ffffu32, 0x7fff_ffff, 0x1fff_ffff, 0x7fff_ffff];
        let chances = chances.map(u32::to_ne_bytes).concat();
        assert_eq!(options(&state, 1), [plain, headers, chances].concat());
    }

    #[test]
    fn only_drops_on_the_way_to_a_host_are_overflow() {
        let drops = |name| super::backlog_drops(&format!(" {name}: 1 1 1 1 1 1 1 1 1 1 1 7 1 1"));
        assert_eq!(["n1", "clients-n2"].map(drops), [7, 7]);
        assert_eq!(["sink", "relay", "n1-n2-to"].map(drops), [0, 0, 0]);
    }
}
