//! Makes a cell's `bind`, `listen` and `connect` calls for it, so that it reaches only its own servers and the proxy.
//!
//! Such a call is never left to go on, since another thread could change its address after the host has looked.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::call::{Answer, Call, errno};
use super::ports::Server;
use crate::process::system;
use crate::sandbox::network::{Purpose, Route};
use crate::sandbox::policy::Policy;

const DNS_PORT: u16 = 53;
const MAX_ADDRESS_BYTES: usize = 128;
const MAX_DIVERTED: usize = 4096;
/// How many blocking calls may be waiting for a server that takes no more connections, in all sandboxes.
const MAX_WAITING: usize = 256;
const SIGNAL_PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

static WAITING: AtomicUsize = AtomicUsize::new(0);

pub(super) fn perform(call: &Call, policy: &Policy) -> Result<Answer, Errno> {
    if !policy.system.can_borrow {
        return perform_on_new_socket(call, policy);
    }
    let socket = call.borrow(call.int(0))?;
    call.check()?;
    let family = sockopt::socket_domain(&socket)?;
    match (call.number(), family) {
        (libc::SYS_listen, AddressFamily::UNIX) => net::listen(&socket, call.int(1)).map(|()| Answer::Done),
        // Landlock judges these. It also denies all TCP, should the descriptor have come to mean such a socket.
        (_, AddressFamily::UNIX) if policy.system.has_unix_sockets() => Ok(Answer::Proceed),
        // The C library does this to list the machine's addresses.
        (libc::SYS_bind, AddressFamily::NETLINK) => {
            net::bind(&socket, &SocketAddrNetlink::new(0, 0)).map(|()| Answer::Done)
        }
        (libc::SYS_bind, AddressFamily::INET | AddressFamily::INET6) => bind(&socket, address(call)?),
        (libc::SYS_listen, AddressFamily::INET | AddressFamily::INET6) => listen(&socket, call.int(1), policy),
        (libc::SYS_connect, AddressFamily::INET | AddressFamily::INET6) => {
            let begun = connect(&socket, address(call)?, policy);
            finish(call, socket, begun)
        }
        _ => Err(Errno::PERM),
    }
}

/// For a container that does not let the host borrow a socket. A new one takes its place, with none of its options.
fn perform_on_new_socket(call: &Call, policy: &Policy) -> Result<Answer, Errno> {
    let descriptor = call.int(0);
    let old = rustix::fs::stat(call.entry(format_args!("fd/{descriptor}"))).map_err(|_| Errno::BADF)?;
    if call.number() == libc::SYS_listen {
        return if policy.ports.has(old.st_ino) { Ok(Answer::Done) } else { Err(Errno::ACCESS) };
    }
    let address = address(call)?;
    let about =
        std::fs::read_to_string(call.entry(format_args!("fdinfo/{descriptor}"))).map_err(|cause| errno(&cause))?;
    let flags = about.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    let flags = OFlags::from_bits_retain(flags.ok_or(Errno::BADF)?);
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    fcntl_setfl(&socket, flags & OFlags::NONBLOCK)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    if call.number() == libc::SYS_bind {
        // The host won't have it at the `listen`.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        bind(&socket, address)?;
        listen(&socket, libc::SOMAXCONN, policy)?;
        return call.replace(descriptor, &socket, flags.contains(OFlags::CLOEXEC)).map(|()| Answer::Done);
    }
    let begun = connect(&socket, address, policy);
    if matches!(begun, Ok(()) | Err(Errno::INPROGRESS)) {
        call.replace(descriptor, &socket, flags.contains(OFlags::CLOEXEC))?;
    }
    finish(call, socket, begun)
}

/// The internet address among a call's arguments.
fn address(call: &Call) -> Result<SocketAddr, Errno> {
    let length = usize::try_from(call.int(2)).ok().filter(|&length| length <= MAX_ADDRESS_BYTES);
    let bytes = call.bytes(call.pointer(1), length.ok_or(Errno::INVAL)?)?;
    call.check()?;
    let (&[family_0, family_1, port_0, port_1], rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
    let ip = match AddressFamily::from_raw(u16::from_ne_bytes([family_0, family_1])) {
        AddressFamily::INET => rest.first_chunk::<4>().map(|&octets| IpAddr::from(octets)),
        // A flow label comes first.
        AddressFamily::INET6 => rest.get(4..).and_then(<[u8]>::first_chunk::<16>).map(|&octets| IpAddr::from(octets)),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    Ok(SocketAddr::new(ip.ok_or(Errno::INVAL)?, u16::from_be_bytes([port_0, port_1])))
}

fn own_address(socket: &OwnedFd) -> Result<SocketAddr, Errno> {
    net::getsockname(socket)?.try_into()
}

/// `127.0.0.1`, as a socket of the same family as `like` writes it.
fn loopback(like: SocketAddr, port: u16) -> SocketAddr {
    let ip = if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { IpAddr::V6(Ipv4Addr::LOCALHOST.to_ipv6_mapped()) };
    SocketAddr::new(ip, port)
}

/// A server that asks for every address gets loopback. Most clients try that of IPv4, so it has that one if it can.
fn bind(socket: &OwnedFd, mut address: SocketAddr) -> Result<Answer, Errno> {
    if address.is_ipv6() && address.ip().is_unspecified() && sockopt::ipv6_v6only(socket)? {
        address.set_ip(Ipv6Addr::LOCALHOST.into());
    } else if address.ip().to_canonical().is_unspecified() {
        address = loopback(address, address.port());
    } else if !address.ip().to_canonical().is_loopback() {
        return Err(Errno::ACCESS);
    }
    net::bind(socket, &address).map(|()| Answer::Done)
}

fn listen(socket: &OwnedFd, backlog: i32, policy: &Policy) -> Result<Answer, Errno> {
    // Linux would bind it to every address.
    if let unbound = own_address(socket)?
        && unbound.ip().is_unspecified()
    {
        bind(socket, SocketAddr::new(unbound.ip(), 0))?;
    }
    let start = || Ok(net::listen(socket, backlog)?);
    policy
        .ports
        .claim(rustix::fs::fstat(socket)?.st_ino, own_address(socket)?, start)
        .map_err(|cause| errno(&cause))?;
    // The address that a connection gave it is lost again if that has failed in the meantime.
    if !own_address(socket)?.ip().to_canonical().is_loopback() {
        net::shutdown(socket, net::Shutdown::Both)?;
        return Err(Errno::ACCESS);
    }
    Ok(Answer::Done)
}

/// It never waits, whatever the socket's mode.
fn connect(socket: &OwnedFd, mut address: SocketAddr, policy: &Policy) -> Result<(), Errno> {
    if address.ip().to_canonical().is_unspecified() {
        address = loopback(address, address.port());
    }
    let (router, proxy) = (&policy.network.router, policy.network.address);
    let is_local = address.ip().to_canonical().is_loopback();
    let server = match address {
        _ if !is_local => Server::Other,
        _ if SocketAddr::new(address.ip().to_canonical(), address.port()) == proxy => Server::Own,
        _ => policy.ports.server_at(address).map_err(|cause| errno(&cause))?,
    };
    if server == Server::Own {
        return begin(socket, address);
    }
    let target = router.target_at(address);
    let purpose = match router.route(&target) {
        Route::Tunnel if is_local => return begin(socket, address),
        Route::Tunnel | Route::Index => Purpose::Reach(target),
        Route::Refused if address.port() == DNS_PORT => Purpose::Lookup,
        // A script that waits for its server to start must see what it would see outside.
        Route::Refused if server == Server::Nobody => return Err(Errno::CONNREFUSED),
        Route::Refused => {
            router.refuse(&target);
            return Err(Errno::ACCESS);
        }
    };
    // The proxy takes this lock before it serves the connection.
    let mut diverted = router.diverted.lock();
    let begun = begin(socket, loopback(address, proxy.port()));
    if diverted.len() >= MAX_DIVERTED {
        diverted.clear();
    }
    if matches!(begun, Ok(()) | Err(Errno::INPROGRESS)) {
        let from = own_address(socket)?;
        diverted.entry(SocketAddr::new(from.ip().to_canonical(), from.port())).insert_entry(purpose);
    }
    begun
}

fn begin(socket: &OwnedFd, address: SocketAddr) -> Result<(), Errno> {
    let flags = fcntl_getfl(socket)?;
    fcntl_setfl(socket, flags | OFlags::NONBLOCK)?;
    let begun = net::connect(socket, &address);
    fcntl_setfl(socket, flags)?;
    begun
}

/// A blocking call waits for its connection. On loopback that is made at once, unless the server's queue is full.
fn finish(call: &Call, socket: OwnedFd, begun: Result<(), Errno>) -> Result<Answer, Errno> {
    if begun != Err(Errno::INPROGRESS) || fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK) {
        return begun.map(|()| Answer::Done);
    }
    if let Some(result) = result_within(&socket, &Timespec::default()) {
        return result;
    }
    let call = call.clone();
    let wait = move || {
        let is_interrupted = || call.check().and_then(|()| call.thread()).map_or(true, system::has_pending_signal);
        let step = || result_within(&socket, &SIGNAL_PERIOD).or_else(|| is_interrupted().then_some(Err(Errno::INTR)));
        call.answer(std::iter::repeat_with(step).flatten().next().unwrap_or(Err(Errno::INTR)));
        WAITING.fetch_sub(1, Relaxed);
    };
    let thread = std::thread::Builder::new().name("evalcell-connect".into()).stack_size(256 << 10);
    if WAITING.fetch_add(1, Relaxed) >= MAX_WAITING || thread.spawn(wait).is_err() {
        WAITING.fetch_sub(1, Relaxed);
        return Err(Errno::TIMEDOUT);
    }
    Ok(Answer::Later)
}

fn result_within(socket: &OwnedFd, time: &Timespec) -> Option<Result<Answer, Errno>> {
    let is_ready = poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(time)).is_ok_and(|count| count > 0);
    is_ready.then(|| sockopt::socket_error(socket).flatten().map(|()| Answer::Done))
}
