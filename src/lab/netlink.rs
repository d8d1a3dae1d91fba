//! Requests to the kernel's routing and traffic control, and the socket that carries them.
//!
//! The kernel does the work inside `send`, so an asynchronous socket would gain nothing.

use std::io;
use std::net::Ipv4Addr;

use rtnetlink::packet_core::{
    DefaultNla, Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_ECHO, NLM_F_EXCL, NLM_F_REPLACE,
    NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::link::{InfoData, InfoKind, InfoVeth, LinkAttribute};
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use rtnetlink::packet_route::tc::{
    TcAction, TcActionAttribute, TcActionGeneric, TcActionMirror, TcActionMirrorOption,
    TcActionOption, TcActionType, TcAttribute, TcFilterU32, TcFilterU32Option, TcHandle, TcMessage,
    TcMirror, TcMirrorActionType, TcOption, TcStats, TcU32Key, TcU32Selector, TcU32SelectorFlags,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use rtnetlink::sys::Socket;
use rtnetlink::{AddressMessageBuilder, LinkBridge, LinkMessageBuilder, LinkUnspec};

use super::frame::ETHERNET_HEADER;

pub(super) struct Request(Message, u16);

pub(super) const LOOPBACK: u32 = 1;

const LONGEST_REPLY: usize = 8192;
const CREATE: u16 = NLM_F_CREATE | NLM_F_EXCL;
const CREATE_OR_CHANGE: u16 = NLM_F_CREATE | NLM_F_REPLACE;

/// Speaks for the network namespace in which it was opened.
pub(super) struct Netlink {
    socket: Socket,
    buffer: Vec<u8>,
}

impl Netlink {
    pub fn open() -> io::Result<Netlink> {
        Ok(Netlink {
            socket: Socket::new(libc::NETLINK_ROUTE)?,
            buffer: Vec::new(),
        })
    }

    pub fn execute(&mut self, request: Request) -> io::Result<()> {
        self.exchange(request).map(drop)
    }

    /// The counters of a device's root qdisc.
    pub fn qdisc_stats(&mut self, device: u32) -> io::Result<TcStats> {
        let request = Message::GetQdisc(tc_message(device, TcHandle::ROOT));
        let attributes = match self.exchange(Request(request, NLM_F_ECHO))? {
            Some(Message::NewQdisc(qdisc)) => qdisc.attributes,
            _ => Vec::new(),
        };
        let stats = attributes
            .into_iter()
            .find_map(|attribute| match attribute {
                TcAttribute::Stats(stats) => Some(stats),
                _ => None,
            });
        stats.ok_or_else(|| io::Error::other("the kernel gave no counters for a qdisc"))
    }

    fn exchange(&mut self, Request(message, flags): Request) -> io::Result<Option<Message>> {
        let mut request = NetlinkMessage::from(message);
        request.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
        self.buffer.clear();
        request.emit(&mut self.buffer).map_err(io::Error::other)?;
        self.socket.send(&self.buffer, 0)?;
        self.buffer.resize(LONGEST_REPLY, 0);
        let mut answer = None;
        loop {
            let length = self.socket.recv(&mut self.buffer, 0)?;
            let reply =
                NetlinkMessage::deserialize(&self.buffer[..length]).map_err(io::Error::other)?;
            match reply.payload {
                NetlinkPayload::Error(ack) if ack.is_ack() => return Ok(answer),
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                NetlinkPayload::InnerMessage(message) => answer = Some(message),
                _ => {}
            }
        }
    }
}

pub(super) type Device = LinkMessageBuilder<LinkUnspec>;

/// One end of a veth pair. Choosing its index saves asking for it.
pub(super) fn device(name: &str, index: u32) -> Device {
    Device::new_with_info_kind(InfoKind::Veth)
        .name(name)
        .ifindex(index)
        .append_attribute(LinkAttribute::NumTxQueues(1))
        .append_attribute(LinkAttribute::NumRxQueues(1))
}

/// Leaves `first` up and `second` down. Once [`set_up`] returns, `second` can send; `first` drops
/// what it is given until the kernel notices its carrier, a moment later.
pub(super) fn add_veth(first: Device, second: Device) -> Request {
    let pair = first.set_info_data(InfoData::Veth(vec![InfoVeth::Peer(second.build())]));
    Request(Message::NewLink(pair.up().build()), CREATE)
}

pub(super) fn add_bridge(name: &str, index: u32) -> Request {
    let bridge = LinkBridge::new(name).ifindex(index).mcast_snooping(false);
    Request(Message::NewLink(bridge.up().build()), CREATE)
}

pub(super) fn set_up(device: u32) -> Request {
    Request(
        Message::SetLink(Device::new().ifindex(device).up().build()),
        0,
    )
}

pub(super) fn add_address(device: u32, address: Ipv4Addr) -> Request {
    let builder = AddressMessageBuilder::<Ipv4Addr>::new().ifindex(device);
    Request(
        Message::NewAddress(builder.address(address, 24).build()),
        CREATE,
    )
}

pub(super) fn add_neighbour(device: u32, address: Ipv4Addr, mac: Vec<u8>) -> Request {
    let mut neighbour = NeighbourMessage::default();
    neighbour.header.family = AddressFamily::Inet;
    neighbour.header.ifindex = device;
    neighbour.header.state = NeighbourState::Permanent;
    neighbour.attributes = vec![
        NeighbourAttribute::Destination(NeighbourAddress::Inet(address)),
        NeighbourAttribute::LinkLayerAddress(mac),
    ];
    Request(Message::NewNeighbour(neighbour), CREATE_OR_CHANGE)
}

fn tc_message(device: u32, parent: TcHandle) -> TcMessage {
    let mut message = TcMessage::with_index(device as i32);
    message.header.parent = parent;
    message
}

pub(super) fn add_clsact(device: u32) -> Request {
    let mut qdisc = tc_message(device, TcHandle::CLSACT);
    qdisc.header.handle = 0xffff_0000.into();
    qdisc.attributes = vec![TcAttribute::Kind("clsact".into())];
    Request(Message::NewQdisc(qdisc), CREATE)
}

/// Changes a netem in place, which keeps its queue.
pub(super) fn set_netem(device: u32, options: Vec<u8>) -> Request {
    const TCA_OPTIONS: u16 = 2;
    let mut qdisc = tc_message(device, TcHandle::ROOT);
    qdisc.header.handle = 0x0001_0000.into();
    qdisc.attributes = vec![
        TcAttribute::Kind("netem".into()),
        TcAttribute::Other(DefaultNla::new(TCA_OPTIONS, options)),
    ];
    Request(Message::NewQdisc(qdisc), CREATE_OR_CHANGE)
}

/// Drops whatever the qdisc holds.
pub(super) fn delete_root_qdisc(device: u32) -> Request {
    let qdisc = tc_message(device, TcHandle::ROOT);
    Request(Message::DelQdisc(qdisc), 0)
}

/// A numbered u32 filter on the frames that a device receives. The lowest number that matches wins.
pub(super) struct Filter {
    pub device: u32,
    /// From 1 to 4095.
    pub slot: u16,
    /// What a frame must match. Every frame matches an empty pattern.
    pub pattern: Vec<TcU32Key>,
}

impl Filter {
    /// Sends matching packets out through `target`, atomically replacing an earlier target.
    /// Without a target they go on as usual, past any later filter.
    pub fn set(&self, target: Option<u32>) -> Request {
        let mut selector = TcU32Selector::default();
        selector.flags = TcU32SelectorFlags::Terminal;
        selector.keys = self.pattern.clone();
        if selector.keys.is_empty() {
            selector.keys.push(TcU32Key::default());
        }
        let mut options = vec![TcOption::U32(TcFilterU32Option::Selector(selector))];
        options.extend(target.map(redirect));
        let mut filter = self.message();
        filter.attributes.push(TcAttribute::Options(options));
        Request(Message::NewFilter(filter), CREATE_OR_CHANGE)
    }

    pub fn delete(&self) -> Request {
        Request(Message::DelFilter(self.message()), 0)
    }

    fn message(&self) -> TcMessage {
        const FIRST_TABLE: u32 = 0x800 << 20;
        const PRIORITY: u32 = 1 << 16;
        let ingress = TcHandle::new(0xffff, TcHandle::MIN_INGRESS);
        let mut filter = tc_message(self.device, ingress);
        filter.header.handle = (FIRST_TABLE | u32::from(self.slot)).into();
        filter.header.info = PRIORITY | u32::from((libc::ETH_P_ALL as u16).to_be());
        filter.attributes = vec![TcAttribute::Kind(TcFilterU32::KIND.into())];
        filter
    }
}

/// Matches the bits in `mask` of the four bytes at `offset` in a frame.
pub(super) fn key(offset: usize, mask: [u8; 4], value: [u8; 4]) -> TcU32Key {
    let mut key = TcU32Key::default();
    // The kernel counts from the end of the Ethernet header.
    key.off = offset as i32 - ETHERNET_HEADER as i32;
    key.mask = u32::from_be_bytes(mask);
    key.val = u32::from_be_bytes(value) & key.mask;
    key
}

fn redirect(target: u32) -> TcOption {
    let mut generic = TcActionGeneric::default();
    generic.action = TcActionType::Stolen;
    let mirror = TcMirror::new(generic, TcMirrorActionType::EgressRedir, target);
    let mut action = TcAction::default();
    action.attributes = vec![
        TcActionAttribute::Kind(TcActionMirror::KIND.into()),
        TcActionAttribute::Options(vec![TcActionOption::Mirror(TcActionMirrorOption::Params(
            mirror,
        ))]),
    ];
    TcOption::U32(TcFilterU32Option::Action(vec![action]))
}
