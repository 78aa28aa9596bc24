//! Heartbeats are hashes, with a sorted set of who is up. Each job has a list of runs, and pauses are sets.
//!
//! A run's entry has a line for its start and, later, one for its end. Each is the server's time, a
//! space and a JSON array.

use std::collections::HashMap;
use std::time::Duration;

use async_exec_runtime::spi::Heartbeat;
use async_trait::async_trait;
use redis::{Pipeline, ToRedisArgs};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Redis;
use super::scripts::{
    LIST_REPLICA, LISTED_REPLICAS, PRELUDE, READ, RELEASE, RENEW, RESUME, UNLISTED_REPLICAS, WRITE,
};
use crate::backend::{HEARTBEAT_RETENTION, LockSession};
use crate::model::units::{Micros, duration, micros};
use crate::model::{
    Change, FORMAT, LOST_FOR, Lock, MOST_RUNS, Pausable, Replica, Result, StoreError, StoredRun,
    check_format, listed_for,
};

fn eval(request: &mut Pipeline, script: &str, keys: &[String], arguments: impl ToRedisArgs) {
    request.cmd("EVAL").arg([PRELUDE, script].concat()).arg(keys.len()).arg(keys).arg(arguments);
}

fn millis(span: Duration) -> i64 {
    (micros(span) + 999) / 1000
}

type History = (i64, Option<i64>, Option<i64>, Option<String>, Option<String>);

fn to_lock(
    (now, holder, left, history): (i64, Option<String>, i64, History),
) -> Result<Option<Lock>> {
    let (format, revision, finished_at, common_ticks, jobs) = history;
    check_format(format)?;
    Ok(Some(Lock {
        now,
        // A key in its last millisecond, or with no expiry, is held all the same.
        held_until: holder
            .as_ref()
            .map_or(0, |_| now.saturating_add(left.max(1).saturating_mul(1000))),
        holder: holder.unwrap_or_default(),
        revision: revision.unwrap_or_default(),
        finished_at,
        common_ticks: common_ticks.unwrap_or_default(),
        jobs: jobs.unwrap_or_default(),
    }))
}

fn parse_line<T: DeserializeOwned>(line: &str) -> Option<(Micros, T)> {
    let (time, json) = line.split_once(' ')?;
    Some((time.parse().ok()?, serde_json::from_str(json).ok()?))
}

fn parse_run(entry: &str) -> Option<StoredRun> {
    let mut lines = entry.lines();
    let (started_at, (token, lock_name, tick, replica)) = parse_line(lines.next()?)?;
    let (ended_at, end) = lines.next().and_then(parse_line).unzip();
    let (outcome, error) = end.unwrap_or_default();
    Some(StoredRun { lock_name, token, tick, replica, started_at, ended_at, outcome, error })
}

impl Redis {
    /// The lease, the history and, if there is a job, its runs.
    fn lock_keys(&self, name: &str, job: Option<&String>) -> Vec<String> {
        let lease = format!("{}:{name}", self.prefix());
        let history = format!("async-exec:{lease}");
        [lease, history].into_iter().chain(job.map(|job| self.key("runs", job))).collect()
    }
}

#[async_trait]
impl LockSession for Redis {
    async fn read_locks(&mut self, names: &[String]) -> Result<Vec<Option<Lock>>> {
        let mut request = Pipeline::new();
        names.iter().for_each(|name| eval(&mut request, READ, &self.lock_keys(name, None), FORMAT));
        self.link.send::<Vec<_>>(&request).await?.into_iter().map(to_lock).collect()
    }

    async fn create_locks(&mut self, names: &[String]) -> Result<()> {
        self.read_locks(names).await.map(drop)
    }

    async fn change_locks(&mut self, changes: &[(String, Change)]) -> Result<Vec<bool>> {
        let request = &mut Pipeline::new();
        for (name, change) in changes {
            match change {
                Change::Take { seen, jobs, token, lease, run } => {
                    let entry = run.as_ref().map(|run| {
                        (json!([token, name, run.tick, run.replica]).to_string(), MOST_RUNS)
                    });
                    let keys = self.lock_keys(name, run.as_ref().map(|run| &run.job));
                    eval(
                        request,
                        WRITE,
                        &keys,
                        (seen.revision, jobs, token, millis(*lease), entry),
                    );
                }
                Change::Note { revision, jobs } => {
                    eval(request, WRITE, &self.lock_keys(name, None), (revision, jobs))
                }
                Change::Renew { token, lease } => {
                    eval(request, RENEW, &self.lock_keys(name, None), (token, millis(*lease)))
                }
                Change::Release { token, at_least, run } => {
                    let end = run
                        .as_ref()
                        .and_then(|run| Some(json!([run.outcome?, run.error]).to_string()));
                    let keys = self.lock_keys(name, run.as_ref().map(|run| &run.job));
                    eval(request, RELEASE, &keys, (token, millis(*at_least), end));
                }
            }
        }
        self.link.send(request).await.map_err(StoreError::at_commit)
    }

    async fn beat(&mut self, beat: Heartbeat, about: Option<&str>) -> Result<bool> {
        let (key, mut request) = (self.key("replica", beat.replica), Pipeline::new());
        let times = (("seen_at", micros(beat.seen_at)), ("alive_until", micros(beat.alive_until)));
        request.cmd("HSET").arg(&key).arg(times).arg(about.map(|about| ("about", about)));
        eval(
            &mut request,
            LIST_REPLICA,
            &[key.clone(), self.key("replicas", "up")],
            (beat.replica, listed_for(beat), micros(LOST_FOR)),
        );
        request.cmd("PEXPIRE").arg(&key).arg(millis(HEARTBEAT_RETENTION));
        if beat.seen_at == beat.alive_until {
            request.cmd("HDEL").arg((&key, "about"));
        }
        request.cmd("HEXISTS").arg((&key, "about"));
        Ok(self.link.send::<Vec<i64>>(&request).await?.last() == Some(&1))
    }

    async fn heartbeats(&mut self, replicas: &[i64]) -> Result<Vec<Heartbeat>> {
        let mut request = Pipeline::new();
        for &replica in replicas {
            request.cmd("HMGET").arg((self.key("replica", replica), "seen_at", "alive_until"));
        }
        let found: Vec<Vec<Option<i64>>> = self.link.send(&request).await?;
        let heartbeats = replicas.iter().zip(found).filter_map(|(&replica, times)| {
            let [Some(seen_at), Some(until)] = times[..] else { return None };
            Some(Heartbeat { replica, seen_at: duration(seen_at), alive_until: duration(until) })
        });
        Ok(heartbeats.collect())
    }

    async fn replicas(&mut self, are_lost: bool) -> Result<Vec<Replica>> {
        let mut request = Pipeline::new();
        let script = if are_lost { UNLISTED_REPLICAS } else { LISTED_REPLICAS };
        eval(&mut request, script, &[self.key("replicas", "up")], None::<i64>);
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
    }

    async fn runs(&mut self, jobs: &[&str], limit: usize) -> Result<Vec<Vec<StoredRun>>> {
        let mut request = Pipeline::new();
        for job in jobs {
            request.cmd("LRANGE").arg((self.key("runs", job), 0, limit.saturating_sub(1)));
        }
        let lists: Vec<Vec<String>> = self.link.send(&request).await?;
        let runs = |list: &Vec<String>| {
            list.iter().filter_map(|entry| parse_run(entry)).take(limit).collect()
        };
        Ok(lists.iter().map(runs).collect())
    }

    async fn set_paused(&mut self, kind: Pausable, name: &str, is_paused: bool) -> Result<()> {
        let keys = ["paused", "resumed"].map(|state| self.key(state, kind.stored()));
        let mut request = Pipeline::new();
        if is_paused {
            request.cmd("SADD").arg((&keys[0], name));
        } else {
            eval(&mut request, RESUME, &keys, name);
        }
        self.link.send(&request).await.map_err(StoreError::at_commit)
    }

    async fn job_pauses(&mut self) -> Result<Vec<(String, Option<Micros>)>> {
        let [paused, resumed] =
            ["paused", "resumed"].map(|state| self.key(state, Pausable::Job.stored()));
        let mut request = Pipeline::new();
        request.cmd("HGETALL").arg(resumed).cmd("SMEMBERS").arg(paused);
        let (mut pauses, paused): (HashMap<String, Option<Micros>>, Vec<String>) =
            self.link.send(&request).await?;
        pauses.extend(paused.into_iter().map(|job| (job, None)));
        Ok(pauses.into_iter().collect())
    }
}
