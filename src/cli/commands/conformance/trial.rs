//! Runs one case in one kernel, with a server and a folder of its own.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::case::{Case, Step, Table};
use super::client::{Client, result_of};
use super::judge::judge;
use crate::service::settings::Settings;

/// A kernel under test.
pub struct Subject {
    pub name: String,
    /// The built-in kernel whose cases it takes.
    pub driver: String,
}

struct Trial<'a> {
    client: Client,
    subject: &'a Subject,
    settings: &'a Settings,
    folder: String,
    pids: Vec<u64>,
}

/// How a case that did not fail ended.
pub enum Verdict {
    Passed,
    Skipped,
}

pub fn run(case: &Case, subject: &Subject, settings: &Settings) -> Result<Verdict, String> {
    let platform = format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH);
    if case.platform.as_ref().is_some_and(|wanted| !platform.starts_with(wanted)) {
        return Ok(Verdict::Skipped);
    }
    let top = tempfile::tempdir().map_err(|cause| cause.to_string())?;
    let folder = top.path().join("work");
    let client =
        write_files(case, &folder).and_then(|()| Client::start()).map_err(|cause| format!("set-up: {cause}"))?;
    let mut trial = Trial { client, subject, settings, folder: folder.display().to_string(), pids: Vec::new() };
    if !trial.has_packages(&case.needs)? {
        return trial.client.finish().map(|()| Verdict::Skipped);
    }
    let options = trial.params("open", &case.options);
    trial.client.ask("open", &options).map_err(|fault| format!("open: {fault}"))?;
    for (index, step) in case.steps.iter().enumerate() {
        trial.step(step).map_err(|fault| format!("step {}: {fault}", index + 1))?;
    }
    trial.client.finish().map(|()| Verdict::Passed)
}

fn write_files(case: &Case, folder: &Path) -> std::io::Result<()> {
    fs::create_dir(folder)?;
    case.files.iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, text))
    })
}

impl Trial<'_> {
    fn fill(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => text.replace("{dir}", &self.folder).replace("{kernel}", &self.subject.name).into(),
            Value::Array(items) => items.iter().map(|item| self.fill(item)).collect(),
            Value::Object(table) => table.iter().map(|(key, item)| (key.clone(), self.fill(item))).collect(),
            other => other.clone(),
        }
    }

    fn params(&self, method: &str, given: &Table) -> Table {
        let mut params: Table = given.iter().map(|(key, value)| (key.clone(), self.fill(value))).collect();
        params.entry("session").or_insert(json!("case"));
        if method == "open" {
            params.entry("cwd").or_insert(json!(self.folder));
            if params.get("tools") == Some(&json!(true)) {
                params.insert("tools".into(), super::tools::specs());
            }
            return self.settings.options(params);
        }
        if !["close", "copy", "fork"].contains(&method) {
            params.entry("lang").or_insert(json!(self.subject.name));
        }
        params
    }

    /// It asks in another session, so that the case's own is untouched.
    fn has_packages(&mut self, names: &[String]) -> Result<bool, String> {
        if names.is_empty() {
            return Ok(true);
        }
        let code = "import importlib.util; all(map(importlib.util.find_spec, inputs))";
        let mut params = Table::from_iter([("session".into(), json!("packages"))]);
        self.client.ask("open", &self.params("open", &params))?;
        params.extend([("code".into(), json!(code)), ("inputs".into(), json!(names))]);
        // A case for Bash may need them too.
        if self.subject.driver == "bash" {
            params.insert("lang".into(), json!("python"));
        }
        Ok(self.client.ask("eval", &self.params("eval", &params))?["value"]["json"] == true)
    }

    fn step(&mut self, step: &Step) -> Result<(), String> {
        sleep(Duration::from_millis(step.pause_ms));
        let method = step.method.as_deref().unwrap_or("eval");
        let mut params = self.params(method, &step.params);
        if method == "eval" {
            let lang = if params["lang"] == *self.subject.name {
                &self.subject.driver
            } else {
                params["lang"].as_str().unwrap_or_default()
            };
            let code = step.code_for(lang);
            params.insert(
                "code".into(),
                code.ok_or("it has no code for this language")?.repeat(step.repeat.unwrap_or(1)).into(),
            );
        }
        self.client.streamed = ["stdout", "stderr"].map(|stream| (stream.into(), String::new())).into();
        self.client.naps.peak.store(0, SeqCst);
        let id = self.client.send(method, &params);
        if let Some(ms) = step.cancel_after_ms {
            sleep(Duration::from_millis(ms));
            self.client.ask("cancel", &Table::from_iter([("id".into(), id.into())]))?;
        }
        let reply = self.client.reply(id)?;
        if let Some(kind) = &step.fails {
            return if reply["error"]["data"]["kind"] == **kind {
                Ok(())
            } else {
                Err(format!("should fail as {kind}: {:.300}", reply.to_string()))
            };
        }
        let mut result = result_of(reply)?;
        if self.subject.driver == "bash" && step.bash.is_some() {
            take_printed_value(&mut result)?;
        }
        result["streamed"] = json!(self.client.streamed);
        result["peak_calls"] = self.client.naps.peak.load(SeqCst).into();
        judge(step, &result)?;
        if step.keep_pid {
            self.pids.push(result["value"]["json"].as_u64().ok_or("the value is no process id")?);
        }
        let deadline = Instant::now() + Duration::from_secs(3);
        while step.pids_gone && !self.pids.is_empty() {
            if Instant::now() > deadline {
                return Err(format!("still running: {:?}", self.pids));
            }
            self.pids.retain(|&pid| crate::process::is_running(pid));
            sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}

/// Bash has no values, so a last line of `=> JSON` stands for one.
fn take_printed_value(outcome: &mut Value) -> Result<(), String> {
    let stdout = outcome["stdout"].as_str().unwrap_or_default().to_owned();
    if let Some((before, text)) = stdout.rsplit_once("=> ") {
        let json: Value = serde_json::from_str(text).map_err(|_| format!("the value is not JSON: {text:.300}"))?;
        outcome["value"] = json!({"text": text.trim_end(), "json": json});
        outcome["stdout"] = before.into();
    }
    Ok(())
}
