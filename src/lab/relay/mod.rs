//! A thread that takes packets off faulty links and sends them on when they are due.

mod report;
mod schedule;

use std::collections::{BTreeSet, HashMap};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::prctl;

pub use report::RelayReport;
use schedule::{Packet, Ports, Schedule};

use super::frame::{self, Ipv4};
use super::host::{Host, Link, Traffic};
use super::netlink::Netlink;
use super::network;
use super::probe::Probe;
use super::state::LinkState;
use super::tap::{PacketSocket, Ring};

const BATCH: usize = 64;

/// When there is work more often than this, the relay sleeps this long and then takes it together.
/// Waking for each packet would cost more than relaying it.
const BATCH_WAIT: Duration = Duration::from_micros(40);

/// How often, a millisecond apart, a packet is offered to a kernel that has no room for it.
const SEND_ATTEMPTS: u32 = 100;

pub(super) struct Relay {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

struct Shared {
    core: Mutex<Core>,
    wake: EventFd,
}

struct Core {
    ring: Ring,
    /// When reading last began: nothing still in the ring is older.
    last_read: Instant,
    schedule: Schedule,
    nodes: usize,
    /// The ports of each datagram whose later fragments are still to come, by sender and id.
    fragmented: HashMap<(Host, u16), [u16; 2]>,
    probes: Vec<Probe>,
    stopped: bool,
}

impl Relay {
    pub fn start(hub: &mut Netlink, nodes: usize, seed: u64) -> Result<Relay> {
        network::add_dead_end(hub, "relay", network::RELAY)?;
        // The receiver trusts an offloaded batch unchecked, so a flipped bit would pass TCP, and
        // one loss would be that of dozens of packets.
        network::disable_offload("relay")?;
        let ring = Ring::tap(network::RELAY)?;
        let socket = ring.socket()?;
        let mut schedule = Schedule::new(seed);
        for link in Link::all(nodes) {
            schedule.set(
                link.into(),
                LinkState::default(),
                network::port(link.to),
                Instant::now(),
            );
        }
        let shared = Arc::new(Shared {
            core: Mutex::new(Core {
                ring,
                last_read: Instant::now(),
                schedule,
                nodes,
                fragmented: HashMap::new(),
                probes: Vec::new(),
                stopped: false,
            }),
            wake: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        });
        let thread = thread::Builder::new().name("relay".into()).spawn({
            let shared = Arc::clone(&shared);
            move || shared.run(&socket)
        })?;
        Ok(Relay { shared, thread })
    }

    /// Applies `state` to packets from now on, and sends them out of the device `exit`.
    pub fn set(&self, traffic: Traffic, state: LinkState, exit: u32) {
        self.caught_up(|core| core.schedule.set(traffic, state, exit, Instant::now()));
    }

    pub fn flush(&self) {
        self.caught_up(|core| core.schedule.flush(Instant::now()));
    }

    pub fn is_busy(&self, link: Link) -> bool {
        self.caught_up(|core| core.schedule.is_busy(link, Instant::now()))
    }

    pub fn take_probes(&self) -> Result<Vec<Probe>> {
        ensure!(!self.thread.is_finished(), "the relay has stopped");
        Ok(self.caught_up(|core| std::mem::take(&mut core.probes)))
    }

    pub fn take_port_hits(&self) -> BTreeSet<Traffic> {
        self.caught_up(|core| core.schedule.take_port_hits())
    }

    pub fn report(&self) -> RelayReport {
        self.caught_up(|core| {
            core.schedule.count_overflow(core.ring.take_drops());
            core.schedule.report()
        })
    }

    /// Reads the ring first, so that the outcome does not depend on when the thread last ran.
    fn caught_up<T>(&self, work: impl FnOnce(&mut Core) -> T) -> T {
        let mut core = self.shared.lock();
        let due = core.schedule.next_due();
        core.read();
        let result = work(&mut core);
        let wake = core.stopped || core.schedule.next_due() != due;
        drop(core);
        if wake {
            let _ = self.shared.wake.write(1);
        }
        result
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.caught_up(|core| core.stopped = true);
    }
}

impl Core {
    fn read(&mut self) {
        // The kernel stamps packets by the wall clock, which may be set at any moment.
        let (wall, now) = (SystemTime::now(), Instant::now());
        let oldest = now - std::mem::replace(&mut self.last_read, now);
        self.ring.drain(|frame, seen| {
            if let Some(probe) = Probe::in_frame(frame) {
                self.probes.push(probe);
            } else if let Some((from, to)) = frame::hosts(frame) {
                let arrival = match wall.duration_since(seen) {
                    Ok(age) => now - age.min(oldest),
                    Err(_) => Instant::now(),
                };
                let ports = ports_of(frame, from, &mut self.fragmented);
                let mut admit = |to| {
                    self.schedule
                        .admit(Link { from, to }, ports, frame, arrival)
                };
                match to {
                    Some(to) => admit(to),
                    // Each receiver's copy meets the faults of its own link.
                    None => Host::all(self.nodes)
                        .filter(|&to| to != from)
                        .for_each(admit),
                }
            }
        });
    }
}

fn ports_of(frame: &[u8], from: Host, fragmented: &mut HashMap<(Host, u16), [u16; 2]>) -> Ports {
    let ports = Ipv4::in_frame(frame).and_then(|packet| {
        let datagram = (from, packet.id);
        match (packet.is_first_fragment, packet.is_last_fragment) {
            (true, true) => packet.ports(),
            (true, false) => packet.ports().inspect(|&ports| {
                fragmented.insert(datagram, ports);
            }),
            (false, false) => fragmented.get(&datagram).copied(),
            (false, true) => fragmented.remove(&datagram),
        }
    });
    Ports::new(ports)
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Core> {
        self.core
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn run(&self, socket: &PacketSocket) {
        ask_for_prompt_wakeups();
        let mut batch = Vec::with_capacity(BATCH);
        let mut sent = Vec::with_capacity(BATCH);
        let mut busy = false;
        loop {
            let mut core = self.lock();
            if core.stopped {
                return;
            }
            for (packet, time) in batch.drain(..).zip(sent.drain(..)) {
                core.schedule.finish(packet, time);
            }
            core.read();
            let now = Instant::now();
            batch.extend(std::iter::from_fn(|| core.schedule.pop_due(now)).take(BATCH));
            let next = core.schedule.next_due();
            drop(core);
            if !batch.is_empty() {
                send(socket, &batch, &mut sent);
            } else if std::mem::take(&mut busy) {
                thread::sleep(BATCH_WAIT);
            } else {
                self.wait(socket, next);
                busy = now.elapsed() < BATCH_WAIT;
            }
        }
    }

    fn wait(&self, socket: &PacketSocket, until: Option<Instant>) {
        // The kernel lets a poll overrun by a thousandth of its length, so long waits end early.
        let timeout = until.map(|until| until.saturating_duration_since(Instant::now()));
        let timeout = timeout.map(|timeout| (timeout - timeout / 128).into());
        let mut ready =
            [socket.as_fd(), self.wake.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if ppoll(&mut ready, timeout, None).is_ok() && ready[1].any() == Some(true) {
            let _ = self.wake.read();
        }
    }
}

/// Notes in `sent` when each packet went, if it did.
fn send(socket: &PacketSocket, batch: &[Packet], sent: &mut Vec<Option<Instant>>) {
    let mut attempts = 0;
    while sent.len() < batch.len() {
        let rest = batch[sent.len()..].iter();
        match socket.send(rest.map(|packet| (packet.exit, &*packet.frame))) {
            Ok(count) => sent.resize(sent.len() + count, Some(Instant::now())),
            Err(Errno::ENOBUFS | Errno::EINTR) if attempts < SEND_ATTEMPTS => {
                attempts += 1;
                thread::sleep(Duration::from_millis(1));
            }
            Err(_) => sent.push(None),
        }
    }
}

/// Real-time priority where that is allowed; else a short time slice, which Linux 6.12 and later
/// reward with earlier turns. Without either the relay is merely later, and reports it.
pub(super) fn ask_for_prompt_wakeups() {
    let _ = prctl::set_timerslack(1);
    for (policy, priority, slice_ns) in [(libc::SCHED_FIFO, 1, 0), (libc::SCHED_OTHER, 0, 100_000)]
    {
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: policy as u32,
            sched_flags: 0,
            sched_nice: 0,
            sched_priority: priority,
            sched_runtime: slice_ns,
            sched_deadline: 0,
            sched_period: 0,
        };
        // SAFETY: the structure states its own size.
        if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) } == 0 {
            return;
        }
    }
}
