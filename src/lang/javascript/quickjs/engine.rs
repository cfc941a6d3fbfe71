//! The thread of one QuickJS runtime: its event loop, and how it is halted.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, RecvTimeoutError};

use rquickjs::function::IntoArgs;
use rquickjs::{CatchResultExt, Context, Ctx, Function, Object, Runtime, Value};
use tokio::sync::oneshot;

use super::link::{Command, EngineLink, Inbox, Run, Work};
use super::natives::{self, Mailbox};
use super::raw::{Counting, Heap};
use crate::api::chunk::Stream;
use crate::api::outcome::CellError;
use crate::kernel::Reply;
use crate::kernel::driver::task::Task;

pub(super) const THREAD_STACK: usize = 8 << 20;
/// About 10,000 frames. The rest of the thread's stack is for host functions.
const STACK_LIMIT: usize = 6 << 20;
/// After the limit is hit, the next cell needs this much to run at all, and so to free memory.
const HEADROOM: usize = 1 << 20;
/// Headroom is granted until the heap is this far past the limit. Then the runtime is given up.
const MAX_OVERDRAFT: usize = 16 << 20;

/// Runs until it is told to end. `ready` hears of the start.
pub(super) fn serve(link: &Arc<EngineLink>, commands: Receiver<Command>, ready: oneshot::Sender<Result<(), String>>) {
    let heap = Heap::new();
    let context = match new_context(link, &heap) {
        Ok(context) => context,
        Err(error) => return drop(ready.send(Err(error.to_string()))),
    };
    context.with(|ctx| {
        let _attached = heap.attach(&ctx);
        let _armed = link.alarm.arm(&ctx);
        let mailbox = Rc::default();
        let inbox = Rc::new(Inbox { commands, early: Cell::default() });
        match natives::boot(&ctx, link, &heap, &mailbox, &inbox).catch(&ctx) {
            Ok(driver) => {
                drop(driver.get::<_, Function<'_>>("track").map(|track| ctx.store_userdata(track).is_ok()));
                heap.ceiling.set(link.limits.heap());
                drop(ready.send(Ok(())));
                Engine { ctx, driver, link, heap: &heap, mailbox, running: None, is_cell_begun: false }.serve(&inbox);
            }
            Err(error) => drop(ready.send(Err(error.to_string()))),
        }
    });
}

fn new_context(link: &Arc<EngineLink>, heap: &Rc<Heap>) -> rquickjs::Result<Context> {
    #[expect(clippy::needless_pass_by_value, reason = "rquickjs sets the signature")]
    fn track<'js>(ctx: Ctx<'js>, promise: Value<'js>, reason: Value<'js>, handled: bool) {
        let track = ctx.userdata::<Function<'js>>().map(|track| track.clone());
        if let Some(track) = track {
            drop(track.call::<_, ()>((promise, reason, handled)).catch(&ctx));
        }
    }
    let runtime = Runtime::new_with_alloc(Counting(heap.clone()))?;
    runtime.set_max_stack_size(STACK_LIMIT);
    runtime.set_host_promise_rejection_tracker(Some(Box::new(track)));
    let link = link.clone();
    let heap = heap.clone();
    runtime.set_interrupt_handler(Some(Box::new(move || {
        let halt = link.halt.load(SeqCst) || heap.exhausted.get();
        if halt {
            // Promise executors and async generators catch the interrupt. With no stack, no call can follow.
            heap.set_stack_limit(1);
        }
        halt
    })));
    Context::full(&runtime)
}

struct Engine<'a, 'js> {
    ctx: Ctx<'js>,
    driver: Object<'js>,
    link: &'a EngineLink,
    heap: &'a Heap,
    mailbox: Rc<RefCell<Mailbox>>,
    running: Option<oneshot::Sender<Reply>>,
    /// The latest request is a cell, and the driver has had it.
    is_cell_begun: bool,
}

impl<'js> Engine<'_, 'js> {
    fn serve(&mut self, inbox: &Inbox) {
        while !self.link.is_dead() {
            let timer = self.mailbox.borrow().next_timer().filter(|_| !self.halted());
            match (inbox.next(timer.map(|(due, _)| due)), timer) {
                (Ok(Command::Run(run)), _) => self.run(*run),
                (Ok(Command::Answer(answer)), _) if !self.halted() => self.call("answer", (answer,)),
                (Ok(Command::Stop(stopped)), _) => {
                    self.link.halt.store(self.link.is_dead(), SeqCst);
                    self.forget_cell(self.is_cell_begun);
                    self.answer(Reply::default());
                    let _ = stopped.send(());
                }
                (Err(RecvTimeoutError::Timeout), Some((_, timer))) if !self.halted() => {
                    self.mailbox.borrow_mut().disarm(timer);
                    self.call("fire", (timer,));
                }
                (Ok(Command::Answer(_)) | Err(RecvTimeoutError::Timeout), _) => {}
                (Ok(Command::End) | Err(RecvTimeoutError::Disconnected), _) => return,
            }
            self.settle();
            if self.heap.exhausted.get() && !self.recover_memory() {
                return;
            }
        }
    }

    fn halted(&self) -> bool {
        self.link.halt.load(SeqCst) || self.heap.exhausted.get()
    }

    fn run(&mut self, Run { work, reply }: Run) {
        if self.heap.used().saturating_add(HEADROOM) < self.link.limits.heap() {
            self.heap.ceiling.set(self.link.limits.heap());
        }
        self.running = Some(reply);
        self.is_cell_begun = matches!(work, Work::Cell { .. }) && !self.halted();
        match work {
            _ if self.halted() && !self.is_cell_begun => {}
            Work::Cell { scripts, setup, host } => {
                self.mailbox.borrow_mut().host = Some(host);
                // Most cells have none, and need not parse it.
                let is_empty = setup.tool_names.is_none() && setup.inputs.is_none();
                let setup = if is_empty { String::new() } else { serde_json::to_string(&setup).unwrap_or_default() };
                self.call(
                    "run",
                    (
                        scripts.file,
                        vec![scripts.names, scripts.lexical, Vec::from_iter(scripts.properties.assigned)],
                        scripts.functions,
                        scripts.assignments,
                        scripts.body,
                        setup,
                    ),
                );
            }
            Work::Variables(task) => {
                if let Task::Get { file, .. } | Task::Snapshot { file, .. } | Task::Restore { file, .. } = &task {
                    self.mailbox.borrow_mut().file = Some(file.clone());
                }
                let json = serde_json::to_string(&task).unwrap_or_default();
                drop(task);
                self.call("variables", (json,));
            }
        }
    }

    /// The driver catches a cell's own errors, so a failure here is a halt, or an `InternalError`, which no script can catch.
    fn call(&self, entry: &str, args: impl IntoArgs<'js>) {
        let called = self.driver.get::<_, Function<'js>>(entry).and_then(|entry| entry.call::<_, ()>(args));
        if called.is_err() {
            let thrown = self.ctx.catch();
            if !self.halted() && entry != "fail" {
                self.call("fail", (thrown,));
            }
        }
    }

    /// Runs the pending jobs, and then passes on the reply if the cell has made it.
    fn settle(&mut self) {
        while !self.halted() {
            match self.ctx.drain_jobs() {
                Err(error) if self.halted() => drop(error.into_value(&self.ctx)),
                Err(error) => self.call("fail", (error.into_value(&self.ctx),)),
                Ok(()) if self.halted() => {}
                Ok(()) => {
                    self.call("settled", ());
                    break;
                }
            }
        }
        let json = self.mailbox.borrow_mut().reply.take();
        if let Some(json) = json.filter(|_| !self.halted()) {
            let broken = |error: serde_json::Error| {
                Reply::error(CellError::new("InternalError", format!("the reply can't be read: {error}")))
            };
            self.answer(serde_json::from_str(&json).unwrap_or_else(broken));
        }
    }

    fn answer(&mut self, reply: Reply) {
        self.mailbox.borrow_mut().host = None;
        self.mailbox.borrow_mut().file = None;
        if let Some(running) = self.running.take() {
            drop(running.send(reply));
        }
    }

    /// Empties the job queue without running any of it, and keeps the cell from resuming.
    fn forget_cell(&self, is_stopped: bool) {
        self.heap.set_stack_limit(1);
        while let Err(error) = self.ctx.drain_jobs() {
            drop(error.into_value(&self.ctx));
        }
        self.heap.set_stack_limit(STACK_LIMIT);
        self.call("stop", (is_stopped,));
        self.mailbox.borrow_mut().reply = None;
    }

    /// Ends the cell or timer that hit the memory limit. Returns whether the runtime can go on.
    fn recover_memory(&mut self) -> bool {
        let limit = self.link.limits.heap();
        self.heap.ceiling.set(usize::MAX);
        self.heap.exhausted.set(false);
        self.forget_cell(self.is_cell_begun && self.running.is_some());
        self.ctx.run_gc();
        let used = self.heap.used();
        self.heap.ceiling.set(limit.max(used + HEADROOM));
        let spent = used > limit.saturating_add(MAX_OVERDRAFT);
        let message =
            format!("QuickJS needed more memory than max_memory_bytes, which is {limit}; it holds {used} bytes now");
        if self.running.is_none() {
            self.link.sink.write(Stream::Stderr, format!("A timer was stopped: {message}\n").as_bytes());
        }
        let hint = if spent {
            "All variables are gone. No memory could be freed: hold less at once, or raise max_memory_bytes."
        } else {
            "The variables are kept: set large ones to null, or raise max_memory_bytes."
        };
        self.answer(Reply {
            spent,
            ..Reply::limit(CellError::limit_exceeded(Some("max_memory_bytes"), message).hinted(hint))
        });
        !spent
    }
}
