//! The few host functions that the QuickJS driver is built on. Cells never see them.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rquickjs::context::EvalOptions;
use rquickjs::promise::PromiseState;
use rquickjs::{Array, Ctx, Function, Object, Promise, Result, TypedArray, Value};
use url::{Url, quirks};

use super::link::{Command, EngineLink, Inbox};
use super::raw::Heap;
use super::{locale, raw};
use crate::api::chunk::Stream;
use crate::kernel::calls::{Call, Host, relay};
use crate::lang::javascript::encode;
use crate::output::Display;

const WRITE_BYTES: usize = 64 << 10;

/// What the driver leaves for the engine's loop.
#[derive(Default)]
pub(super) struct Mailbox {
    /// The JSON of the running cell's reply.
    pub(super) reply: Option<String>,
    /// The running cell's gate.
    pub(super) host: Option<Arc<dyn Host>>,
    /// The one file that the driver can reach, during a request about variables. No script ever names a path.
    pub(super) file: Option<std::path::PathBuf>,
    /// Each has a larger twin in the engine's heap, so the memory limit bounds them.
    due: BTreeSet<(Instant, u64)>,
    timers: HashMap<u64, Instant>,
}

impl Mailbox {
    pub(super) fn next_timer(&self) -> Option<(Instant, u64)> {
        self.due.first().copied()
    }

    pub(super) fn disarm(&mut self, timer: u64) {
        if let Some(at) = self.timers.remove(&timer) {
            self.due.remove(&(at, timer));
        }
    }

    fn arm(&mut self, timer: u64, ms: u32) {
        self.disarm(timer);
        let at = Instant::now() + Duration::from_millis(ms.into());
        self.timers.insert(timer, at);
        self.due.insert((at, timer));
    }
}

/// Starts the driver, and gives the object of its entry points.
pub(super) fn boot<'js>(
    ctx: &Ctx<'js>,
    link: &Arc<EngineLink>,
    heap: &Rc<Heap>,
    mailbox: &Rc<RefCell<Mailbox>>,
    inbox: &Rc<Inbox>,
) -> Result<Object<'js>> {
    let host = Object::new(ctx.clone())?;
    macro_rules! offer {
        ($name:literal, $function:expr) => {
            host.set($name, Function::new(ctx.clone(), $function)?)?
        };
    }
    // As integers, the largest limits would wrap round to -1.
    #[expect(clippy::cast_precision_loss, reason = "no limit of that size can be met")]
    let number = |limit: u64| limit as f64;
    host.set("maxValueBytes", number(link.limits.value))?;
    host.set("maxResultBytes", number(link.limits.result))?;
    host.set("maxDisplayBytes", number(link.limits.display))?;
    let shown = link.clone();
    offer!("display", move |json: String| shown
        .sink
        .display(Display::new(serde_json::from_str(&json).unwrap_or_default())));
    let caller = link.clone();
    let heap = heap.clone();
    let calls = mailbox.clone();
    offer!("call", move |json: String| {
        let memory = Some((heap.used() as u64, caller.limits.memory));
        let call = Call { memory, ..serde_json::from_str(&json).ok()? };
        let commands = caller.commands.clone();
        relay(calls.borrow().host.as_ref(), call, encode, move |answer| drop(commands.send(Command::Answer(answer))))
    });
    let inbox = inbox.clone();
    offer!("nextAnswer", move || inbox.next_answer());
    offer!("resolve", |path: String| resolve(&path));
    offer!("load", |ctx: Ctx<'js>, name: String| raw::load(&ctx, &name));
    offer!("evaluate", |ctx: Ctx<'js>, source: String, file: String| evaluate(&ctx, source, file));
    let link = link.clone();
    offer!("write", move |descriptor: u8, text: rquickjs::String<'js>| {
        let stream = if descriptor == 1 { Stream::Stdout } else { Stream::Stderr };
        for part in text.to_cstring()?.as_bytes().chunks(WRITE_BYTES).take_while(|_| !link.is_dead()) {
            link.sink.write(stream, part);
        }
        Result::Ok(())
    });
    let [replies, arms, disarms] = [(); 3].map(|()| mailbox.clone());
    offer!("reply", move |json: String| replies.borrow_mut().reply = Some(json));
    offer!("arm", move |timer: u64, ms: u32| arms.borrow_mut().arm(timer, ms));
    offer!("disarm", move |timer: u64| disarms.borrow_mut().disarm(timer));
    let [appends, reads] = [(); 2].map(|()| mailbox.clone());
    offer!("append", move |text: rquickjs::String<'js>| {
        let mut file =
            std::fs::OpenOptions::new().append(true).open(appends.borrow().file.clone().unwrap_or_default())?;
        Result::Ok(std::io::Write::write_all(&mut file, text.to_cstring()?.as_bytes())?)
    });
    offer!("read", move || Result::Ok(std::fs::read_to_string(reads.borrow().file.clone().unwrap_or_default())?));
    offer!("classOf", |value: Value<'js>| raw::class_name(&value));
    offer!("proxyTarget", |value: Value<'js>| value.as_proxy().map(rquickjs::Proxy::target).transpose());
    offer!("promiseState", |promise: Promise<'js>| promise_state(&promise));
    offer!("encode", |ctx: Ctx<'js>, text: rquickjs::String<'js>| TypedArray::new_copy(
        ctx,
        text.to_cstring()?.as_bytes()
    ));
    offer!("decode", |bytes: TypedArray<'js, u8>, fatal: bool| raw::with_bytes(&bytes, |bytes| decode(bytes, fatal)));
    offer!("random", |ctx: Ctx<'js>, count: u32| {
        let mut bytes = vec![0u8; count as usize];
        getrandom::fill(&mut bytes).map_err(std::io::Error::other)?;
        TypedArray::new_copy(ctx, bytes)
    });
    let comparer = RefCell::new(locale::Comparer::default());
    offer!("compare", move |left: String, right: String, how: String| comparer
        .borrow_mut()
        .compare(&left, &right, how));
    offer!("formatNumber", |digits: String, how: String| locale::format_number(&digits, &how));
    offer!("parseUrl", |text: String, base: Option<String>| parse_url(&text, base.as_deref()).as_ref().map(url_parts));
    offer!("changeUrl", |href: String, part: String, value: String| change_url(&href, &part, &value)
        .as_ref()
        .map(url_parts));
    raw::load(ctx, "boot")?.call((host,))
}

/// The module that a `require` means. No two have one file name.
fn resolve(path: &str) -> Option<String> {
    Some(path.strip_suffix(".js")?.rsplit('/').next()?.into())
}

fn evaluate<'js>(ctx: &Ctx<'js>, source: String, file: String) -> Result<Value<'js>> {
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(file);
    ctx.eval_with_options(source, options)
}

/// `[]` while pending, else whether it was fulfilled, and with what.
fn promise_state<'js>(promise: &Promise<'js>) -> Result<Array<'js>> {
    let ctx = promise.ctx();
    let state = Array::new(ctx.clone())?;
    if let Some(result) = promise.result::<Value<'js>>() {
        let settled = result.unwrap_or_else(|_| ctx.catch());
        state.set(0, promise.state() == PromiseState::Resolved)?;
        state.set(1, settled)?;
    }
    Ok(state)
}

fn decode(bytes: &[u8], fatal: bool) -> Option<String> {
    if fatal {
        str::from_utf8(bytes).ok().map(str::to_owned)
    } else {
        Some(String::from_utf8_lossy(bytes).into_owned())
    }
}

fn parse_url(text: &str, base: Option<&str>) -> Option<Url> {
    Url::options().base_url(base.map(Url::parse).transpose().ok()?.as_ref()).parse(text).ok()
}

/// In the order of `PARTS` in `url.js`.
fn url_parts(url: &Url) -> Vec<String> {
    use quirks::{hash, host, hostname, href, password, pathname, port, protocol, search, username};
    let rest =
        [protocol, username, password, host, hostname, port, pathname, search, hash].map(|part| part(url).to_owned());
    [href(url).to_owned(), quirks::origin(url)].into_iter().chain(rest).collect()
}

/// `None` for a value that the standard says to ignore.
fn change_url(href: &str, part: &str, value: &str) -> Option<Url> {
    let mut url = Url::parse(href).ok()?;
    match part {
        "protocol" => quirks::set_protocol(&mut url, value).ok()?,
        "username" => quirks::set_username(&mut url, value).ok()?,
        "password" => quirks::set_password(&mut url, value).ok()?,
        "host" => quirks::set_host(&mut url, value).ok()?,
        "hostname" => quirks::set_hostname(&mut url, value).ok()?,
        "port" => quirks::set_port(&mut url, value).ok()?,
        "pathname" => quirks::set_pathname(&mut url, value),
        "search" => quirks::set_search(&mut url, value),
        "hash" => quirks::set_hash(&mut url, value),
        _ => return None,
    }
    Some(url)
}
