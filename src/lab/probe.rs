//! Small UDP packets that show where a link really leads.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, UdpSocket};

use anyhow::{Context, Result};

use super::network::{Network, SINK};
use super::tap::PacketSocket;
use super::{Host, Link};

/// Reserved by IANA and privileged, so no program on a node has it.
const PORT: u16 = 1023;

// Offsets in an Ethernet frame that holds IPv4 without options.
const FRAGMENT: usize = 20;
const PROTOCOL: usize = 23;
const SOURCE: usize = 26;
const DESTINATION: usize = 30;
const UDP_SOURCE: usize = 34;
const UDP_PAYLOAD: usize = 42;

/// Both ports of a probe.
const PORTS: u32 = (PORT as u32) << 16 | PORT as u32;

/// `round` tells it from earlier probes, which a slow link may deliver at any time.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub link: Link,
    pub round: u64,
}

fn field<const N: usize>(frame: &[u8], offset: usize) -> Option<[u8; N]> {
    frame.get(offset..)?.first_chunk().copied()
}

/// The link that an Ethernet frame travels on.
pub(super) fn link_of(frame: &[u8]) -> Option<Link> {
    let host = |offset| Host::at(Ipv4Addr::from(field::<4>(frame, offset)?));
    Some(Link::new(host(SOURCE)?, host(DESTINATION)?))
}

impl Probe {
    pub fn in_frame(frame: &[u8]) -> Option<Probe> {
        let is_probe = field(frame, PROTOCOL) == Some([libc::IPPROTO_UDP as u8])
            && u16::from_be_bytes(field(frame, FRAGMENT)?) & 0x3fff == 0
            && field(frame, UDP_SOURCE) == Some(PORTS.to_be_bytes());
        if !is_probe {
            return None;
        }
        Some(Probe {
            link: link_of(frame)?,
            round: u64::from_be_bytes(field(frame, UDP_PAYLOAD)?),
        })
    }
}

/// A socket on each host, and a tap on the sink that sees only probes.
pub(super) struct Prober {
    sockets: BTreeMap<Host, UdpSocket>,
    sink: PacketSocket,
}

impl Prober {
    pub fn new(network: &Network) -> Result<Prober> {
        let mut sockets = BTreeMap::new();
        for host in Host::all(network.nodes()) {
            let bind = || UdpSocket::bind((host.address(), PORT));
            let socket = network.namespace(host)?.within(bind)??;
            socket.set_nonblocking(true)?;
            sockets.insert(host, socket);
        }
        let step = |code: u32, k, jf| libc::sock_filter {
            code: code as u16,
            jt: 0,
            jf,
            k,
        };
        let mut only_probes = [
            step(
                libc::BPF_LD | libc::BPF_W | libc::BPF_ABS,
                UDP_SOURCE as u32,
                0,
            ),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, PORTS, 1),
            step(libc::BPF_RET | libc::BPF_K, u32::MAX, 0),
            step(libc::BPF_RET | libc::BPF_K, 0, 0),
        ];
        let sink = PacketSocket::tap_matching(SINK, &mut only_probes)
            .context("cannot open an AF_PACKET socket (module af_packet)")?;
        Ok(Prober { sockets, sink })
    }

    /// A probe that cannot be sent is like one that is lost: it is missed, and sent again.
    pub fn send(&self, Probe { link, round }: Probe) {
        let _ = self.sockets[&link.from].send_to(&round.to_be_bytes(), (link.to.address(), PORT));
    }

    /// The probes that have reached a host since the last call.
    pub fn arrived(&self, to: Host) -> Vec<Probe> {
        let mut probes = Vec::new();
        let mut round = [0; 8];
        while let Ok((_, sender)) = self.sockets[&to].recv_from(&mut round) {
            if let std::net::IpAddr::V4(address) = sender.ip() {
                probes.extend(Host::at(address).map(|from| Probe {
                    link: Link { from, to },
                    round: u64::from_be_bytes(round),
                }));
            }
        }
        probes
    }

    /// The probes that have reached the sink since the last call.
    pub fn sunk(&self) -> Vec<Probe> {
        let mut probes = Vec::new();
        while let Some(frame) = self.sink.try_receive(&mut [0; 64]) {
            probes.extend(Probe::in_frame(frame));
        }
        probes
    }
}
