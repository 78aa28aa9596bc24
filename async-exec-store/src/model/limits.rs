//! `cluster_limit` and `rate_limit`: what a worker must know of them, and what it may then claim.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use async_exec_runtime::spi::Admission;
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::units::Micros;
use super::{Position, Queue};

const LONGEST_PLAIN_KEY: usize = 200;

/// The argument as JSON in one spelling, whoever wrote the payload, or a hash of that. Never empty.
pub(crate) fn limit_key(payload: &str, argument: &str) -> String {
    let arguments: BTreeMap<String, &RawValue> = serde_json::from_str(payload).unwrap_or_default();
    let written = arguments.get(argument).map_or("null", |value| value.get());
    let key = match serde_json::from_str(written) {
        // A `Value` would round those above 64 bits.
        Ok(Value::Number(_)) | Err(_) => written.to_owned(),
        Ok(mut value) => {
            value.sort_all_objects();
            value.to_string()
        }
    };
    if key.len() <= LONGEST_PLAIN_KEY {
        key
    } else {
        format!("#{}", hex::encode(Sha256::digest(key)))
    }
}

pub(crate) struct LookRequest<'a> {
    pub(crate) queue: &'a Queue,
    /// The page begins with this key, or the next.
    pub(crate) from_key: &'a str,
    pub(crate) page: usize,
    /// How many of the name's oldest due tasks to read as well. They show the way among very many
    /// keys that have nothing due.
    pub(crate) oldest: usize,
}

pub(crate) struct Look {
    pub(crate) now: Micros,
    /// Read first. Each claim under the name's limits raises it.
    pub(crate) revision: i64,
    /// How many of the name are claimed, by key.
    pub(crate) running: HashMap<String, usize>,
    /// The queue's keys in order, each with when its first task is due.
    pub(crate) page: Vec<(String, Micros)>,
    /// By key, the first task, where the page shows it and it is due. Empty if the name has suspects,
    /// which may come before those.
    pub(crate) firsts: HashMap<String, Candidate>,
    /// The keys of the oldest due tasks, which may be in other queues of the name.
    pub(crate) oldest: Vec<(Option<i64>, String)>,
}

/// The starts that count against a rate.
#[derive(Clone, Copy)]
pub(crate) struct Starts {
    pub(crate) count: usize,
    /// When the first of them leaves the window.
    pub(crate) first_free_at: Micros,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Grant<'a> {
    pub(crate) key: &'a str,
    pub(crate) count: usize,
}

/// A due task at the front of its key.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub(crate) key: String,
    pub(crate) position: Position,
    /// It cannot be claimed ahead.
    pub(crate) needs_a_slot: bool,
}

/// Claims those of these tasks that still wait, if the revision has not changed, and raises it.
pub(crate) struct LimitedClaim<'a> {
    pub(crate) queue: &'a Queue,
    pub(crate) revision: i64,
    pub(crate) ids: &'a [i64],
    pub(crate) lease: Duration,
    pub(crate) is_ahead: bool,
    /// With a rate, each counts as a start for this long.
    pub(crate) counts_for: Option<Duration>,
    /// Whether it counts under its key, or under the empty one.
    pub(crate) is_by_key: bool,
}

/// Shares `most` claims equally among the first `keys` that are below their limits. `usage` gives
/// how many tasks run and how many have started under the limits that a key is subject to; unless
/// `is_by_key`, all keys are subject to the same.
pub(crate) fn share_out<'a>(
    keys: &[&'a str],
    most: usize,
    (limits, is_by_key): (Admission, bool),
    usage: impl Fn(&str) -> (usize, usize),
) -> Vec<Grant<'a>> {
    let room = |key| {
        let (running, started) = usage(key);
        let at_once = limits.cluster_limit.map(|limit| limit.saturating_sub(running));
        let in_window = limits.rate_limit.map(|rate| rate.starts.saturating_sub(started));
        at_once.into_iter().chain(in_window).fold(most, usize::min)
    };
    let mut left = if is_by_key { most } else { room("") };
    let open =
        Vec::from_iter(keys.iter().map(|&key| (key, room(key))).filter(|&(_, room)| room > 0));
    let share = left.div_ceil(open.len().max(1));
    let grants = open.into_iter().map_while(|(key, room)| {
        let count = share.min(room).min(left);
        left -= count;
        (count > 0).then_some(Grant { key, count })
    });
    grants.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_is_one_key_however_it_is_written() {
        let key = |payload: &str| limit_key(payload, "by");
        assert_eq!(
            key(r#"{"by": {"b": "\u00e9", "a": 1}}"#),
            key(r#"{"x":0,"by":{"a":1,"b":"é"}}"#)
        );
        assert_eq!([key("{}"), key(r#"{"by":null}"#), key("not JSON")], ["null"; 3]);
        assert_ne!(
            key(&format!(r#"{{"by":{}}}"#, u128::MAX)),
            key(&format!(r#"{{"by":{}}}"#, u128::MAX - 1))
        );
        let long = |end| key(&format!(r#"{{"by":"{}{end}"}}"#, "k".repeat(500)));
        assert!(long(1).len() == 65 && long(1) != long(2));
    }

    #[test]
    fn keys_share_the_room_and_none_passes_its_limit() {
        let limits = Admission { cluster_limit: Some(3), ..Admission::default() };
        let counts = |most, is_by_key, usage: fn(&str) -> (usize, usize)| {
            let grants = share_out(&["a", "b", "c"], most, (limits, is_by_key), usage);
            Vec::from_iter(grants.into_iter().map(|Grant { key, count }| (key, count)))
        };
        let by_key = |key: &str| (if key == "a" { 3 } else { usize::from(key == "b") }, 0);
        assert_eq!(counts(64, true, by_key), [("b", 2), ("c", 3)]);
        assert_eq!(counts(2, true, by_key), [("b", 1), ("c", 1)]);
        assert_eq!(counts(64, false, |_| (1, 0)), [("a", 1), ("b", 1)]);
    }
}
