//! Decoding a stored call, and making sure that nothing of it is dropped.
//!
//! serde skips a field that it does not know, at any depth, and another release may have written one
//! that matters. So what was decoded is encoded again. If that lacks a field that was stored and is not
//! null, the field is either read under another name, or not at all. A decoy in its place tells which.
#![allow(missing_docs, reason = "public only for the macro")]

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::decode::decoded;
use super::definition::{Attempt, DurableDef};

const DECOY: &str = "async-exec decoy";
/// This many of a field's neighbours are used to tell objects of different kinds apart.
const MOST_NEIGHBOURS: usize = 64;

/// Checks, for an enqueue, that this release makes the same call of the payload again.
pub(crate) fn check_read_back(payload: &str, task: &DurableDef) -> Result<(), String> {
    let encode_again = || decoded(payload, task.decode)?.1.finish();
    let again = encode_again()?;
    if again == payload {
        return Ok(());
    }
    let [stored, again, once_more] = [payload, &again, &encode_again()?].map(unordered);
    // A type that is never written the same way twice, as one that is encrypted, tells nothing.
    let mut changed = stored.keys().chain(again.keys()).filter(|&name| {
        stored.get(name) != again.get(name) && again.get(name) == once_more.get(name)
    });
    changed
        .next()
        .map_or(Ok(()), |name| Err(format!("argument `{name}` would arrive as another value")))
}

/// Returns the arguments, with each list sorted, since a set writes its items in any order.
fn unordered(payload: &str) -> BTreeMap<String, Value> {
    fn sort(value: &mut Value) {
        match value {
            Value::Array(items) => {
                items.iter_mut().for_each(sort);
                items.sort_by_cached_key(Value::to_string);
            }
            Value::Object(fields) => {
                fields.values_mut().for_each(sort);
                fields.sort_keys();
            }
            _ => {}
        }
    }
    let mut arguments: BTreeMap<String, Value> = serde_json::from_str(payload).unwrap_or_default();
    arguments.values_mut().for_each(sort);
    arguments
}

/// The error names no value.
pub(super) fn whole_attempt(payload: &str, task: &DurableDef) -> Result<Attempt, String> {
    let (attempt, again) = decoded(payload, task.decode)?;
    let Some(again) = again.finish().ok().filter(|again| again != payload) else {
        return Ok(attempt);
    };
    // A `Value` holds less than some arguments do, such as a number of 400 digits.
    let [Ok(stored), Ok(again)] = [payload, &again].map(serde_json::from_str::<Value>) else {
        return Ok(attempt);
    };
    let mut lacking = Lacking::default();
    lacking.compare(&stored, &again);
    let dropped = lacking.found.into_iter().find_map(|path| {
        let (argument, field) = (&path[0], &path[path.len() - 1]);
        let name = if path.len() == 1 { argument.clone() } else { format!("{argument}.{field}") };
        (!task.ignored.contains(&&*name) && is_unread(&stored, &path, task)).then(|| {
            match path.len() {
                1 => format!("it has an argument `{argument}`, which would be dropped"),
                _ => format!("argument `{argument}` has a field `{field}`, which would be dropped"),
            }
        })
    });
    dropped.map_or(Ok(attempt), Err)
}

fn is_unread(stored: &Value, path: &[String], task: &DurableDef) -> bool {
    let mut changed = stored.clone();
    let place = path.iter().try_fold(&mut changed, |value, step| match value {
        Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        value => value.get_mut(step),
    });
    place.into_iter().for_each(|value| *value = serde_json::json!([[{ DECOY: [DECOY] }]]));
    let again = decoded(&changed.to_string(), task.decode).and_then(|(_, again)| again.finish());
    again.is_ok_and(|again| !again.contains(DECOY))
}

/// The fields of one value that another lacks.
#[derive(Default)]
struct Lacking<'a> {
    path: Vec<String>,
    found: Vec<Vec<String>>,
    /// A field is tried once for each argument and set of neighbours, however long a list of such objects is.
    shapes: HashSet<(Option<String>, &'a String, Vec<&'a String>)>,
}

impl<'a> Lacking<'a> {
    fn compare(&mut self, stored: &'a Value, again: &Value) {
        let parts = match stored {
            Value::Array(items) => Vec::from_iter(
                items.iter().enumerate().map(|(at, item)| (at.to_string(), item, again.get(at))),
            ),
            Value::Object(fields) => {
                for (name, _) in fields
                    .iter()
                    .filter(|(name, value)| !value.is_null() && again.get(name).is_none())
                {
                    if self.shapes.insert((
                        self.path.first().cloned(),
                        name,
                        fields.keys().take(MOST_NEIGHBOURS).collect(),
                    )) {
                        self.found.push([&self.path[..], std::slice::from_ref(name)].concat());
                    }
                }
                Vec::from_iter(
                    fields.iter().map(|(name, value)| (name.clone(), value, again.get(name))),
                )
            }
            _ => return,
        };
        for (step, part, again) in parts {
            self.path.push(step);
            again.inspect(|again| self.compare(part, again));
            self.path.pop();
        }
    }
}
