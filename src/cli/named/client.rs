//! A command's side of a named session: finds or starts the server, and sends it cells.

use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::archive::Archive;
use super::greeting::{Attach, Greeting, Hello, Welcome};
use super::home::Home;
use crate::api::options::OptionKind;
use crate::cli::console::signals::cancellable;
use crate::cli::console::terminal::{Style, Terminal};
use crate::cli::failure::Failure;
use crate::cli::rpc::{Inbox, Line, Outbox, Port};
use crate::process::Helper;
use crate::service::protocol;
use crate::service::settings::from_json;
use crate::{Chunk, Options};

const START_LIMIT: Duration = Duration::from_secs(20);
const IDLE_MS: u64 = 3_600_000;

pub struct Connection {
    inbox: Inbox,
    outbox: Outbox,
}

pub struct Attached {
    name: String,
    connection: Connection,
    /// It is for this command's cells, whatever the session's is.
    timeout_ms: Option<Value>,
    last_id: u64,
}

pub async fn attach(name: &str, mut given: Map<String, Value>) -> Result<Attached, Failure> {
    drop(from_json::<Options>(given.clone().into())?);
    let cwd = std::env::current_dir()?;
    let absolute = |path: &mut Value| {
        *path = path.as_str().map_or(path.clone(), |text| {
            json!(cwd.join(text).components().collect::<std::path::PathBuf>().to_string_lossy())
        });
    };
    for (option, value) in &mut given {
        match (&**option, value) {
            ("sandbox", Value::Object(lists)) => {
                let paths = lists.iter_mut().filter(|(name, _)| *name != "hosts");
                paths.filter_map(|(_, list)| list.as_array_mut()).flatten().for_each(absolute);
            }
            (_, value) if is_path(option) => absolute(value),
            _ => {}
        }
    }
    let environment =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let timeout_ms = given.get("timeout_ms").cloned();
    let cwd = cwd.to_string_lossy().into();
    let (_, connection) =
        greet(&Hello::Attach(Attach { name: name.into(), given, cwd, environment: environment.collect() })).await?;
    Ok(Attached { name: name.into(), connection, timeout_ms, last_id: 0 })
}

fn is_path(name: &str) -> bool {
    Options::list()
        .iter()
        .any(|option| option.name == name && matches!(option.kind, OptionKind::File | OptionKind::Folder))
}

pub async fn greet(hello: &Hello) -> Result<(Value, Connection), Failure> {
    let home = Home::find()?;
    let started = Instant::now();
    let mut server = None::<Helper>;
    while started.elapsed() < START_LIMIT {
        if let Ok(stream) = UnixStream::connect(home.socket()) {
            let (input, output) = Port::both(stream.into())?;
            let mut connection = Connection { inbox: Inbox::new(input), outbox: Outbox::new(output) };
            connection.outbox.send(&Greeting { protocol: protocol::VERSION, request: hello });
            // With no answer, the server was just leaving.
            if let Some(welcome) = connection.receive().await {
                return Ok((from_json::<Welcome>(welcome)?.map_err(Failure::new)?, connection));
            }
        }
        match server.as_mut().map(Helper::result).transpose()? {
            Some(None) => {}
            Some(Some(false)) => break,
            // None was started yet, or another held the lock.
            _ => server = Some(start(&home)?),
        }
        tokio::time::sleep(Duration::from_millis(3).max(started.elapsed() / 10)).await;
    }
    Err(Failure::new(format!(
        "the server of named sessions did not start in {}; check that folder, or set EVALCELL_SESSIONS_DIR",
        home.path.display()
    )))
}

/// The sessions that are open, or have expired and would come back.
pub fn saved_names() -> Result<Vec<String>, Failure> {
    Ok(Archive::find(&Home::find()?).saved_names())
}

fn start(home: &Home) -> std::io::Result<Helper> {
    let idle_ms = std::env::var("EVALCELL_SESSIONS_IDLE_MS").ok().and_then(|ms| ms.parse().ok()).unwrap_or(IDLE_MS);
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("serve-named")
        .arg(&home.path)
        .arg(Archive::find(home).0)
        .arg(idle_ms.to_string())
        .env_clear()
        .current_dir("/");
    // `/tmp` may not be writable.
    command.envs(std::env::var_os("TMPDIR").map(|folder| ("TMPDIR", folder)));
    Helper::daemon(&mut command)
}

impl Connection {
    async fn receive(&mut self) -> Option<Value> {
        let line = tokio::select! {
            biased;
            line = self.inbox.next() => line,
            () = self.outbox.deliver() => self.inbox.next().await,
        };
        let Line::Whole(line) = line? else { return None };
        serde_json::from_slice(&line).ok()
    }
}

impl Attached {
    /// The names of the session's running kernels.
    pub async fn kernels(&self) -> Vec<String> {
        let sessions = greet(&Hello::List).await.map(|(sessions, _)| sessions).unwrap_or_default();
        let own = sessions.as_array().into_iter().flatten().filter(|session| session["name"] == self.name);
        let kernels = own.filter_map(|session| session["kernels"].as_array()).flatten();
        kernels.filter_map(|kernel| kernel["name"].as_str().map(Into::into)).collect()
    }

    fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let mut request = json!({"jsonrpc": "2.0", "id": self.last_id, "method": method});
        request["params"] = params;
        self.connection.outbox.send(&request);
        self.last_id
    }

    async fn result(&mut self, mut terminal: Option<&mut Terminal>) -> Result<Value, Failure> {
        let gone = || Failure {
            code: 3,
            message: "the server of named sessions ended; the next command gets the variables that it last saved"
                .into(),
        };
        loop {
            let mut message = self.connection.receive().await.ok_or_else(gone)?;
            match (message["method"].as_str(), &mut terminal) {
                (Some("output"), Some(terminal)) => {
                    let chunk: Chunk = from_json(message["params"].take())?;
                    terminal.write(chunk.stream, &chunk.text).await?;
                }
                _ if message["id"] != self.last_id => {}
                _ => {
                    return message["error"]["message"]
                        .as_str()
                        .map(Failure::new)
                        .map_or_else(|| Ok(message["result"].take()), Err);
                }
            }
        }
    }

    pub async fn ask(&mut self, method: &str, params: Value) -> Result<Value, Failure> {
        self.send(method, params);
        self.result(None).await
    }

    /// Runs a cell or a command, and passes its output to a live terminal as it happens.
    pub async fn run(
        &mut self,
        method: &str,
        mut params: Value,
        terminal: &mut Terminal,
        cancel: &CancellationToken,
    ) -> Result<Value, Failure> {
        params["stream"] = json!(terminal.style == Style::Live);
        params["timeout_ms"] = json!(self.timeout_ms);
        let id = self.send(method, params);
        let outbox = self.connection.outbox.clone();
        let stop = || _ = outbox.send(&json!({"jsonrpc": "2.0", "method": "cancel", "params": {"id": id}}));
        cancellable(cancel, stop, self.result(Some(terminal))).await
    }
}
