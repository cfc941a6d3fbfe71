//! `/run_code`, with the request and the reply of SandboxFusion.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::reply::{self, Refusal, Response};
use crate::json_repair::replace_lone_surrogates;
use crate::process::machine_memory;
use crate::runtime::offload;
use crate::service::bytes::Base64;
use crate::service::settings::{Settings, from_json};
use crate::session::scripts::{Fetched, Interpreter, Script, Scripts};
use crate::{CommandOutcome, Error, ErrorKind, Options, Status};

const MAX_OUTPUT_BYTES: u64 = 8 << 20;
/// The most that `run_timeout` can ask for, unless the server has a `--timeout`.
const MAX_TIMEOUT_MS: u64 = 600_000;
const USUAL_SECONDS: f64 = 10.0;
const MAX_FILES: usize = 10_000;

/// Other fields, such as `compile_timeout`, have no meaning here.
#[derive(Deserialize)]
struct Request {
    code: String,
    language: String,
    stdin: Option<String>,
    run_timeout: Option<f64>,
    #[serde(rename = "memory_limit_MB")]
    megabytes: Option<f64>,
    files: Option<BTreeMap<PathBuf, Option<Base64>>>,
    fetch_files: Option<Vec<PathBuf>>,
}

pub struct RunCode {
    scripts: Arc<Scripts>,
    runtime: Handle,
    max_timeout: Option<Duration>,
    /// A script waits for one of these, and only then does its time begin.
    running: Arc<Semaphore>,
    /// One for each script that is running or waiting.
    places: Arc<Semaphore>,
    total_places: usize,
    closed: CancellationToken,
    /// A close waits for these.
    tasks: TaskTracker,
}

impl RunCode {
    pub fn new(given: Map<String, Value>, most: Option<u16>, max_queued: u16, runtime: Handle) -> Result<Self, Error> {
        // With more scripts than processors, one would time out for the others' work.
        let most = most.map_or_else(|| std::thread::available_parallelism().map_or(1, Into::into), usize::from);
        let usual = json!({
            "timeout_ms": MAX_TIMEOUT_MS,
            "max_stdout_bytes": MAX_OUTPUT_BYTES,
            "max_stderr_bytes": MAX_OUTPUT_BYTES,
            "max_memory_bytes": machine_memory().map(|bytes| bytes / 2 / most as u64),
        });
        let Settings { registry, defaults, .. } = Settings::new(usual, given)?;
        let options: Options = from_json(defaults.into())?;
        let max_timeout = crate::api::options::time_limit(options.timeout_ms);
        let (scripts, closed) = (Arc::new(Scripts::new(registry, options)), CancellationToken::new());
        let (shared, cancel, tasks) = (scripts.clone(), closed.clone(), TaskTracker::new());
        tasks.spawn_on(async move { shared.warm_up(&cancel).await }, &runtime);
        let total_places = most + usize::from(max_queued);
        let [running, places] = [most, total_places].map(|count| Arc::new(Semaphore::new(count)));
        Ok(Self { scripts, runtime, max_timeout, running, places, total_places, closed, tasks })
    }

    pub fn is_busy(&self) -> bool {
        self.places.available_permits() < self.total_places
    }

    pub async fn close(&self) {
        self.closed.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.scripts.close().await;
    }

    pub async fn respond(&self, body: Vec<u8>) -> Result<Response, Refusal> {
        let full = |_| Refusal(StatusCode::TOO_MANY_REQUESTS, "the queue is full; try again soon".into());
        let place = self.places.clone().try_acquire_owned().map_err(full)?;
        let max_timeout = self.max_timeout;
        let script = offload(body.len(), move || read(&body, max_timeout)).await.map_err(invalid)?;
        let turn = self.running.clone().acquire_owned().await;
        let cancel = self.closed.child_token();
        // If the client leaves, this future is dropped, and the script is ended.
        let _cancel_on_drop = cancel.clone().drop_guard();
        let scripts = self.scripts.clone();
        let run = async move {
            let _held = place;
            scripts.run(script, turn.ok(), &cancel).await
        };
        match self.tasks.spawn_on(run, &self.runtime).await.map_err(Error::invalid).flatten() {
            Ok((outcome, files)) => {
                let bytes = outcome.stdout.len()
                    + outcome.stderr.len()
                    + files.iter().map(|(_, data)| data.len()).sum::<usize>();
                Ok(offload(bytes, move || reply::json(StatusCode::OK, &answer(&outcome, files))).await)
            }
            Err(error) if matches!(error.kind(), ErrorKind::InvalidParams | ErrorKind::UnknownKernel) => {
                Err(invalid(error.to_string()))
            }
            Err(error) => Ok(reply::json(StatusCode::OK, &sandbox_error(&error.to_string()))),
        }
    }
}

fn invalid(message: String) -> Refusal {
    Refusal(StatusCode::UNPROCESSABLE_ENTITY, message)
}

fn read(body: &[u8], max_timeout: Option<Duration>) -> Result<Script, String> {
    let text = str::from_utf8(body).map_err(|cause| format!("the body is not UTF-8: {cause}"))?;
    let text = replace_lone_surrogates(text.trim_start_matches('\u{feff}'));
    let request: Request = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text))
        .map_err(|cause| format!("{:.500}", cause.to_string()))?;
    let interpreter = match &*request.language {
        "python" => Interpreter::Python,
        "nodejs" => Interpreter::Node,
        "bash" => Interpreter::Bash,
        other => return Err(format!("language: this server can't run `{other:.40}`; use python, nodejs or bash")),
    };
    let seconds = Some(request.run_timeout.unwrap_or(USUAL_SECONDS)).filter(|seconds| *seconds > 0.0);
    let seconds = seconds.ok_or("run_timeout: give a number of seconds above 0")?;
    let timeout = Duration::from_secs_f64(seconds.clamp(0.001, u32::MAX.into()));
    if let Some(most) = max_timeout.filter(|most| timeout > *most) {
        return Err(format!("run_timeout: this server allows at most {} seconds; see --timeout", most.as_secs_f64()));
    }
    let files = request.files.into_iter().flatten().filter_map(|(path, content)| Some((path, content?.0)));
    let (files, wanted) = (files.collect::<Vec<_>>(), request.fetch_files.unwrap_or_default());
    if files.len().max(wanted.len()) > MAX_FILES {
        return Err(format!("`files` and `fetch_files` each have at most {MAX_FILES} paths"));
    }
    // SandboxFusion's -1, for no limit, becomes 0.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    let max_memory_bytes = request.megabytes.map(|size| (size * f64::from(1 << 20)) as u64);
    Ok(Script { interpreter, code: request.code, stdin: request.stdin, timeout, max_memory_bytes, files, wanted })
}

fn sandbox_error(message: &str) -> Value {
    json!({"status": "SandboxError", "message": message, "compile_result": null, "run_result": null, "files": {}})
}

fn answer(outcome: &CommandOutcome, files: Fetched) -> Value {
    let mut notes = outcome.notes.clone();
    // As Python's `subprocess` gives it.
    let (status, code) = match outcome.status {
        Status::Ok | Status::Error => ("Finished", outcome.signal.map(|signal| -signal).or(outcome.exit_code)),
        Status::Timeout => ("TimeLimitExceeded", None),
        // A script that kills its parent has failed by its own doing, and must not be tried again as if we had.
        Status::Limit | Status::Crashed => ("Finished", Some(-libc::SIGKILL)),
        _ => return sandbox_error("the server stopped before the script had ended"),
    };
    if let cut @ 1.. = outcome.omitted.stdout + outcome.omitted.stderr {
        notes.push(format!("{cut} bytes of output were cut, by max_stdout_bytes or max_stderr_bytes."));
    }
    json!({
        "status": if code == Some(0) { "Success" } else { "Failed" },
        "message": notes.join(" "),
        "compile_result": null,
        "run_result": {
            "status": status,
            "execution_time": outcome.duration_ms / 1000.0,
            "return_code": code,
            "stdout": outcome.stdout,
            "stderr": outcome.stderr,
        },
        "executor_pod_name": null,
        "files": files.into_iter().map(|(path, data)| (path, Base64(data))).collect::<BTreeMap<_, _>>(),
    })
}
