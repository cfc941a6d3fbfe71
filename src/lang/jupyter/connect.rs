//! Writes a kernel's connection file, and opens the sockets that it names.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use jupyter_protocol::{ConnectionInfo, Transport};
use rustix::fs::OFlags;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::message::{Incoming, Signer, hex};
use super::outputs::Outputs;
use super::zmtp::{self, Reader, Writer};
use crate::api::error::{Error, Exit};
use crate::runtime::offload;
use crate::workspace::Scratch;

const FILE: &str = "connection.json";
/// What a Unix socket's path may have on every system.
const MAX_PATH_BYTES: usize = 100;
const RETRY_PERIOD: Duration = Duration::from_millis(5);
/// More than the kernel's requests for input and our interrupts could leave unsent, if it reads at all.
const MAX_UNSENT: usize = 16;

/// Why a start failed.
pub(super) enum StartError {
    /// Another transport may work.
    Transport(Error),
    Other(Error),
}

/// Where a kernel is to listen.
pub(super) struct Address {
    info: ConnectionInfo,
    pub(super) file: PathBuf,
}

/// The sockets of a kernel. Tasks do their reading and writing, and end when this is dropped.
pub(super) struct Connection {
    pub(super) signer: Signer,
    pub(super) shell: Outbox,
    pub(super) control: Outbox,
    pub(super) stdin: Outbox,
    /// From every socket, with the output taken out.
    pub(super) inbox: mpsc::Receiver<Result<Incoming, Exit>>,
    /// The process that listens, if the transport tells.
    pub(super) pid: Option<i32>,
    _tasks: JoinSet<()>,
}

pub(super) struct Outbox(mpsc::Sender<Vec<u8>>);

impl Connection {
    /// Dropping the future loses nothing.
    pub(super) async fn receive(&mut self) -> Result<Incoming, Exit> {
        self.inbox.recv().await.unwrap_or_else(|| Err(Exit::new("it closed its sockets")))
    }
}

impl Outbox {
    /// A kernel that has stopped reading won't miss it, and the cell's clock sees to that kernel.
    pub(super) fn send(&self, bytes: Vec<u8>) {
        drop(self.0.try_send(bytes));
    }
}

impl Address {
    /// It blocks briefly.
    pub(super) fn new(scratch: &Scratch, transport: Transport) -> io::Result<Self> {
        let (ip, ports) = if transport == Transport::IPC {
            let stem = scratch.path().join("k").display().to_string();
            if stem.len() > MAX_PATH_BYTES {
                return Err(io::Error::other("TMPDIR is too long for a Unix socket"));
            }
            (stem, vec![1, 2, 3, 4, 5])
        } else {
            // They are all held at once, so that they differ.
            let free = (0..5).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).collect::<io::Result<Vec<_>>>()?;
            let ports = free.iter().map(|listener| Ok(listener.local_addr()?.port()));
            (Ipv4Addr::LOCALHOST.to_string(), ports.collect::<io::Result<_>>()?)
        };
        let mut key = [0; 32];
        getrandom::fill(&mut key)?;
        let info = ConnectionInfo {
            ip,
            transport,
            shell_port: ports[0],
            iopub_port: ports[1],
            stdin_port: ports[2],
            control_port: ports[3],
            hb_port: ports[4],
            key: hex(&key),
            signature_scheme: "hmac-sha256".into(),
            kernel_name: None,
        };
        scratch.open(FILE, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.write_all(&serde_json::to_vec(&info)?)?;
        Ok(Self { info, file: scratch.path().join(FILE) })
    }

    /// Waits for as long as the kernel does not listen. No message is read past `max_bytes`.
    pub(super) async fn connect(&self, outputs: &Outputs, max_bytes: usize) -> io::Result<Connection> {
        // A request for input goes to the socket that has the same identity as the cell's.
        let identity = format!("{:016x}", crate::random());
        let signer = Signer::new(&self.info.key, identity.clone());
        let (deliver, inbox) = mpsc::channel(2);
        let mut tasks = JoinSet::new();
        let mut pid = None;
        let mut open = async |port, kind| {
            let (mut reader, mut writer, listener) = loop {
                match self.dial(port).await {
                    Ok(halves) => break halves,
                    Err(cause)
                        if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
                    {
                        tokio::time::sleep(RETRY_PERIOD).await;
                    }
                    Err(cause) => return Err(cause),
                }
            };
            pid = pid.or(listener);
            zmtp::greet(&mut reader, &mut writer, kind, &identity).await?;
            let (outbox, unsent) = mpsc::channel(MAX_UNSENT);
            tasks.spawn(write_all(writer, unsent));
            tasks.spawn(read_all(reader, signer.clone(), outputs.clone(), max_bytes, deliver.clone()));
            Ok(Outbox(outbox))
        };
        let shell = open(self.info.shell_port, "DEALER").await?;
        let control = open(self.info.control_port, "DEALER").await?;
        let stdin = open(self.info.stdin_port, "DEALER").await?;
        open(self.info.iopub_port, "SUB").await?;
        Ok(Connection { signer, shell, control, stdin, inbox, pid, _tasks: tasks })
    }

    async fn dial(&self, port: u16) -> io::Result<(Reader, Writer, Option<i32>)> {
        if self.info.transport == Transport::IPC {
            let stream = UnixStream::connect(format!("{}-{port}", self.info.ip)).await?;
            let pid = stream.peer_cred().ok().and_then(|peer| peer.pid());
            let (reader, writer) = stream.into_split();
            return Ok((BufReader::new(Box::new(reader)), Box::new(writer), pid));
        }
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let (reader, writer) = stream.into_split();
        Ok((BufReader::new(Box::new(reader)), Box::new(writer), None))
    }
}

async fn write_all(mut writer: Writer, mut unsent: mpsc::Receiver<Vec<u8>>) {
    while let Some(bytes) = unsent.recv().await {
        // The reading side tells of a closed socket.
        drop(writer.write_all(&bytes).await);
    }
    // To drop the writer would close the socket.
    std::future::pending::<()>().await;
}

async fn read_all(
    mut reader: Reader,
    signer: Signer,
    outputs: Outputs,
    max_bytes: usize,
    deliver: mpsc::Sender<Result<Incoming, Exit>>,
) {
    loop {
        let Ok(frames) = zmtp::receive(&mut reader, max_bytes).await else {
            return drop(deliver.send(Err(Exit::new("it closed a socket"))).await);
        };
        let (signer, own) = (signer.clone(), outputs.clone());
        let bytes = frames.iter().map(Vec::len).sum();
        let read = offload(bytes, move || signer.read(&frames).map(|incoming| own.pass(incoming))).await;
        match read.ok_or_else(|| Exit::new("it sent a message with a wrong signature")).transpose() {
            Some(event) => drop(deliver.send(event).await),
            None => outputs.output.room().await,
        }
    }
}
