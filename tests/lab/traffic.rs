//! Test packets, sent and received inside the hosts.

use std::collections::BTreeSet;
use std::io::IoSliceMut;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime};

use netsplit::lab::{Host, Lab, Link};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::time::TimeSpec;

use crate::support::{PATIENCE, eventually, ms};

/// So many packets fit a socket's default buffer, also when each comes twice.
const PACKETS_PER_SOCKET: usize = 40;

const PAYLOAD: usize = 458;

/// With Ethernet, IP and UDP headers.
pub const FRAME_BITS: u64 = (PAYLOAD as u64 + 42) * 8;

pub fn udp(lab: &Lab, host: Host) -> UdpSocket {
    let bind = || UdpSocket::bind((host.address(), 0)).unwrap();
    lab.within(host, bind).unwrap()
}

pub fn tcp(lab: &Lab, link: Link) -> (TcpStream, TcpStream) {
    let listen = || TcpListener::bind((link.to.address(), 0)).unwrap();
    let listener = lab.within(link.to, listen).unwrap();
    let connect = || TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let ends = (
        lab.within(link.from, connect).unwrap(),
        listener.accept().unwrap().0,
    );
    for end in [&ends.0, &ends.1] {
        end.set_read_timeout(Some(PATIENCE)).unwrap();
    }
    ends
}

/// Sends a packet over every link, and asserts that those and only those in `open` deliver it.
pub async fn assert_open_links(lab: &Lab, open: &BTreeSet<Link>) {
    let hosts: Vec<_> = Host::all(lab.nodes().count()).collect();
    let sockets: Vec<_> = hosts.iter().map(|&host| udp(lab, host)).collect();
    let mut delivered = BTreeSet::new();
    let mut collect = || {
        for (&to, socket) in hosts.iter().zip(&sockets) {
            socket.set_nonblocking(true).unwrap();
            let mut from = [0];
            while socket.recv(&mut from).is_ok() {
                delivered.insert(Link::new(hosts[usize::from(from[0])], to));
            }
        }
        delivered.clone()
    };
    for (from, sender) in sockets.iter().enumerate() {
        for (_, receiver) in sockets.iter().enumerate().filter(|&(to, _)| to != from) {
            sender
                .send_to(&[from as u8], receiver.local_addr().unwrap())
                .unwrap();
        }
    }
    eventually("open links deliver", || collect().is_superset(open)).await;
    tokio::time::sleep(ms(30)).await;
    assert_eq!(&collect(), open);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    pub at: SystemTime,
    pub number: usize,
    pub latency: Duration,
}

/// Numbered UDP packets over one link.
///
/// They are spread over many sockets and timed by the kernel, so that neither what arrives nor
/// when depends on how promptly the test is scheduled.
pub struct Flow {
    sender: UdpSocket,
    receivers: Vec<(UdpSocket, SocketAddr)>,
    pub sent: Vec<SystemTime>,
    arrivals: Vec<Arrival>,
}

impl Flow {
    pub fn new(lab: &Lab, link: Link, capacity: usize) -> Flow {
        let receiver = |_| {
            let socket = udp(lab, link.to);
            socket.set_nonblocking(true).unwrap();
            setsockopt(&socket, sockopt::ReceiveTimestampns, &true).unwrap();
            let address = socket.local_addr().unwrap();
            (socket, address)
        };
        let receivers: Vec<_> = (0..=capacity / PACKETS_PER_SOCKET).map(receiver).collect();
        await_timestamps(&receivers[0].0);
        Flow {
            sender: udp(lab, link.from),
            receivers,
            sent: Vec::new(),
            arrivals: Vec::new(),
        }
    }

    pub fn send(&mut self, count: usize) {
        for _ in 0..count {
            let number = self.sent.len();
            let (packet, (_, address)) = (
                payload(number),
                &self.receivers[number / PACKETS_PER_SOCKET],
            );
            self.sent.push(SystemTime::now());
            self.sender.send_to(&packet, address).unwrap();
        }
    }

    /// What has come so far, in the order of arrival. Asserts that it is undamaged.
    pub fn arrivals(&mut self) -> &[Arrival] {
        for (socket, _) in &self.receivers {
            while let Some((packet, at)) = receive(socket) {
                let number = usize::from_ne_bytes(*packet.first_chunk().unwrap());
                assert_eq!(packet, payload(number), "a damaged packet was delivered");
                let latency = at.duration_since(self.sent[number]).unwrap();
                self.arrivals.push(Arrival {
                    at,
                    number,
                    latency,
                });
            }
        }
        self.arrivals.sort();
        &self.arrivals
    }

    pub fn numbers(&mut self) -> Vec<usize> {
        self.arrivals()
            .iter()
            .map(|arrival| arrival.number)
            .collect()
    }

    pub async fn wait_for(&mut self, count: usize) -> Vec<Arrival> {
        eventually("all packets arrive", || self.arrivals().len() >= count).await;
        self.arrivals.clone()
    }
}

fn payload(number: usize) -> Vec<u8> {
    let mut payload = vec![number as u8; PAYLOAD];
    payload[..size_of::<usize>()].copy_from_slice(&number.to_ne_bytes());
    payload
}

fn receive(socket: &UdpSocket) -> Option<(Vec<u8>, SystemTime)> {
    let (mut packet, mut control) = (vec![0; 2 * PAYLOAD], nix::cmsg_space!(TimeSpec));
    let mut parts = [IoSliceMut::new(&mut packet)];
    let flags = MsgFlags::empty();
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags).ok()?;
    let Some(ControlMessageOwned::ScmTimestampns(time)) = message.cmsgs().unwrap().next() else {
        panic!("a packet has no timestamp");
    };
    let length = message.bytes;
    packet.truncate(length);
    Some((packet, SystemTime::UNIX_EPOCH + Duration::from(time)))
}

/// The kernel starts stamping arrivals a moment after it is asked to; until then it stamps reads.
fn await_timestamps(socket: &UdpSocket) {
    loop {
        socket.send_to(&[0], socket.local_addr().unwrap()).unwrap();
        let (at, read) = loop {
            std::thread::sleep(ms(1));
            let read = SystemTime::now();
            if let Some((_, at)) = receive(socket) {
                break (at, read);
            }
        };
        if at < read {
            return;
        }
    }
}
