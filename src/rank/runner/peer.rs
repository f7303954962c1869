//! Whose process is at the other end of a loopback connection. See sock_diag(7).

use std::fs;
use std::net::{Ipv4Addr, TcpStream};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::process::geteuid;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_LENGTH: u32 = 72;
/// Where the fields are in the kernel's answer.
const KIND_AT: usize = 4;
const USER_AT: usize = 80;
const INODE_AT: usize = 84;

/// What the kernel has on a socket. One that has been closed has no inode, and is shown as root's.
struct Owner {
    user: u32,
    inode: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    ThisUser,
    Stranger,
    /// It has closed its end, and the kernel no longer knows whose that was.
    Gone,
}

impl Peer {
    pub fn of(socket: &TcpStream) -> Self {
        let ports = match (socket.peer_addr(), socket.local_addr()) {
            (Ok(theirs), Ok(ours)) if theirs.ip() == ours.ip() => (theirs.port(), ours.port()),
            _ => return Self::Stranger,
        };
        match ask_kernel(ports).or_else(|| find_in_table(ports)) {
            None | Some(Owner { inode: 0, .. }) => Self::Gone,
            Some(Owner { user, .. }) if user == geteuid().as_raw() => Self::ThisUser,
            Some(_) => Self::Stranger,
        }
    }
}

fn ask_kernel((theirs, ours): (u16, u16)) -> Option<Owner> {
    let host = [&Ipv4Addr::LOCALHOST.octets()[..], &[0; 12]].concat();
    let (any, none) = (u32::MAX.to_ne_bytes(), [0; 4]);
    let request = [
        // nlmsghdr: length, type, flags, sequence and port
        &REQUEST_LENGTH.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &none,
        &none,
        // inet_diag_req_v2: family, protocol, extensions, padding and states
        &[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any,
        // inet_diag_sockid: ports, hosts, interface and cookie
        &theirs.to_be_bytes(),
        &ours.to_be_bytes(),
        &host,
        &host,
        &none,
        &any,
        &any,
    ];
    let (kind, protocol) = (SocketType::DGRAM, Some(netlink::SOCK_DIAG));
    let kernel =
        net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol).ok()?;
    net::send(&kernel, &request.concat(), SendFlags::empty()).ok()?;
    let mut answer = [0; 256];
    net::recv(&kernel, &mut answer, RecvFlags::DONTWAIT).ok()?;

    let number = |at: usize| Some(u32::from_ne_bytes(*answer[at..].first_chunk()?));
    let is_found = answer[KIND_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    is_found.then_some(Owner { user: number(USER_AT)?, inode: number(INODE_AT)? })
}

/// For sandboxes that forbid netlink. The table takes longer to read than a small test takes to run.
fn find_in_table((theirs, ours): (u16, u16)) -> Option<Owner> {
    let host = u32::from_ne_bytes(Ipv4Addr::LOCALHOST.octets());
    let ends = format!(": {host:08X}:{theirs:04X} {host:08X}:{ours:04X} ");
    let table = fs::read_to_string("/proc/net/tcp").ok()?;
    // State, queues, timer and retransmissions come first, and a count of probes between the two.
    let mut fields = table.split_once(&ends)?.1.split_whitespace();
    Some(Owner { user: fields.nth(4)?.parse().ok()?, inode: fields.nth(1)?.parse().ok()? })
}
