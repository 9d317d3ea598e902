//! What a process's TCP connections have sent, and through which interface, from the kernel's netlink.
//!
//! An interface's own counters would also hold other programs' traffic, and the job's control messages.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_BYTES: usize = 16;
const ERROR: u16 = 2;
const DONE: u16 = 3;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_INFO: u16 = 2;
/// The sizes of `inet_diag_msg` and `rtmsg`, and the place of `tcpi_bytes_acked` in `tcp_info`.
const DIAG_BYTES: usize = 72;
const ROUTE_BYTES: usize = 12;
const BYTES_ACKED: usize = 120;

/// What decides a connection's route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ends {
    from: IpAddr,
    to: IpAddr,
    /// The index of the interface that the socket is bound to, or 0.
    bound: u32,
}

/// The inodes of a process's sockets.
pub fn inodes(pid: u32) -> HashSet<u64> {
    let files = procfs::process::Process::new(pid as i32).and_then(|process| process.fd());
    let inode = |file: procfs::process::FDInfo| match file.target {
        procfs::process::FDTarget::Socket(inode) => Some(inode),
        _ => None,
    };
    files.into_iter().flatten().flatten().filter_map(inode).collect()
}

/// The bytes that have been delivered from each of these sockets that is a TCP connection.
pub fn sent(inodes: &HashSet<u64>) -> HashMap<u64, (Ends, u64)> {
    let of_family = |family: i32| {
        let mut request = vec![family as u8, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0];
        // The states, of which 1 is "established", and an empty filter.
        request.extend(2_u32.to_ne_bytes().into_iter().chain([0; 48]));
        ask(Some(net::netlink::SOCK_DIAG), SOCK_DIAG_BY_FAMILY, true, &request).unwrap_or_default()
    };
    let connection = |message: Vec<u8>| {
        let inode = u64::from(u32::from_ne_bytes(field(&message, 68)?));
        let address = |at| match i32::from(message[0]) {
            libc::AF_INET => field::<4>(&message, at).map(IpAddr::from),
            _ => field::<16>(&message, at).map(|octets| IpAddr::from(octets).to_canonical()),
        };
        let ends =
            Ends { from: address(8)?, to: address(24)?, bound: u32::from_ne_bytes(field(&message, 40)?) };
        let info = attribute(message.get(DIAG_BYTES..)?, INET_DIAG_INFO)?;
        inodes.contains(&inode).then_some((inode, (ends, u64::from_ne_bytes(field(info, BYTES_ACKED)?))))
    };
    [libc::AF_INET, libc::AF_INET6].into_iter().flat_map(of_family).filter_map(connection).collect()
}

impl Ends {
    /// The interface that the routing table sends it through, which need not be the one with its address.
    pub fn interface(self) -> Option<String> {
        let octets = |address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        let (family, bits) = if self.to.is_ipv4() { (libc::AF_INET, 32) } else { (libc::AF_INET6, 128) };
        let mut request = vec![family as u8, bits, bits];
        request.resize(ROUTE_BYTES, 0);
        for (kind, value) in [
            (libc::RTA_DST, octets(self.to)),
            (libc::RTA_SRC, octets(self.from)),
            (libc::RTA_OIF, self.bound.to_ne_bytes().to_vec()),
        ] {
            request
                .extend([4 + value.len() as u16, kind].into_iter().flat_map(u16::to_ne_bytes).chain(value));
        }
        let route = ask(None, libc::RTM_GETROUTE, false, &request)?.pop()?;
        let index = u32::from_ne_bytes(field(attribute(route.get(ROUTE_BYTES..)?, libc::RTA_OIF)?, 0)?);
        net::netdevice::index_to_name(open(None)?, index).ok()
    }
}

fn open(protocol: Option<Protocol>) -> Option<OwnedFd> {
    // The kernel has its answer ready when a call returns, so there is never a reason to wait.
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol).ok()
}

/// The bodies of the kernel's answers. No protocol stands for that of routes.
fn ask(protocol: Option<Protocol>, kind: u16, is_dump: bool, body: &[u8]) -> Option<Vec<Vec<u8>>> {
    let socket = open(protocol)?;
    let flags = (libc::NLM_F_REQUEST | if is_dump { libc::NLM_F_DUMP } else { 0 }) as u16;
    let length = (HEADER_BYTES + body.len()) as u32;
    let request = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body];
    net::send(&socket, &request.concat(), SendFlags::empty()).ok()?;
    let (mut answers, mut buffer) = (Vec::new(), vec![0; 1 << 15]);
    loop {
        let (count, _) = net::recv(&socket, &mut buffer[..], RecvFlags::empty()).ok()?;
        let mut rest = &buffer[..count];
        while let Some(length) = field(rest, 0).map(|length| u32::from_ne_bytes(length) as usize) {
            match u16::from_ne_bytes(field(rest, 4)?) {
                ERROR => return None,
                DONE => return Some(answers),
                _ => answers.push(rest.get(HEADER_BYTES..length)?.to_vec()),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
        if !is_dump {
            return Some(answers);
        }
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn attribute(mut bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16::from_ne_bytes(field(bytes, 0)?));
        let value = bytes.get(4..length)?;
        if u16::from_ne_bytes(field(bytes, 2)?) == wanted {
            return Some(value);
        }
        bytes = bytes.get(length.next_multiple_of(4)..)?;
    }
}
