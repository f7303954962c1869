//! Whose process is at the other end of a loopback connection. See sock_diag(7).

use std::net::{Ipv4Addr, TcpStream};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_LENGTH: u32 = 72;
/// Where the fields are in the kernel's answer.
const KIND_AT: usize = 4;
const USER_AT: usize = 80;
const INODE_AT: usize = 84;

/// `None` if that end has been closed already. `/proc/net/tcp` tells the same, but takes longer to
/// read than a small test takes to run.
pub fn owner_of_peer(socket: &TcpStream) -> Option<u32> {
    let (theirs, ours) = (socket.peer_addr().ok()?.port(), socket.local_addr().ok()?.port());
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
    // A socket that has been closed has no inode, and is shown as root's.
    number(USER_AT).filter(|_| is_found && number(INODE_AT) != Some(0))
}
