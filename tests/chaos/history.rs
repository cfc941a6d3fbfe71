//! One session whose cells end in any way, among undos, redos and merges that nobody may wait for.

use std::collections::BTreeMap;
use std::time::Duration;

use evalcell::{Cell, ErrorKind, ForkOptions, Options, Registry, State};
use fastrand::Rng;

const HISTORY: usize = 4;
const ENDINGS: [&str; 4] = ["", "1 / 0", "os.kill(os.getpid(), 9)", "while True: pass"];

/// The variable `v`, and the number in the file `v`.
type Model = (u64, u64);

fn assign(tag: u64, ending: &str) -> Cell {
    Cell::new("python", format!("import os, pathlib; v = {tag}; pathlib.Path('v').write_text('{tag}')\n{ending}"))
}

pub async fn run(registry: Registry, mut random: Rng, operations: u64) -> BTreeMap<String, u64> {
    let folder = tempfile::tempdir().unwrap();
    let on_disk = || std::fs::read_to_string(folder.path().join("v")).unwrap().parse::<u64>().unwrap_or(0);
    let session = registry.open(Options::new().history(HISTORY as u64).cwd(folder.path())).await.unwrap();
    session.eval(assign(0, "")).await.unwrap();
    let (mut states, mut undone) = (vec![(0, 0)], Vec::<Model>::new());
    let mut tally = BTreeMap::new();
    for tag in 1..=operations {
        let (variable, _) = *states.last().unwrap();
        let deed = match random.u8(..10) {
            0..3 if states.len() > 1 => {
                let undo = session.undo(1);
                if random.bool() {
                    assert_eq!(undo.await.unwrap().not_undone, Vec::<String>::new());
                }
                undone.extend(states.pop());
                "undos"
            }
            3..6 => {
                let fault = session.redo().await.err().map(|error| error.kind());
                assert_eq!(fault, undone.is_empty().then_some(ErrorKind::NothingToUndo));
                states.extend(undone.pop());
                "redos"
            }
            6 => {
                let fork = session.fork(ForkOptions::new().files(true)).await.unwrap().session;
                fork.eval(assign(tag, ENDINGS[random.usize(..3)])).await.unwrap();
                assert_eq!(fork.merge().await.unwrap().files.changed, ["v"]);
                fork.close().await;
                states.push((variable, tag));
                undone.clear();
                "merges"
            }
            _ => {
                let ending = random.choice(ENDINGS).unwrap();
                let limit = Duration::from_millis(if ending.starts_with("while") { 300 } else { 0 });
                let outcome = session.eval(assign(tag, ending).timeout(limit)).await.unwrap();
                // A time limit can stop the cell at any of its steps.
                let reached = if limit.is_zero() {
                    (tag, tag)
                } else {
                    (session.get("python", "v").await.unwrap().as_u64().unwrap(), on_disk())
                };
                states.push((if outcome.state == State::RolledBack { variable } else { reached.0 }, reached.1));
                undone.clear();
                "cells with a history"
            }
        };
        states.drain(..states.len().saturating_sub(HISTORY + 1));
        let found: Model = (session.get("python", "v").await.unwrap().as_u64().unwrap(), on_disk());
        assert_eq!(Some(&found), states.last(), "operation {tag}, one of the {deed}");
        *tally.entry(deed.into()).or_default() += 1;
    }
    session.close().await;
    tally
}
