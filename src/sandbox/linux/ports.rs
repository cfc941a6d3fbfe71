//! Tells a sandbox's own servers from the machine's others.
//!
//! Linux is asked at each connection, so a port is the sandbox's only while its socket listens.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use parking_lot::Mutex;

const LISTENING: &str = "0A";

/// The inodes of the sockets that a sandbox's processes have listened on.
#[derive(Debug, Default)]
pub(in crate::sandbox) struct Ports(Mutex<HashSet<u64>>);

#[derive(PartialEq, Eq)]
pub(super) enum Server {
    Nobody,
    Own,
    Other,
}

impl Ports {
    /// Who could get a connection to this address.
    pub(super) fn server_at(&self, address: SocketAddr) -> io::Result<Server> {
        let own = self.0.lock();
        Ok(server_among(&listeners()?, &own, address))
    }

    /// Runs `listen`, unless the socket would share its port with a server outside, and so take its clients.
    pub(super) fn claim(
        &self,
        inode: u64,
        address: SocketAddr,
        listen: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let mut own = self.0.lock();
        let all = listeners()?;
        if server_among(&all, &own, address) == Server::Other {
            return Err(rustix::io::Errno::ADDRINUSE.into());
        }
        own.retain(|old| all.iter().any(|(_, inode)| inode == old));
        listen()?;
        own.insert(inode);
        Ok(())
    }

    pub(super) fn has(&self, inode: u64) -> bool {
        self.0.lock().contains(&inode)
    }
}

fn server_among(all: &[(SocketAddr, u64)], own: &HashSet<u64>, address: SocketAddr) -> Server {
    let ip = address.ip().to_canonical();
    // The wildcard of IPv6 takes IPv4 too.
    let takes = |bound: IpAddr| bound == ip || (bound.is_unspecified() && (bound.is_ipv6() || ip.is_ipv4()));
    let mut found = all.iter().filter(|(bound, _)| bound.port() == address.port() && takes(bound.ip())).peekable();
    if found.peek().is_none() {
        return Server::Nobody;
    }
    if found.all(|(_, inode)| own.contains(inode)) { Server::Own } else { Server::Other }
}

/// The address and inode of each listening socket on the machine.
fn listeners() -> io::Result<Vec<(SocketAddr, u64)>> {
    let mut found = Vec::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let file = match File::open(table) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && table.ends_with('6') => continue,
            file => file?,
        };
        // They come first, and the connections after them can be many.
        for line in BufReader::with_capacity(1024, file).lines().skip(1) {
            let line = line?;
            let fields: Vec<_> = line.split_whitespace().collect();
            if fields.get(3) != Some(&LISTENING) {
                break;
            }
            found.push(parse(&fields).ok_or(io::ErrorKind::InvalidData)?);
        }
    }
    Ok(found)
}

/// An address is written as 32-bit numbers in the processor's order.
fn parse(fields: &[&str]) -> Option<(SocketAddr, u64)> {
    let (digits, port) = fields.get(1)?.split_once(':')?;
    let word = |at: usize| u32::from_str_radix(digits.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..digits.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip =
        <[u8; 4]>::try_from(&*bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
    let address = SocketAddr::new(ip.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?);
    Some((address, fields.get(9)?.parse().ok()?))
}
