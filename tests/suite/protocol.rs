//! The `serve` protocol, message by message. `EVALCELL_BLESS=1` writes the transcript anew, for a change that is meant.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::Program;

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
    if std::env::var_os("EVALCELL_BLESS").is_some() {
        return std::fs::write(TRANSCRIPT, actual).unwrap();
    }
    for (actual, expected) in actual.lines().zip(expected.lines()) {
        assert_eq!(actual, expected);
    }
}

#[apply(trial!)]
fn the_listed_methods_are_those_in_the_docs_and_each_succeeds_in_the_transcript() {
    let hello = Program::start(&["serve"]).ask("hello", json!({}));
    let listed: BTreeSet<String> = serde_json::from_value(hello["result"]["methods"].clone()).unwrap();

    let page = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/serve.md")).unwrap();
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
