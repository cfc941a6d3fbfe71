//! The end of what a kernel's process writes to its own streams. Kernels send the same as messages, so it only explains a death.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::api::chunk::Stream;
use crate::kernel::driver::EXIT_LIMIT;
use crate::output::{BoundedText, Output};
use crate::process::Pipes;

const LOG_BYTES: usize = 4096;

/// When it is dropped, as by a start that takes too long, its text goes to the output.
pub(super) struct Log {
    text: Arc<Mutex<BoundedText>>,
    readers: JoinSet<()>,
    output: Output,
}

impl Log {
    /// The process's input is left empty.
    pub(super) fn new(pipes: Pipes, output: Output) -> Self {
        let text = Arc::new(Mutex::new(BoundedText::tail(LOG_BYTES)));
        let mut readers = JoinSet::new();
        for mut pipe in [pipes.stdout, pipes.stderr] {
            let text = text.clone();
            readers.spawn(async move {
                let mut buffer = vec![0; 64 << 10];
                while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
                    text.lock().push(&String::from_utf8_lossy(&buffer[..length]));
                }
            });
        }
        Self { text, readers, output }
    }

    pub(super) fn take(&self) -> String {
        std::mem::replace(&mut *self.text.lock(), BoundedText::tail(LOG_BYTES)).finish().0
    }

    /// After the process has ended: reads the rest, and passes it on.
    pub(super) async fn finish(&mut self) {
        drop(timeout(EXIT_LIMIT, async { while self.readers.join_next().await.is_some() {} }).await);
        self.pass_on();
    }

    fn pass_on(&self) {
        self.output.push(Stream::Stderr, self.take().as_bytes());
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.pass_on();
    }
}
