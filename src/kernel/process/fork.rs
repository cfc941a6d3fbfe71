//! Forks a live Python kernel into one with its own pipes, marker and Unix session.

use std::io;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use tokio::net::unix::pipe::OpenOptions;

use super::channel::{Channel, Event};
use super::child::{Child, Pipes};
use super::instance::Process;
use super::wire::{Message, Op};
use super::{frame, max_message};
use crate::kernel::{Instance, Launch};

/// Named pipes reach the fork without any way to pass a descriptor.
fn named_pipes(folder: &Path) -> io::Result<Pipes> {
    let [stdin, stdout, stderr] = ["stdin", "stdout", "stderr"].map(|name| folder.join(name));
    for path in [&stdin, &stdout, &stderr] {
        mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    }
    let open = OpenOptions::new();
    // Opening for writing alone would fail, with no reader yet.
    Ok(Pipes {
        stdin: open.clone().read_write(true).open_sender(stdin)?,
        stdout: open.open_receiver(stdout)?,
        stderr: open.open_receiver(stderr)?,
    })
}

impl Process {
    pub(super) async fn forked(&mut self, launch: &Launch, moves: bool) -> io::Result<Self> {
        let exchange = launch.options.exchange();
        let make = || {
            tempfile::Builder::new()
                .prefix("evalcell-")
                .tempdir_in(exchange)
                .and_then(|folder| Ok((named_pipes(folder.path())?, folder)))
        };
        let ((pipes, folder), marker) = (crate::unblock(make).await?, frame::marker());
        let cwd = moves.then(|| launch.cwd().into());
        self.channel.request(Op::Fork { folder: folder.path().into(), marker: marker.clone(), cwd });
        let mut leader = 0;
        let reply = loop {
            match self.next().await.map_err(io::Error::other)? {
                Event::Message(Message::Forked(pid)) => leader = pid,
                Event::Answer(reply) => break reply,
                _ => {}
            }
        };
        if let Some(error) = reply.error {
            return Err(io::Error::other(error.message));
        }
        let child = Child::adopt(leader, self.family())?;
        let mut fork = Self::new(
            self.driver,
            child,
            Channel::new(pipes, &marker, max_message(launch), launch.output.clone()),
            None,
            launch,
        );
        if let Err(exit) = fork.handshake().await {
            fork.kill().await;
            return Err(io::Error::other(exit));
        }
        fork.inherit();
        Ok(fork)
    }
}
