//! What the benchmarks share.
#![allow(dead_code, reason = "each benchmark uses a part")]

use std::time::{Duration, Instant};

use evalcell::{Cell, Session};

/// Bash and Jupyter's kernels are measured beside their own peers, in `benches/peers`.
pub const KERNELS: [&str; 4] = ["quickjs", "python", "node", "bun"];

/// A cell that no cache can have seen, with its answer checked.
pub async fn add(session: &Session, kernel: &str, n: u64) {
    let outcome = session.eval(Cell::new(kernel, format!("{n} + 1"))).await.unwrap();
    assert_eq!(outcome.value.unwrap().json.unwrap(), n + 1);
}

#[derive(Default)]
pub struct Samples(pub Vec<Duration>);

impl Samples {
    pub async fn time<T>(&mut self, work: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let done = work.await;
        self.0.push(started.elapsed());
        done
    }

    pub fn median_ms(&mut self) -> f64 {
        self.0.sort();
        self.0.get(self.0.len() / 2).map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
    }
}

/// A size in a process's `/proc` status.
pub fn status_bytes(process: &str, name: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<f64>().ok()).unwrap()
        * 1024.0
}
