//! Brings a call's arguments to the shape that its tool's schema describes. It works on their text, of any size.

use serde_json::Value;

use crate::api::json::{Parts, RawJson};
use crate::api::tool::ToolSpec;
use crate::kernel::calls::Call;
use crate::lang::parameter_names;

/// Gives each positional argument the name of its property. The error says what is wrong with the call.
pub(super) fn by_name(spec: &ToolSpec, call: &Call) -> Result<RawJson, String> {
    let is_object = |json: &RawJson| json.as_str().starts_with('{');
    let (positional, keywords): (Box<dyn Iterator<Item = (String, &str)>>, _) = match &call.positional {
        Some(places) if is_object(places) && is_object(&call.args) => {
            (Box::new(Parts::of(places.as_str()).members()), call.args.as_str())
        }
        Some(_) => return Err("they can't be read".into()),
        None if is_object(&call.args) || parameter_names(spec).is_empty() => return Ok(call.args.clone()),
        None => (Box::new([("0".into(), call.args.as_str())].into_iter()), "{}"),
    };
    let names = parameter_names(spec);
    let mut unused: Vec<_> = names.iter().map(Some).collect();
    let mut text = String::new();
    for (place, value) in positional {
        let Some(name) = place.parse().ok().and_then(|place: usize| unused.get_mut(place)?.take()) else {
            return Err(match names.len() {
                0 => "it has no parameters to fill by position, so give it one argument".into(),
                count => format!("it takes at most {count} by position"),
            });
        };
        text += &format!("{}:{value},", Value::from(*name));
    }
    let is_filled = |key: &String| names.iter().zip(&unused).any(|(name, unused)| name == key && unused.is_none());
    if let Some((twice, _)) = Parts::of(keywords).members().find(|(key, _)| is_filled(key)) {
        return Err(format!("`{twice}` is given both by position and by name"));
    }
    let keywords = &keywords[1..];
    Ok(RawJson::written(format!("{{{}{keywords}", if keywords == "}" { text.trim_end_matches(',') } else { &text })))
}

/// A rich value is a list of the mark, a kind and a plain form, from which alone the client makes it. This gives that form.
pub(super) fn without_rich_values(args: &RawJson, mark: &str) -> RawJson {
    fn write(json: &str, start: &str, plain: &mut String) {
        if json.starts_with(start) {
            write(Parts::of(json).nth(2).unwrap_or("null"), start, plain);
        } else if json.starts_with(['[', '{']) && json.contains(start) {
            let marks = if json.starts_with('[') { [',', ','] } else { [':', ','] };
            *plain += &json[..1];
            for (index, part) in Parts::of(json).enumerate() {
                write(part, start, plain);
                plain.push(marks[index % 2]);
            }
            plain.pop();
            *plain += &json[json.len() - 1..];
        } else {
            *plain += json;
        }
    }
    let mut plain = String::new();
    write(args.as_str(), &format!("[\"{mark}\","), &mut plain);
    RawJson::written(plain)
}
