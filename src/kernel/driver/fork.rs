//! Forks a live kernel into one with its own pipes, marker and Unix session.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use tokio::net::unix::pipe::OpenOptions;

use super::channel::{Channel, Event};
use super::frame;
use super::instance::DriverInstance;
use super::wire::{Message, Op};
use crate::kernel::{Instance, Launch};
use crate::process::{Child, Pipes};

const MAX_LOST_THREADS: usize = 4096;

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

impl DriverInstance {
    pub(super) async fn forked(&mut self, launch: &Launch, moves: bool) -> io::Result<Self> {
        let exchange = launch.config.workspace.exchange();
        let make = || {
            tempfile::Builder::new()
                .prefix("evalcell-")
                .tempdir_in(exchange)
                .and_then(|folder| Ok((named_pipes(folder.path())?, folder)))
        };
        let (pipes, folder) = crate::runtime::unblock(make).await?;
        let marker = frame::marker();
        let order = Op::Fork {
            folder: folder.path().into(),
            marker: marker.clone(),
            cwd: moves.then(|| launch.cwd().into()),
            copy: launch.copied_folder.clone(),
            env: if launch.is_private { launch.config.workspace.private_env() } else { BTreeMap::new() },
            private: launch.is_private,
            for_saving: launch.is_for_saving,
            sandbox: if launch.is_private && moves { self.sandbox_rules(launch).await } else { None },
            helper: self.checkpoints.unsent_helper(),
        };
        self.connection.channel.request(order);
        let mut leader = 0;
        let reply = loop {
            match self.connection.next().await.map_err(io::Error::other)? {
                Event::Message(Message::Forked(pid)) => leader = pid,
                Event::Answer(reply) => break reply,
                _ => {}
            }
        };
        if let Some(error) = reply.error {
            return Err(io::Error::other(error.message));
        }
        let child = Child::adopt(leader, self.connection.tree(), ())?;
        if let Some(sandbox) = launch.config.sandbox().cloned().filter(|_| !launch.is_for_saving) {
            crate::runtime::unblock(move || sandbox.adopt(leader)).await;
        }
        let mut fork = Self::new(self.driver, child, Channel::new(pipes, &marker, launch), None, launch);
        if let Err(exit) = fork.connection.handshake().await {
            fork.kill().await;
            return Err(io::Error::other(exit));
        }
        // The fork has its parent's tools, which the host has not told it of.
        fork.setup_tracker.invalidate();
        let lost = &mut fork.connection.ready.copy.lost_threads;
        lost.truncate(MAX_LOST_THREADS);
        fork.checkpoints.inherit(&self.checkpoints, lost.iter().map(|thread| thread.name.clone()));
        Ok(fork)
    }

    /// The rules of a private fork's own sandbox, for the interpreter that is running.
    async fn sandbox_rules(&self, launch: &Launch) -> Option<serde_json::Value> {
        let sandbox = launch.config.sandbox().cloned()?;
        let programs = Vec::from_iter(self.connection.ready.path.clone());
        let launch = launch.clone();
        Some(crate::runtime::unblock(move || sandbox.rules_for_fork(&programs, launch.cwd())).await)
    }
}
