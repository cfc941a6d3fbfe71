//! Why a command stopped early.

use std::io;

/// With its exit code. An empty message is not shown.
pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { code: 2, message: message.into() }
    }
}

impl From<evalcell::Error> for Failure {
    fn from(error: evalcell::Error) -> Self {
        Self::new(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        // The reader has all that it wants, as `head` does.
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self { code: 0, message: String::new() }
        } else {
            Self::new(error.to_string())
        }
    }
}
