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

    /// Adds the result of a last step, such as a save, to that of a command. An earlier failure keeps its exit code.
    pub fn after(result: Result<u8, Self>, step: Result<(), impl Into<Self>>) -> Result<u8, Self> {
        let Err(Self { code, message }) = step.map_err(Into::into) else { return result };
        let earlier = result.map_or_else(|failure| failure, |code| Self { code, message: String::new() });
        Err(Self {
            code: if earlier.code == 0 { code } else { earlier.code },
            message: if earlier.message.is_empty() { message } else { format!("{}\n{message}", earlier.message) },
        })
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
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
