//! The service over JSON-RPC, with one client on a pair of streams.

mod inbox;
mod link;
mod message;
mod order;
mod outbox;
mod remote;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;

use self::inbox::MAX_LINE_BYTES;
pub use self::inbox::{Inbox, Line};
pub use self::link::Port;
use self::message::{Fault, INVALID_REQUEST, Message, Responder};
use self::order::{Arrival, Order, Subject};
pub use self::outbox::Outbox;
use self::remote::Remote;
use crate::cli::model_images::ModelImages;
use crate::runtime::{LARGE_BYTES, offload};
use crate::service::protocol::{Cancel, Empty, EvalResult, OutputNotice, Request, Response};
use crate::service::{DEFAULT, Evaluation, Refusal, Replies, Service, Step};
use crate::session::Receipt;
use crate::{Canceller, Chunks, Error, ErrorKind, Outcome, Session};

const MAX_IN_FLIGHT: usize = 1 << 16;
/// With this much being parsed, or waiting for that, no more is read.
const MAX_PARSING_BYTES: usize = 64 << 20;
/// The images of one outcome, as base64. Models' APIs refuse a request of a few times this size.
const MAX_IMAGES_BYTES: usize = 8 << 20;
/// With this much unread, a streaming cell waits for the client.
const STREAM_BACKLOG_BYTES: usize = 64 << 10;

/// Serves until the input has ended and every request has its reply, or until the client has gone.
///
/// `attached` takes the place of the default session.
pub async fn converse(service: &Service, attached: Option<Session>, inbox: Inbox, outbox: &Outbox) {
    let mut conversation = Conversation {
        service,
        outbox,
        client: Remote::new(outbox.clone(), attached),
        order: Order::default(),
        parsing: JoinSet::new(),
        parsing_bytes: 0,
        opening: JoinSet::new(),
        tasks: JoinSet::new(),
        cells: Arc::default(),
        replies: Arc::default(),
        serial: 0,
    };
    tokio::select! {
        () = conversation.serve(inbox) => {}
        // A cell with no timeout must not keep the server alive after its client has died.
        () = outbox.deliver() => {}
    }
}

/// A cell's canceller, and a token that fires if the client abandons its outcome.
type Running = (Canceller, CancellationToken);

struct Conversation<'a> {
    service: &'a Service,
    outbox: &'a Outbox,
    client: Remote,
    order: Order,
    /// Large lines, each with its subjects and its size.
    parsing: JoinSet<(Message, Vec<Subject>, usize)>,
    parsing_bytes: usize,
    /// Sessions that are slow to open, each with its name, and with the error if it did not.
    opening: JoinSet<(String, Option<Error>)>,
    /// The rest of the requests that have taken effect.
    tasks: JoinSet<()>,
    /// By the request's id, and a serial number in case a client uses an id twice.
    cells: Arc<Mutex<BTreeMap<(String, u64), Running>>>,
    replies: Arc<Replies>,
    serial: u64,
}

impl Conversation<'_> {
    async fn serve(&mut self, mut inbox: Inbox) {
        let mut is_reading = true;
        loop {
            let has_room = self.parsing.is_empty() || self.parsing_bytes + self.order.held_bytes < MAX_PARSING_BYTES;
            tokio::select! {
                Some(Ok((message, subjects, bytes))) = self.parsing.join_next() => {
                    self.parsing_bytes -= bytes;
                    let held = self.order.end(&subjects);
                    self.act(message).await;
                    self.offer_all(held).await;
                }
                Some(Ok((name, error))) = self.opening.join_next() => self.opened(name, error).await,
                line = inbox.next(), if is_reading && has_room => match line {
                    Some(line) => self.take(line).await,
                    None => is_reading = false,
                },
                else => break,
            }
            if !is_reading && self.parsing.is_empty() {
                self.client.end();
            }
        }
        while self.tasks.join_next().await.is_some() {}
    }

    async fn take(&mut self, line: Line) {
        match line {
            Line::TooLong => {
                let message = format!("a line has at most {MAX_LINE_BYTES} bytes; send less at once");
                self.responder(Some(Value::Null)).refuse(Fault::new(INVALID_REQUEST, message));
            }
            Line::Whole(line) if line.len() >= LARGE_BYTES => {
                if let Ok(request) = spawn_blocking(|| Arrival::new(line)).await {
                    self.offer(request).await;
                }
            }
            Line::Whole(line) if self.order.is_clear() => self.act(message::parse(&line)).await,
            Line::Whole(line) => self.offer(Arrival::new(line)).await,
        }
        self.outbox.caught_up().await;
    }

    async fn offer(&mut self, request: Arrival) {
        if self.order.must_wait(&request) {
            if self.order.is_full() {
                let message = "too many requests wait for sessions to open; wait for their replies";
                return self.responder(request.id).refuse(Error::new(ErrorKind::TooMany, message));
            }
            return self.order.hold(request);
        }
        let Arrival { line, subjects, .. } = request;
        if line.len() < LARGE_BYTES {
            return self.act(message::parse(&line)).await;
        }
        self.order.begin(&subjects);
        self.parsing_bytes += line.len();
        self.parsing.spawn_blocking(move || (message::parse(&line), subjects, line.len()));
    }

    async fn offer_all(&mut self, requests: Vec<Arrival>) {
        for request in requests {
            self.offer(request).await;
        }
    }

    async fn opened(&mut self, name: String, error: Option<Error>) {
        let error = error.filter(|_| name == DEFAULT);
        let subject = [Subject::Session(name)];
        let mut held = self.order.end(&subject);
        if let Some(error) = error {
            // They were not meant for a session with the defaults.
            for request in held.extract_if(.., |request| request.subjects.starts_with(&subject)) {
                self.responder(request.id).refuse(error.clone());
            }
        }
        self.offer_all(held).await;
    }

    fn responder(&self, id: Option<Value>) -> Responder {
        Responder { id, outbox: self.outbox.clone() }
    }

    async fn act(&mut self, message: Message) {
        match message {
            Message::Blank => {}
            Message::Answer(id, answer) => self.client.answer(&id, answer),
            Message::Request(id, Err(fault)) => self.responder(id).refuse(fault),
            Message::Request(id, Ok(request)) => match self.start(request).await {
                Ok(step) => self.follow(step, self.responder(id)).await,
                Err(error) => self.responder(id).refuse(error),
            },
        }
    }

    async fn start(&mut self, request: Request) -> Result<Step, Error> {
        while self.tasks.try_join_next().is_some() {}
        let is_exempt =
            matches!(request, Request::Hello(_) | Request::Sessions(_) | Request::Cancel(_) | Request::Close(_));
        if self.tasks.len() >= MAX_IN_FLIGHT && !is_exempt {
            let message = format!("{MAX_IN_FLIGHT} requests are in flight; wait for some replies");
            return Err(Error::new(ErrorKind::TooMany, message));
        }
        self.service.handle(request, &self.client).await
    }

    async fn follow(&mut self, step: Step, responder: Responder) {
        match step {
            Step::Done(response) => _ = responder.reply(Ok::<_, Fault>(response)),
            Step::Cancel(id) => _ = responder.reply(self.cancel(&id)),
            Step::Later(work) => {
                self.tasks.spawn(async move {
                    let result = work.await;
                    let bytes = if let Ok(Response::ReadFile(file)) = &result { file.base64.0.len() } else { 0 };
                    offload(bytes, move || responder.reply(result)).await;
                });
            }
            Step::Opening { is_slow: false, work, .. } => _ = responder.reply(work.await),
            Step::Opening { name, work, .. } => {
                self.order.begin(&[Subject::Session(name.clone())]);
                self.opening.spawn(async move {
                    let opened = work.await;
                    let error = if let Err(Refusal::Request(error)) = &opened { Some(error.clone()) } else { None };
                    responder.reply(opened);
                    (name, error)
                });
            }
            Step::Cell(evaluation) => {
                self.spawn_cancellable(evaluation.run.canceller(), responder, |responder| {
                    deliver(evaluation, responder)
                });
            }
            Step::Command(execution, chunks) => {
                self.spawn_cancellable(execution.canceller(), responder, async |responder| {
                    stream(chunks, &responder).await;
                    let result = execution.await;
                    let bytes = result.as_ref().map_or(0, |outcome| outcome.stdout.len() + outcome.stderr.len());
                    (offload(bytes, move || responder.reply(result.map(Response::Exec))).await, None)
                });
            }
        }
    }

    /// `deliver` returns whether its reply was sent, and that reply's receipt.
    fn spawn_cancellable<F: Future<Output = (bool, Option<Receipt>)> + Send + 'static>(
        &mut self,
        canceller: Canceller,
        responder: Responder,
        deliver: impl FnOnce(Responder) -> F,
    ) {
        self.serial += 1;
        let key = (responder.id.as_ref().map(Value::to_string).unwrap_or_default(), self.serial);
        let (cells, replies, abandoned) = (self.cells.clone(), self.replies.clone(), CancellationToken::new());
        cells.lock().insert(key.clone(), (canceller, abandoned.clone()));
        let delivery = deliver(responder);
        self.tasks.spawn(async move {
            let (was_sent, receipt) = delivery.await;
            replies.remember(&key.0, receipt);
            if !was_sent || abandoned.is_cancelled() {
                replies.requeue_undelivered(&key.0);
            }
            cells.lock().remove(&key);
        });
    }

    fn cancel(&self, Cancel { id, abandon }: &Cancel) -> Result<Response, Error> {
        let id = message::read_id(id.as_str())
            .ok_or_else(|| Error::invalid("id: give the id of an `eval` or `exec` request"))?;
        let id = id.to_string();
        for (_, (canceller, abandoned)) in self.cells.lock().range((id.clone(), 0)..=(id.clone(), u64::MAX)) {
            canceller.cancel();
            if *abandon == Some(true) {
                abandoned.cancel();
            }
        }
        if *abandon == Some(true) {
            self.replies.requeue_undelivered(&id);
        }
        Ok(Response::Cancel(Empty {}))
    }
}

/// Sends output as it happens, until its end.
async fn stream(mut chunks: Option<Chunks>, responder: &Responder) {
    while let Some(chunk) = async { chunks.as_mut()?.next().await }.await {
        // A display waits for the outcome.
        if chunk.display.is_none() {
            let output = OutputNotice { id: responder.id.clone().into(), stream: chunk.stream, text: chunk.text };
            message::notify(&responder.outbox, "output", &output);
            responder.outbox.below(STREAM_BACKLOG_BYTES).await;
        }
    }
}

/// Sends a cell's output, and then its outcome. Returns whether that was sent, and its receipt.
async fn deliver(evaluation: Evaluation, responder: Responder) -> (bool, Option<Receipt>) {
    let Evaluation { session, run, chunks, render, images: wants_images } = evaluation;
    stream(chunks, &responder).await;
    let outcome = match run.raw().await {
        Ok(outcome) => outcome,
        Err(error) => return (responder.reply(Err::<(), _>(error)), None),
    };
    let receipt = session.receipt(outcome.without_data());
    let bytes = if responder.id.is_some() { outcome.data_bytes() } else { 0 };
    let send = move || {
        let abridged = (render || wants_images).then(|| outcome.abridged());
        let mut rendered = abridged.as_ref().filter(|_| render).map(Outcome::render);
        let images = abridged.filter(|_| wants_images).map(|abridged| {
            let mut all = ModelImages::default();
            all.add(&abridged);
            let (images, notes) = all.fit(MAX_IMAGES_BYTES);
            if let Some(text) = &mut rendered {
                text.extend(notes.iter().map(|note| format!("\n{note}")));
            }
            images
        });
        responder.reply(Ok::<_, Fault>(Response::Eval(Box::new(EvalResult { outcome, rendered, images }))))
    };
    // A small image can take long to decode.
    let bytes = if wants_images && bytes > 0 { bytes.max(LARGE_BYTES) } else { bytes };
    (offload(bytes, send).await, receipt)
}
