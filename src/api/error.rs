//! Why a request could not run, or an instance died. A cell that ran and failed is an [`Outcome`](crate::Outcome).

use std::fmt;

use serde::{Deserialize, Serialize};

/// A request that could not run at all. The message says why, and how to fix it.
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

    /// The message is cut, since it may quote a huge parameter.
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidParams, format!("{:.2000}", message.to_string()))
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::UnknownSession, "the session is closed; open a new one")
    }
}

/// The category of an [`Error`]. Every kind except `StateLost` leaves the variables unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or parameter has an unknown name or a bad value.
    InvalidParams,
    /// No kernel has that name.
    UnknownKernel,
    /// The kernel's interpreter is missing. The next cell looks again.
    KernelUnavailable,
    /// The interpreter ran, but failed during start-up. The next cell tries again.
    StartFailed,
    /// The session is closed, or was never opened.
    UnknownSession,
    /// A session of that name is already open.
    SessionExists,
    /// 1,024 requests wait for the kernel, another queue is full, or `max_kernels` are running.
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
    /// The history has too few cells to undo, or no undo to redo. Nothing changed.
    NothingToUndo,
    /// A fork and its parent have changed the same file. Nothing was merged.
    Conflict,
}

display_as_json!(ErrorKind);

/// Reports that a kernel instance has died.
#[derive(derive_more::Display, Clone, Debug)]
#[display("{cause}")]
pub struct Exit {
    cause: String,
}

impl Exit {
    /// `cause` is a short phrase, such as `exit code 3` or `SIGSEGV`.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into() }
    }
}

impl std::error::Error for Exit {}
