//! A server that is a child process, and speaks over its standard streams.

use std::io::ErrorKind;
use std::process::Command;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::ServerJsonRpcMessage;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::listing::MAX_MESSAGE_BYTES;
use super::matching::Matching;
use crate::api::chunk::Stream;
use crate::config::Program;
use crate::json_repair::repaired_lines;
use crate::output::Output;
use crate::process::{Child, Pipes, Signal};

/// How long a server has to exit once its input has closed, and then after each signal.
const EXIT_LIMIT: Duration = Duration::from_secs(1);
const TERM_LIMIT: Duration = Duration::from_secs(2);
const KILL_LIMIT: Duration = Duration::from_secs(10);

/// Dropping it kills the server.
pub(super) struct Process {
    child: Child,
    pub(super) output: Output,
    stderr_ended: CancellationToken,
}

impl Process {
    pub(super) async fn start(
        program: &Program,
        output: Output,
    ) -> Result<(Self, impl Transport<RoleClient> + use<>), String> {
        let mut command = Command::new(&program.command);
        command.args(&program.args).envs(&program.env);
        if let Some(cwd) = &program.cwd {
            if !cwd.is_dir() {
                return Err(format!("its `cwd`, {}, is not a folder", cwd.display()));
            }
            command.current_dir(cwd);
        }
        let (child, Pipes { stdin, stdout, mut stderr }) = Child::spawn(command, None).await.map_err(|cause| {
            let cure = match cause.kind() {
                ErrorKind::NotFound if program.command.contains(' ') => "; put its arguments in `args`",
                ErrorKind::NotFound => "; install it, or give its full path",
                _ => "",
            };
            format!("can't run `{}`: {cause}{cure}", program.command)
        })?;
        let process = Self { child, output: output.clone(), stderr_ended: CancellationToken::new() };
        let printed = output.clone();
        let ended = process.stderr_ended.clone().drop_guard();
        tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
                output.push(Stream::Stderr, &buffer[..length]);
            }
            drop(ended);
        });
        let lines = repaired_lines::<ServerJsonRpcMessage>(stdout, MAX_MESSAGE_BYTES, move |line| {
            printed.push(Stream::Stdout, line.as_bytes());
            ""
        });
        let transport = AsyncRwTransport::new_client(lines, stdin).with_max_line_length(MAX_MESSAGE_BYTES);
        Ok((process, Matching::new(transport)))
    }

    pub(super) fn is_gone(&self) -> bool {
        self.child.is_gone()
    }

    /// How it ended, once its last words are read. For a server that has hung up.
    pub(super) async fn exit(&self) -> String {
        let Ok(exit) = timeout(EXIT_LIMIT, self.child.gone()).await else {
            return "it closed its output, or reads no answers".into();
        };
        let _ = timeout(EXIT_LIMIT, self.stderr_ended.cancelled()).await;
        exit.to_string()
    }

    /// For a server whose input has been closed.
    pub(super) async fn end(&self) {
        if timeout(EXIT_LIMIT, self.child.gone()).await.is_err() {
            self.child.tree.signal_group(Signal::TERM);
            let _ = timeout(TERM_LIMIT, self.child.gone()).await;
        }
        let _ = timeout(KILL_LIMIT, self.child.kill()).await;
    }
}
