//! The `serve` protocol, message by message. `UPDATE_EXPECT=1` rewrites the transcript and the schema.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use expect_test::expect_file;
use serde_json::{Value, json};

use crate::support::{PROGRAM, Program, Ran};

const TRANSCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/serve.txt");

/// Keeps only the type of what differs from run to run, or is for people to read.
fn steady(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(steady),
        Value::Object(fields) => {
            for (name, field) in fields {
                match (&**name, &field) {
                    ("duration_ms" | "call_id", Value::Number(_)) => *field = json!(0),
                    ("version" | "message" | "traceback" | "hint" | "reason" | "folder", Value::String(_)) => {
                        *field = json!("...");
                    }
                    ("text", Value::String(text)) if text.len() > 100 => *field = json!("..."),
                    // The sandbox's depends on the system.
                    ("capabilities", Value::Array(all)) => *field = all[..2].into(),
                    _ => steady(field),
                }
            }
        }
        _ => {}
    }
}

#[apply(trial!)]
fn each_message_is_as_in_the_transcript() {
    let folder = tempfile::tempdir().unwrap();
    let expected = std::fs::read_to_string(TRANSCRIPT).unwrap();
    let mut server = Program::start(&["serve", "--enabled-kernels", "js"]);
    let mut actual = String::new();
    for line in expected.lines() {
        if line.starts_with('<') {
            let mut message = server.message();
            steady(&mut message);
            actual += &format!("< {message}\n");
            continue;
        }
        if let Some(request) = line.strip_prefix("> ") {
            server.write(format!("{}\n", request.replace("FOLDER", &folder.path().to_string_lossy())).as_bytes());
        }
        actual += &format!("{line}\n");
    }
    expect_file![TRANSCRIPT].assert_eq(&actual);
}

fn schema() -> String {
    Ran::of(Command::new(PROGRAM).arg("schema")).stdout
}

#[apply(trial!)]
fn the_schema_in_the_docs_is_current() {
    expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/docs/protocol.schema.json")].assert_eq(&schema());
}

#[apply(trial!)]
fn each_request_that_succeeds_in_the_transcript_fits_the_schema_and_so_does_its_result() {
    let schema: Value = serde_json::from_str(&schema()).unwrap();
    let transcript = std::fs::read_to_string(TRANSCRIPT).unwrap();
    let mut requests = std::collections::BTreeMap::new();
    let mut checked = 0;
    for (mark, line) in transcript.lines().filter_map(|line| line.split_once(' ')) {
        let message: Value = serde_json::from_str(line).unwrap_or_default();
        if mark == ">" && message["method"].is_string() {
            requests.insert(message["id"].to_string(), message);
        } else if mark == "<" && message.get("result").is_some() {
            let request = &requests[&message["id"].to_string()];
            let params = request.get("params").cloned().unwrap_or(json!({}));
            for (part, data) in [("params", &params), ("result", &message["result"])] {
                let own = &schema["x-methods"][request["method"].as_str().unwrap()][part];
                jsonschema::validate(&json!({"$ref": own["$ref"], "$defs": schema["$defs"]}), data).unwrap();
                checked += 1;
            }
        }
    }
    assert!(checked > 40);
}

#[apply(trial!)]
fn the_listed_methods_are_those_in_the_docs_and_each_succeeds_in_the_transcript() {
    let hello = Program::start(&["serve"]).ask("hello", json!({}));
    let listed: BTreeSet<String> = serde_json::from_value(hello["result"]["methods"].clone()).unwrap();

    let page =
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/reference/protocol.md")).unwrap();
    let rows =
        page.lines().skip_while(|line| !line.starts_with("| Method")).skip(2).take_while(|line| !line.is_empty());
    let documented = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    assert_eq!(listed, documented.map(Into::into).collect());

    let transcript = std::fs::read_to_string(TRANSCRIPT).unwrap();
    let messages =
        |mark| transcript.lines().filter_map(move |line| serde_json::from_str::<Value>(line.strip_prefix(mark)?).ok());
    let has_result =
        |request: &Value| messages("< ").any(|reply| reply["id"] == request["id"] && reply.get("result").is_some());
    let succeeded =
        messages("> ").filter(has_result).filter_map(|request| Some(request["method"].as_str()?.to_owned()));
    assert_eq!(listed, succeeded.collect());
}
