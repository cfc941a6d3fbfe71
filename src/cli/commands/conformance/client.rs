//! A client of one `evalcell serve`, which never waits long for it.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::case::Table;
use super::tools::{Naps, respond};
use crate::process::Helper;

const HANG: Duration = Duration::from_secs(20);

pub struct Client {
    _server: Helper,
    /// `None` ends the input.
    requests: Sender<Option<Value>>,
    pub naps: Arc<Naps>,
    messages: Receiver<String>,
    replies: HashMap<u64, Value>,
    last_id: u64,
    /// The text of the `output` notifications so far, by stream.
    pub streamed: HashMap<String, String>,
}

impl Client {
    pub fn start() -> io::Result<Self> {
        let (server, mut stdin, stdout) = Helper::piped(Command::new(std::env::current_exe()?).arg("serve"))?;
        let (requests, outgoing) = mpsc::channel::<Option<Value>>();
        let (incoming, messages) = mpsc::sync_channel(64);
        thread::spawn(move || {
            outgoing
                .iter()
                .map_while(|message| message)
                .try_for_each(|message| stdin.write_all(format!("{message}\n").as_bytes()))
        });
        thread::spawn(move || {
            BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|line| incoming.send(line))
        });
        Ok(Self {
            _server: server,
            requests,
            naps: Arc::default(),
            messages,
            replies: HashMap::new(),
            last_id: 0,
            streamed: HashMap::new(),
        })
    }

    pub fn send(&mut self, method: &str, params: &Table) -> u64 {
        self.last_id += 1;
        let request = json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        drop(self.requests.send(Some(request)));
        self.last_id
    }

    pub fn reply(&mut self, id: u64) -> Result<Value, String> {
        let deadline = Instant::now() + HANG;
        loop {
            if let Some(reply) = self.replies.remove(&id) {
                return Ok(reply);
            }
            let line = self
                .messages
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .map_err(|cause| format!("no reply: {cause}"))?;
            let message = serde_json::from_str::<crate::RawJson>(&line)
                .map_err(|_| format!("the server wrote a line that is not JSON: {line:.100}"))?
                .to_value();
            if let (Some(stream), Some(text)) =
                (message["params"]["stream"].as_str(), message["params"]["text"].as_str())
            {
                self.streamed.entry(stream.into()).or_default().push_str(text);
            } else if message.get("method").is_some() && message.get("id").is_some() {
                let requests = self.requests.clone();
                let naps = self.naps.clone();
                thread::spawn(move || requests.send(Some(respond(&message, &naps))));
            } else if let Some(id) = message["id"].as_u64() {
                self.replies.insert(id, message);
            }
        }
    }

    /// The result of a request that must succeed.
    pub fn ask(&mut self, method: &str, params: &Table) -> Result<Value, String> {
        let id = self.send(method, params);
        result_of(self.reply(id)?)
    }

    /// Ends the input, after which the server must leave by itself.
    pub fn finish(self) -> Result<(), String> {
        drop(self.requests.send(None));
        let deadline = Instant::now() + HANG;
        loop {
            match self.messages.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(_) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(()),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    return Err("the server did not exit at the end of its input".into());
                }
            }
        }
    }
}

pub fn result_of(mut reply: Value) -> Result<Value, String> {
    if reply["result"].is_object() {
        Ok(reply["result"].take())
    } else {
        Err(format!("the request failed: {:.600}", reply["error"].to_string()))
    }
}
