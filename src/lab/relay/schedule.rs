//! What becomes of each packet, and when. No I/O and no clock.
//!
//! A link has a queue, and so has each of its ports that has had a fault. A packet passes the
//! queues of its two ports, where there are any, and then that of its link.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::report::RelayReport;
use crate::lab::frame::ETHERNET_HEADER;
use crate::lab::host::{Link, Traffic};
use crate::lab::state::LinkState;

/// The most memory that waiting packets may take: a gigabit a second for a second.
const MAX_BYTES: usize = 128 << 20;

/// What a packet costs beyond its bytes: its place in a queue, and the allocator's share.
const PACKET_OVERHEAD: usize = 96;

/// A pause this long in a link's traffic is a safe moment to give it back to the kernel.
const QUIET: Duration = Duration::from_millis(2);

/// How long a link that never pauses stays in the relay after its faults have ended.
const LINGER: Duration = Duration::from_secs(1);

/// The ports whose queues a packet has yet to pass, the lower one first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ports([Option<u16>; 2]);

impl Ports {
    pub fn new(ports: Option<[u16; 2]>) -> Ports {
        ports.map_or_else(Ports::default, |[a, b]| {
            Ports([Some(a.min(b)), (a != b).then_some(a.max(b))])
        })
    }
}

impl Iterator for Ports {
    type Item = u16;

    fn next(&mut self) -> Option<u16> {
        self.0.iter_mut().find_map(Option::take)
    }
}

/// Ordered by when it is due, then by when it came.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Packet {
    due: Instant,
    serial: u64,
    /// The queue that it is in.
    traffic: Traffic,
    ports: Ports,
    /// The device to send it out of.
    pub exit: u32,
    pub frame: Box<[u8]>,
}

struct Queue {
    state: LinkState,
    exit: u32,
    /// Each link has its own, so that traffic on others does not change its fate.
    random: ChaCha8Rng,
    in_burst: bool,
    held: Vec<(Ports, Box<[u8]>)>,
    /// Packets that are scheduled or being sent.
    on_the_way: usize,
    /// When the last packet in line is due.
    last_due: Option<Instant>,
    /// When the last packet that met a fault is due.
    last_fault: Option<Instant>,
}

pub(super) struct Schedule {
    seed: u64,
    queues: BTreeMap<Traffic, Queue>,
    by_due: BinaryHeap<Reverse<Packet>>,
    serial: u64,
    bytes: usize,
    counts: RelayReport,
    port_hits: BTreeSet<Traffic>,
    lateness_us: Histogram<u64>,
}

impl Schedule {
    pub fn new(seed: u64) -> Schedule {
        Schedule {
            seed,
            queues: BTreeMap::new(),
            by_due: BinaryHeap::new(),
            serial: 0,
            bytes: 0,
            counts: RelayReport::default(),
            port_hits: BTreeSet::new(),
            lateness_us: Histogram::new_with_max(3_600_000_000, 2).expect("the bounds are valid"),
        }
    }

    pub fn set(&mut self, traffic: Traffic, state: LinkState, exit: u32, now: Instant) {
        let queue = self.queues.entry(traffic).or_insert_with(|| {
            let mut random = ChaCha8Rng::seed_from_u64(self.seed);
            let port = u64::from(traffic.port.unwrap_or(0));
            random.set_stream(port << 16 | u64::from(traffic.link.number()));
            Queue {
                state,
                exit,
                random,
                in_burst: false,
                held: Vec::new(),
                on_the_way: 0,
                last_due: None,
                last_fault: None,
            }
        });
        (queue.state, queue.exit, queue.in_burst) = (state, exit, false);
        queue.last_fault = queue.last_due.max(Some(now));
        if !state.hold {
            for (ports, frame) in std::mem::take(&mut queue.held) {
                self.bytes -= cost(&frame);
                self.enqueue(traffic, ports, &frame, now);
            }
        }
    }

    /// Makes every packet that is on its way due at `now`, in the order that they had.
    pub fn flush(&mut self, now: Instant) {
        let waiting = std::mem::take(&mut self.by_due).into_sorted_vec();
        for Reverse(packet) in waiting.into_iter().rev() {
            self.serial += 1;
            self.by_due.push(Reverse(Packet {
                due: packet.due.min(now),
                serial: self.serial,
                ..packet
            }));
        }
        for queue in self.queues.values_mut() {
            queue.last_due = queue.last_due.min(Some(now));
            queue.last_fault = Some(now);
        }
    }

    /// Takes a packet that entered the link at `arrival`.
    pub fn admit(&mut self, link: Link, ports: Ports, frame: &[u8], arrival: Instant) {
        let mut is_cut = false;
        for port in ports.map(Some).chain([None]) {
            let queue = self.queues.get(&Traffic { link, port });
            if let Some(queue) = queue.filter(|queue| queue.state != LinkState::default()) {
                self.port_hits
                    .extend(port.map(|port| Traffic::on_port(link, port)));
                is_cut |= queue.state.cut;
            }
        }
        if !is_cut {
            self.advance(link, ports, frame, arrival);
        }
    }

    /// Puts a packet in the next queue on its way.
    fn advance(&mut self, link: Link, mut ports: Ports, frame: &[u8], arrival: Instant) {
        let port = ports.find(|&port| self.queues.contains_key(&Traffic::on_port(link, port)));
        self.enqueue(Traffic { link, port }, ports, frame, arrival);
    }

    fn enqueue(&mut self, traffic: Traffic, ports: Ports, frame: &[u8], arrival: Instant) {
        let Some(queue) = self.queues.get_mut(&traffic) else {
            return;
        };
        let counts = &mut self.counts;
        let duplicated = !queue.state.hold && queue.happens(queue.state.duplicate);
        counts.duplicated += u64::from(duplicated);
        for _ in 0..=u8::from(duplicated) {
            if !queue.state.hold && queue.loses() {
                counts.lost += 1;
                continue;
            }
            if self.bytes + cost(frame) > MAX_BYTES {
                counts.overflowed += 1;
                continue;
            }
            self.bytes += cost(frame);
            let mut frame = Box::<[u8]>::from(frame);
            if queue.state.hold {
                counts.held += 1;
                queue.held.push((ports, frame));
                continue;
            }
            if frame.len() > ETHERNET_HEADER && queue.happens(queue.state.corrupt) {
                // One bit and no more: two flips can cancel in the Internet checksum.
                let bit = queue
                    .random
                    .random_range(ETHERNET_HEADER * 8..frame.len() * 8);
                frame[bit / 8] ^= 1 << (bit % 8);
                counts.corrupted += 1;
            }
            let due = if queue.happens(queue.state.reorder) {
                counts.reordered += u64::from(queue.last_due > Some(arrival));
                arrival
            } else {
                queue.due_in_order(frame.len(), arrival)
            };
            counts.delayed += u64::from(due > arrival);
            queue.on_the_way += 1;
            self.serial += 1;
            self.by_due.push(Reverse(Packet {
                due,
                serial: self.serial,
                traffic,
                ports,
                exit: queue.exit,
                frame,
            }));
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.by_due.peek().map(|Reverse(packet)| packet.due)
    }

    /// The next packet to send. Hand it to [`Schedule::finish`] afterwards.
    pub fn pop_due(&mut self, now: Instant) -> Option<Packet> {
        loop {
            self.next_due().filter(|&due| due <= now)?;
            let Reverse(packet) = self.by_due.pop()?;
            if packet.traffic.port.is_none() {
                return Some(packet);
            }
            self.forget(&packet);
            self.advance(packet.traffic.link, packet.ports, &packet.frame, packet.due);
        }
    }

    fn forget(&mut self, packet: &Packet) {
        self.bytes -= cost(&packet.frame);
        if let Some(queue) = self.queues.get_mut(&packet.traffic) {
            queue.on_the_way -= 1;
        }
    }

    /// Accounts for a packet that was sent at `sent`, or for which the kernel had no room.
    pub fn finish(&mut self, packet: Packet, sent: Option<Instant>) {
        self.forget(&packet);
        match sent {
            Some(sent) => {
                self.counts.relayed += 1;
                let lateness = sent.saturating_duration_since(packet.due);
                self.lateness_us
                    .saturating_record(lateness.as_micros() as u64);
            }
            None => self.counts.overflowed += 1,
        }
    }

    pub fn count_overflow(&mut self, packets: u64) {
        self.counts.overflowed += packets;
    }

    /// Whether a packet that bypassed the relay now could overtake one inside it.
    pub fn is_busy(&self, link: Link, now: Instant) -> bool {
        let mut queues = self
            .queues
            .range(Traffic::from(link)..=*Traffic::each_port(link).end());
        queues.any(|(_, queue)| {
            let within = |time: Option<Instant>, span| time.is_some_and(|time| now < time + span);
            queue.on_the_way > 0
                || (within(queue.last_due, QUIET) && within(queue.last_fault, LINGER))
        })
    }

    pub fn take_port_hits(&mut self) -> BTreeSet<Traffic> {
        std::mem::take(&mut self.port_hits)
    }

    pub fn report(&self) -> RelayReport {
        RelayReport {
            lateness_p50_us: self.lateness_us.value_at_quantile(0.5),
            lateness_p99_us: self.lateness_us.value_at_quantile(0.99),
            lateness_max_us: self.lateness_us.max(),
            ..self.counts.clone()
        }
    }
}

fn cost(frame: &[u8]) -> usize {
    frame.len() + PACKET_OVERHEAD
}

impl Queue {
    fn happens(&mut self, share: f64) -> bool {
        share > 0.0 && self.random.random_bool(share)
    }

    /// As in netem, the state before the step decides about this packet.
    fn loses(&mut self) -> bool {
        let chance = self.state.chance_of_loss(self.in_burst);
        if let Some(burst) = self.state.burst_loss {
            self.in_burst ^= self.happens(if self.in_burst {
                burst.end
            } else {
                burst.begin
            });
        }
        self.happens(chance)
    }

    /// When a packet is due that keeps its place in line. netem uses the same formula.
    fn due_in_order(&mut self, length: usize, arrival: Instant) -> Instant {
        let (mut delay, jitter) = (self.state.mean_delay(), self.state.jitter);
        if !jitter.is_zero() {
            delay =
                (delay + jitter.mul_f64(2.0 * self.random.random::<f64>())).saturating_sub(jitter);
        }
        let on_the_wire = self
            .state
            .rate
            .map_or(0, |rate| length as u64 * 8_000_000_000 / rate);
        let ready = (arrival + delay).max(self.last_due.unwrap_or(arrival));
        *self
            .last_due
            .insert(ready + Duration::from_nanos(on_the_wire))
    }
}
