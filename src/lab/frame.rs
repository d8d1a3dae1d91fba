//! Reading and writing the headers of Ethernet frames.

use std::net::Ipv4Addr;

use super::host::Host;

// Offsets in a frame.
pub(super) const DESTINATION_MAC: usize = 0;
pub(super) const SOURCE_MAC: usize = 6;
pub(super) const ETHERTYPE: usize = 12;
pub(super) const ETHERNET_HEADER: usize = 14;
pub(super) const SOURCE_ADDRESS: usize = 26;
pub(super) const DESTINATION_ADDRESS: usize = 30;

pub(super) const IPV4: [u8; 2] = (libc::ETH_P_IP as u16).to_be_bytes();
pub(super) const TCP: u8 = libc::IPPROTO_TCP as u8;
pub(super) const UDP: u8 = libc::IPPROTO_UDP as u8;

/// Set in the first byte of a broadcast or multicast address.
pub(super) const GROUP_BIT: u8 = 1;

pub(super) fn mac(host: Host) -> [u8; 6] {
    let [a, b, c, d] = host.address().octets();
    [0x02, 0, a, b, c, d]
}

pub(super) fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// Who sent a frame and to whom. Broadcast and multicast have no one receiver.
pub(super) fn hosts(frame: &[u8]) -> Option<(Host, Option<Host>)> {
    let host = |offset| Host::at(Ipv4Addr::from(field::<4>(frame, offset + 2)?));
    let to = match frame.first()? & GROUP_BIT {
        0 => Some(host(DESTINATION_MAC)?),
        _ => None,
    };
    Some((host(SOURCE_MAC)?, to))
}

/// An IPv4 packet that carries TCP or UDP.
pub(super) struct Ipv4<'a> {
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
    pub protocol: u8,
    /// The same in all fragments of one datagram.
    pub id: u16,
    pub is_first_fragment: bool,
    pub is_last_fragment: bool,
    pub payload: &'a [u8],
}

impl Ipv4<'_> {
    pub fn in_frame(frame: &[u8]) -> Option<Ipv4<'_>> {
        const MORE_FRAGMENTS: u16 = 0x2000;
        let packet = frame.get(ETHERNET_HEADER..)?;
        let (protocol, fragment) = (*packet.get(9)?, u16::from_be_bytes(field(packet, 6)?));
        if field(frame, ETHERTYPE) != Some(IPV4) || ![TCP, UDP].contains(&protocol) {
            return None;
        }
        Some(Ipv4 {
            source: field::<4>(frame, SOURCE_ADDRESS)?.into(),
            destination: field::<4>(frame, DESTINATION_ADDRESS)?.into(),
            protocol,
            id: u16::from_be_bytes(field(packet, 4)?),
            is_first_fragment: fragment % MORE_FRAGMENTS == 0,
            is_last_fragment: fragment & MORE_FRAGMENTS == 0,
            payload: packet.get(usize::from(packet[0] & 0xf) * 4..)?,
        })
    }

    /// The source and destination ports, which only a first fragment has.
    pub fn ports(&self) -> Option<[u16; 2]> {
        let port = |offset| field(self.payload, offset).map(u16::from_be_bytes);
        self.is_first_fragment.then_some([port(0)?, port(2)?])
    }
}

/// A frame with a TCP segment that has no options, no data and an acknowledgement number of zero.
pub(super) fn tcp_segment(from: (Host, u16), to: (Host, u16), sequence: u32, flags: u8) -> Vec<u8> {
    const HEADER: u8 = 20;
    let addresses = [from.0, to.0].map(|host| host.address().octets()).concat();
    let mut ip = [
        &[0x45, 0, 0, 2 * HEADER, 0, 0, 0, 0, 64, TCP, 0, 0],
        &*addresses,
    ]
    .concat();
    let sum = checksum(&ip);
    ip[10..12].copy_from_slice(&sum);
    let mut tcp = [from.1.to_be_bytes(), to.1.to_be_bytes()].concat();
    tcp.extend(sequence.to_be_bytes());
    tcp.extend([0, 0, 0, 0, (HEADER / 4) << 4, flags, 0, 0, 0, 0, 0, 0]);
    let sum = checksum(&[&*addresses, &[0, TCP, 0, HEADER], &tcp].concat());
    tcp[16..18].copy_from_slice(&sum);
    [&mac(to.0)[..], &mac(from.0), &IPV4, &ip, &tcp].concat()
}

/// The Internet checksum of an even number of bytes.
fn checksum(bytes: &[u8]) -> [u8; 2] {
    let words = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u16::from_be_bytes(word));
    let sum = words.fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    });
    (!sum).to_be_bytes()
}
