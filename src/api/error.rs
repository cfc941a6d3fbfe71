//! Why a request could not run, or an instance died. A cell that ran and failed is an [`Outcome`](crate::Outcome).

use std::fmt;

use serde::{Deserialize, Serialize};

/// A request that could not run at all. The message names the cause and the cure.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// Makes an error, as a custom [`Kernel`](crate::Kernel) does when it can't start.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The category, for programs to branch on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidParams, message)
    }
}

/// The category of an [`Error`]. A session's variables are as they were, unless it is `StateLost`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or parameter has an unknown name or a bad value.
    InvalidParams,
    /// No kernel has that name.
    UnknownKernel,
    /// The kernel's interpreter is missing. The next cell looks again.
    KernelUnavailable,
    /// The interpreter ran but did not become a kernel. The next cell tries again.
    StartFailed,
    /// The session is closed, or was never opened.
    UnknownSession,
    /// A session of that name is already open.
    SessionExists,
    /// A queue is full, or the registry runs as many kernels as it may.
    TooMany,
    /// The kernel's variables were lost, and nothing has run in it since.
    StateLost,
    /// The kernel has no variable of that name.
    UnknownVariable,
    /// A variable is not plain data, or could not be read or written in time.
    NotTransferable,
    /// A snapshot is damaged, or from a newer release.
    BadSnapshot,
    /// A file could not be read or written.
    Io,
    /// This kernel can't do what was asked.
    Unsupported,
    /// The system, or this kernel, can't enforce the `sandbox` option. Nothing ran.
    SandboxUnavailable,
}

display_as_json!(ErrorKind);

/// The death of an instance.
#[derive(Clone, Debug)]
pub struct Exit {
    cause: String,
    is_success: bool,
}

impl Exit {
    /// `cause` is a short phrase, such as `exit code 3` or `SIGSEGV`.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_success: false }
    }

    pub(crate) fn with_success(self, is_success: bool) -> Self {
        Self { is_success, ..self }
    }

    /// Whether a process ended by itself with the exit code 0.
    pub(crate) fn is_success(&self) -> bool {
        self.is_success
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Exit {}
