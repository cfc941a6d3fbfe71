//! `Fate` alone, and then behind a session whose kernel dies on demand. The clock is paused, so hours pass at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::Fate;
use crate::{Capability, Cell, Error, ErrorKind, Exit, Instance, Job, Kernel, Launch, Options, Outcome};
use crate::{Registry, Reply, Session, State, async_trait};

fn answer(fate: &mut Fate, cell: u64, state: State) -> Outcome {
    let mut outcome = Outcome { state, ..Outcome::blank("k", cell) };
    fate.answer(&mut outcome);
    outcome
}

fn reason(outcome: &Outcome) -> &str {
    outcome.restarted.as_ref().map_or("", |restarted| &restarted.reason)
}

#[test]
fn a_recovery_that_never_finishes_is_a_loss_and_is_told_once() {
    let mut fate = Fate::default();
    fate.kernel_ended("it died".into());
    assert!(fate.is_lost());
    assert_eq!(reason(&answer(&mut fate, 1, State::Kept)), "it died");
    assert_eq!(reason(&answer(&mut fate, 2, State::Kept)), "");
}

#[test]
fn a_rollback_does_not_hide_an_earlier_loss() {
    let mut fate = Fate::default();
    fate.kernel_ended("first".into());
    fate.kernel_ended("second".into());
    fate.rolled_back();
    let outcome = answer(&mut fate, 1, State::Kept);
    assert_eq!((reason(&outcome), outcome.notes.len(), fate.is_lost()), ("first", 1, false));
}

#[test]
fn only_a_current_save_cancels_a_loss() {
    for is_current in [true, false] {
        let mut fate = Fate::default();
        fate.kernel_ended("it was idle".into());
        fate.restored("They are back.".into(), is_current);
        assert_eq!(fate.is_lost(), !is_current);
        assert_eq!(answer(&mut fate, 1, State::Kept).restarted.is_none(), is_current);
    }
}

#[test]
fn an_undelivered_outcome_is_repeated_once_whatever_its_notes_say() {
    let mut fate = Fate::default();
    fate.restored("any words".into(), true);
    fate.add_notes(["From state_dir, but only a note".into()]);
    answer(&mut fate, 1, State::Kept);
    fate.requeue_undelivered(1);
    assert_eq!(answer(&mut fate, 2, State::Kept).notes, ["any words"]);
    fate.requeue_undelivered(1);
    assert!(answer(&mut fate, 3, State::Kept).notes.is_empty());
}

#[test]
fn a_loss_that_is_requeued_late_is_a_note() {
    let mut fate = Fate::default();
    answer(&mut fate, 1, State::Lost);
    answer(&mut fate, 2, State::Kept);
    fate.requeue_undelivered(1);
    let outcome = answer(&mut fate, 3, State::Kept);
    assert!(outcome.restarted.is_none() && outcome.notes[0].contains("before cell 1 were lost"));
}

/// It dies when it is notified, and each checkpoint takes a minute. A rollback never finishes.
#[derive(Clone, Default)]
struct Fragile(Arc<Notify>);

#[async_trait]
impl Kernel for Fragile {
    fn language(&self) -> &'static str {
        "fragile"
    }

    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Checkpoint, Capability::Variables]
    }

    async fn start(&self, _: Launch) -> Result<Box<dyn Instance>, Error> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Instance for Fragile {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        if job.code() == "die" { Err(Exit::new("its cell")) } else { Ok(Reply::ok(None)) }
    }

    async fn exited(&mut self) -> Exit {
        self.0.notified().await;
        Exit::new("a notice")
    }

    async fn checkpoint(&mut self) -> Result<(), String> {
        sleep(Duration::from_mins(1)).await;
        Ok(())
    }

    async fn is_checkpoint_stale(&mut self) -> bool {
        true
    }

    async fn rollback(&mut self) -> Result<Vec<String>, Exit> {
        std::future::pending().await
    }
}

async fn open(options: Options) -> (Session, Arc<Notify>) {
    let kernel = Fragile::default();
    let session = Registry::new().register("k", kernel.clone()).open(options.start_timeout_ms(0)).await.unwrap();
    session.eval(Cell::new("k", "")).await.unwrap();
    (session, kernel.0)
}

#[tokio::test(start_paused = true)]
async fn a_cancel_at_any_moment_keeps_the_record_of_a_death() {
    for seconds in (0..200).step_by(7) {
        let (session, death) = open(Options::new().checkpoint(true)).await;
        death.notify_one();
        let run = session.eval(Cell::new("k", ""));
        sleep(Duration::from_secs(seconds)).await;
        drop(run);
        let next = session.eval(Cell::new("k", "")).await.unwrap();
        assert!(reason(&next).contains("a notice"), "{seconds}: {next:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_loss_in_a_dropped_run_reaches_the_next_outcome() {
    let (session, _) = open(Options::new()).await;
    let run = session.eval(Cell::new("k", "die"));
    sleep(Duration::from_secs(1)).await;
    drop(run);
    assert!(reason(&session.eval(Cell::new("k", "")).await.unwrap()).starts_with("abandoned cell 2"));
}

#[tokio::test(start_paused = true)]
async fn an_idle_stop_refuses_reads_and_is_told_by_the_next_cell() {
    let (session, _) = open(Options::new().idle_timeout_ms(3_600_000)).await;
    sleep(Duration::from_hours(2)).await;
    assert_eq!(session.inspect("k").await.unwrap_err().kind(), ErrorKind::StateLost);
    assert!(reason(&session.eval(Cell::new("k", "")).await.unwrap()).contains("idle"));
}
