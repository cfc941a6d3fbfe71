//! The two ends of a conversation, as descriptors that never block.
//!
//! A thread for each would cost two wake-ups a request, which is more than a small cell takes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;

use rustix::fs::{Mode, OFlags};
use rustix::net::{RecvFlags, SendFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Port {
    pub descriptor: AsyncFd<OwnedFd>,
    is_socket: bool,
}

impl Port {
    #[allow(unsafe_code)]
    fn new(descriptor: OwnedFd, is_socket: bool, interest: Interest) -> io::Result<Self> {
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as its owner lives.
        Ok(Self { descriptor: unsafe { AsyncFd::register_with_interest(descriptor, interest) }?, is_socket })
    }

    /// The reading and the writing end of a socket.
    pub fn both(socket: OwnedFd) -> io::Result<(Self, Self)> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok((Self::new(socket.try_clone()?, true, Interest::READABLE)?, Self::new(socket, true, Interest::WRITABLE)?))
    }

    pub fn stdin() -> io::Result<Self> {
        Ok(Self::standard(io::stdin(), Interest::READABLE)?.0)
    }

    /// With a thread, if there is one, that ends when the end has been dropped and all is written.
    pub fn stdout() -> io::Result<(Self, Option<JoinHandle<()>>)> {
        Self::standard(io::stdout(), Interest::WRITABLE)
    }

    /// Other programs share a standard stream's flags, so it can't simply be made non-blocking.
    fn standard(stream: impl AsFd, interest: Interest) -> io::Result<(Self, Option<JoinHandle<()>>)> {
        let file = File::from(stream.as_fd().try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        // macOS blocks on a full socket in spite of `MSG_DONTWAIT`.
        if kind.is_socket() && cfg!(target_os = "linux") {
            return Ok((Self::new(file.into(), true, interest)?, None));
        }
        let access = if interest.is_readable() { OFlags::RDONLY } else { OFlags::WRONLY };
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let flags = access | OFlags::NONBLOCK | OFlags::CLOEXEC;
        if let Some(Ok(own)) = kind.is_fifo().then(|| rustix::fs::open(path, flags, Mode::empty())) {
            // A large message then holds up those behind it for less long.
            #[cfg(target_os = "linux")]
            let _ = rustix::pipe::fcntl_setpipe_size(&own, 1 << 20);
            return Ok((Self::new(own, false, interest)?, None));
        }
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let thread =
            std::thread::spawn(move || if interest.is_readable() { pump(file, theirs) } else { pump(theirs, file) });
        Ok((Self::new(ours.into(), true, interest)?, Some(thread)))
    }

    /// Appends to the spare room of `buffer`.
    pub fn read(&self, buffer: &mut Vec<u8>) -> rustix::io::Result<usize> {
        let room = rustix::buffer::spare_capacity(buffer);
        if self.is_socket {
            Ok(rustix::net::recv(&self.descriptor, room, RecvFlags::DONTWAIT)?.0)
        } else {
            rustix::io::read(&self.descriptor, room)
        }
    }

    pub fn write(&self, bytes: &[u8]) -> rustix::io::Result<usize> {
        if self.is_socket {
            rustix::net::send(&self.descriptor, bytes, SendFlags::DONTWAIT)
        } else {
            rustix::io::write(&self.descriptor, bytes)
        }
    }
}

/// `io::copy` would splice, which keeps the pipe locked while it waits, so that the client can't use its end.
fn pump(mut from: impl Read, mut to: impl Write) {
    let mut buffer = vec![0; 64 << 10];
    // A failure closes the socket, which is how the other side hears of it.
    loop {
        match from.read(&mut buffer) {
            Ok(length @ 1..) if to.write_all(&buffer[..length]).is_ok() => {}
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}
