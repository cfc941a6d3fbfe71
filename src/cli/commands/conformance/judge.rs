//! Holds a result to what a step asks of it.

use serde_json::{Value, json};

use super::case::{Step, Table};

type Test = fn(&Value, &Value) -> Option<bool>;

pub fn judge(step: &Step, result: &Value) -> Result<(), String> {
    let mut want = step.want.clone();
    for (name, usual) in [("status", "ok"), ("state", "kept")] {
        if step.method.is_none() && !step.one_of.contains_key(name) {
            want.entry(name).or_insert(json!(usual));
        }
    }
    let checks: [(&str, &Table, Test); 7] = [
        ("want", &want, |got, want| Some(matches(got, want))),
        ("has", &step.has, |got, text| Some(got.as_str()?.contains(text.as_str()?))),
        ("lacks", &step.lacks, |got, text| Some(!got.as_str()?.contains(text.as_str()?))),
        ("ends", &step.ends, |got, text| Some(got.as_str()?.ends_with(text.as_str()?))),
        ("one_of", &step.one_of, |got, allowed| Some(allowed.as_array()?.contains(got))),
        ("at_least", &step.at_least, |got, least| Some(got.as_f64()? >= least.as_f64()?)),
        ("max_bytes", &step.max_bytes, |got, most| Some(got.as_str()?.len() as u64 <= most.as_u64()?)),
    ];
    for (kind, table, test) in checks {
        for (path, expected) in leaves(table) {
            let got = field(result, &path);
            // Data must be exactly as asked, with no keys to spare.
            let exact = kind == "want" && path.last() == Some(&"json");
            if !got.is_some_and(|got| if exact { got == expected } else { test(got, expected) == Some(true) }) {
                let got = got.map_or_else(|| "nothing".into(), Value::to_string);
                let cause = Some(&result["error"])
                    .filter(|error| !error.is_null())
                    .map(|error| format!(" ({:.400})", error.to_string()));
                return Err(format!(
                    "{kind} {} {:.200}, got {got:.400}{}",
                    path.join("."),
                    expected.to_string(),
                    cause.unwrap_or_default()
                ));
            }
        }
    }
    for dotted in &step.absent {
        let path: Vec<_> = dotted.split('.').collect();
        if let Some(got) = field(result, &path).filter(|got| !got.is_null() || path.last() == Some(&"json")) {
            return Err(format!("{dotted} should be absent, got {:.200}", got.to_string()));
        }
    }
    Ok(())
}

/// Equality, in which 1 and 1.0 differ, but a table may have more keys than were asked for.
fn matches(got: &Value, want: &Value) -> bool {
    match (got, want) {
        (Value::Array(got), Value::Array(want)) => {
            got.len() == want.len() && got.iter().zip(want).all(|(got, want)| matches(got, want))
        }
        (Value::Object(got), Value::Object(want)) => {
            want.iter().all(|(key, want)| got.get(key).is_some_and(|got| matches(got, want)))
        }
        _ => got == want,
    }
}

fn leaves(table: &Table) -> Vec<(Vec<&str>, &Value)> {
    let mut found = Vec::new();
    for (key, value) in table {
        match value {
            Value::Object(inner) if key != "json" => {
                found.extend(leaves(inner).into_iter().map(|(path, leaf)| ([&[&**key], &path[..]].concat(), leaf)));
            }
            _ => found.push((vec![&**key], value)),
        }
    }
    found
}

fn field<'a>(value: &'a Value, path: &[&str]) -> Option<&'a Value> {
    path.iter().try_fold(
        value,
        |value, key| if value.is_array() { value.get(key.parse::<usize>().ok()?) } else { value.get(key) },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_check_can_pass_and_can_fail() {
        let result = json!({"status": "ok", "state": "kept", "stdout": "abc", "cell": 2, "error": null, "value": {"json": {"a": 1, "b": null}}});
        let holds = |step: &str| judge(&toml::from_str(step).unwrap(), &result).is_ok();
        for (good, bad) in [
            ("want.cell = 2", "want.cell = 2.0"),
            ("", "want.value.json = { a = 1 }"),
            ("", "want.missing = 1"),
            ("has.stdout = 'b'", "has.stdout = 'x'"),
            ("lacks.stdout = 'x'", "lacks.missing = 'x'"),
            ("ends.stdout = 'bc'", "ends.stdout = 'ab'"),
            ("one_of.status = ['ok']", "one_of.status = ['error']"),
            ("at_least.cell = 2", "at_least.cell = 3"),
            ("max_bytes.stdout = 3", "max_bytes.stdout = 2"),
            ("absent = ['error', 'missing']", "absent = ['value.json']"),
        ] {
            assert!(holds(good), "{good}");
            assert!(!holds(bad), "{bad}");
        }
        assert!(judge(&Step::default(), &json!({"status": "ok", "state": "lost"})).is_err());
    }
}
