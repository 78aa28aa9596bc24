//! Heartbeats in hashes, a sorted set of who is up, a list of runs for each job, and sets of pauses.
//!
//! A run's entry has a line for its start and, later, one for its end. Each is the server's time, a
//! space and a JSON array.

use std::collections::HashMap;

use async_exec_runtime::spi::Heartbeat;
use redis::Pipeline;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{PRELUDE, Redis, millis};
use crate::driver::{Answer, HEARTBEAT_RETENTION, ServiceDriver};
use crate::model::units::{Micros, duration, micros};
use crate::model::{Pausable, Replica, RunEnd, RunStart, StoredEnding, StoredRun, listed_for};

/// Keys: the heartbeat, and who is up. Arguments: the replica, and for how long it is listed.
const LIST_REPLICA: &str = "
    redis.call('HSET', KEYS[1], 'heard_at', now)
    redis.call('ZADD', KEYS[2], string.format('%d', now + ARGV[2]), ARGV[1])
    return redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)";
const LISTED_REPLICAS: &str = "return redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. now, '+inf')";
const RESUME: &str = "
    if redis.call('SREM', KEYS[1], ARGV[1]) == 1 then redis.call('HSET', KEYS[2], ARGV[1], now) end";

pub(super) fn start_line(run: &RunStart, lock: &str, token: &str) -> String {
    json!([token, lock, run.tick, run.replica]).to_string()
}

pub(super) fn end_line(run: &RunEnd) -> Option<String> {
    Some(json!([run.outcome?, run.error]).to_string())
}

fn parse_line<T: DeserializeOwned>(line: &str) -> Option<(Micros, T)> {
    let (time, json) = line.split_once(' ')?;
    Some((time.parse().ok()?, serde_json::from_str(json).ok()?))
}

fn parse_run(entry: &str) -> Option<StoredRun> {
    let mut lines = entry.lines();
    let (started_at, (token, lock, tick, replica)) = parse_line(lines.next()?)?;
    let ending = lines.next().and_then(parse_line);
    let ending = ending.map(|(at, (outcome, error))| StoredEnding { at, outcome, error });
    Some(StoredRun { lock, token, tick, replica, started_at, ending })
}

impl ServiceDriver for Redis {
    fn beat<'a>(&'a self, beat: Heartbeat, about: Option<&'a str>) -> Answer<'a, bool> {
        let (key, mut request) = (self.key("replica", beat.replica), Pipeline::new());
        let times = (("seen_at", micros(beat.seen_at)), ("alive_until", micros(beat.alive_until)));
        request.cmd("HSET").arg(&key).arg(times).arg(about.map(|about| ("about", about)));
        request.cmd("EVAL").arg([PRELUDE, LIST_REPLICA].concat()).arg(2);
        request.arg((&key, self.key("replicas", "up"), beat.replica, listed_for(beat)));
        request.cmd("PEXPIRE").arg(&key).arg(millis(HEARTBEAT_RETENTION));
        if beat.seen_at == beat.alive_until {
            request.cmd("HDEL").arg((&key, "about"));
        }
        request.cmd("HEXISTS").arg((&key, "about"));
        Box::pin(async move { Ok(self.link.send::<Vec<i64>>(&request).await?.last() == Some(&1)) })
    }

    fn heartbeats<'a>(&'a self, replicas: &'a [i64]) -> Answer<'a, Vec<Heartbeat>> {
        let mut request = Pipeline::new();
        for &replica in replicas {
            request.cmd("HMGET").arg((self.key("replica", replica), "seen_at", "alive_until"));
        }
        Box::pin(async move {
            let found: Vec<Vec<Option<i64>>> = self.link.send(&request).await?;
            let heartbeats = replicas.iter().zip(found).filter_map(|(&replica, times)| {
                let [Some(seen_at), Some(until)] = times[..] else { return None };
                Some(Heartbeat {
                    replica,
                    seen_at: duration(seen_at),
                    alive_until: duration(until),
                })
            });
            Ok(heartbeats.collect())
        })
    }

    fn replicas(&self) -> Answer<'_, Vec<Replica>> {
        Box::pin(async {
            let mut request = Pipeline::new();
            request.cmd("EVAL").arg((
                [PRELUDE, LISTED_REPLICAS].concat(),
                1,
                self.key("replicas", "up"),
            ));
            let (listed,): (Vec<i64>,) = self.link.send(&request).await?;
            if listed.is_empty() {
                return Ok(Vec::new());
            }
            request.clear();
            for replica in listed {
                request.cmd("HMGET").arg((self.key("replica", replica), "about", "heard_at"));
            }
            let found: Vec<(Option<String>, Option<i64>)> = self.link.send(&request).await?;
            Ok(found
                .into_iter()
                .filter_map(|(about, heard_at)| Replica::new(&about?, heard_at?))
                .collect())
        })
    }

    fn runs<'a>(&'a self, jobs: &'a [&'a str], limit: usize) -> Answer<'a, Vec<Vec<StoredRun>>> {
        let mut request = Pipeline::new();
        for job in jobs {
            request.cmd("LRANGE").arg((self.key("runs", job), 0, limit.saturating_sub(1)));
        }
        Box::pin(async move {
            let lists: Vec<Vec<String>> = self.link.send(&request).await?;
            let runs = |list: &Vec<String>| {
                list.iter().filter_map(|entry| parse_run(entry)).take(limit).collect()
            };
            Ok(lists.iter().map(runs).collect())
        })
    }

    fn set_paused<'a>(&'a self, kind: Pausable, name: &'a str, is_paused: bool) -> Answer<'a, ()> {
        let [paused, resumed] = ["paused", "resumed"].map(|state| self.key(state, kind.stored()));
        let mut request = Pipeline::new();
        match is_paused {
            true => request.cmd("SADD").arg((paused, name)),
            false => {
                request.cmd("EVAL").arg(([PRELUDE, RESUME].concat(), 2, paused, resumed, name))
            }
        };
        Box::pin(async move { self.link.send(&request).await })
    }

    fn resumed_jobs(&self) -> Answer<'_, HashMap<String, Micros>> {
        let mut request = Pipeline::new();
        request.cmd("HGETALL").arg(self.key("resumed", Pausable::Job.stored()));
        Box::pin(async move { self.link.send(&request).await.map(|(times,)| times) })
    }

    fn paused(&self, kind: Pausable) -> Answer<'_, Vec<String>> {
        let mut request = Pipeline::new();
        request.cmd("SMEMBERS").arg(self.key("paused", kind.stored()));
        Box::pin(async move { self.link.send(&request).await.map(|(names,)| names) })
    }
}
