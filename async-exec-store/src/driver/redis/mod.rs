//! Locks in Redis. The lease is ShedLock's key, and the history a hash beside it.

mod link;
mod service;

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat};
use redis::{Pipeline, ToRedisArgs};

pub(crate) use self::link::Link;
use super::{Answer, DatabaseDriver, Drivers, LockDriver, Migration, Options};
use crate::model::units::micros;
use crate::model::{Change, FORMAT, Lock, MOST_RUNS, Result, check_format, new_token};

/// ShedLock's default prefix and environment.
const DEFAULT_PREFIX: &str = "job-lock:default";

/// Begins every script. Times are built as text, since Lua would print them rounded.
const PRELUDE: &str = "
    local lease, history, runs, time = KEYS[1], KEYS[2], KEYS[3], redis.call('TIME')
    local now = time[1] .. string.format('%06d', time[2])";

const READ: &str = "
    if redis.call('EXISTS', history) == 0 then
        redis.call('HSET', history, 'format', ARGV[1], 'revision', 0, 'first_seen', now, 'ticks', '')
    end
    return {now, redis.call('GET', lease), redis.call('PTTL', lease),
        redis.call('HMGET', history, 'format', 'revision', 'first_seen', 'finished_at', 'ticks', 'jobs')}";

/// Arguments: revision seen, ticks, jobs and, to take the lease too, its token and length. Then
/// any run's entry, and how many to keep.
const WRITE: &str = "
    if redis.call('HGET', history, 'revision') ~= ARGV[1] then return 0 end
    if ARGV[4] then
        if not redis.call('SET', lease, ARGV[4], 'NX', 'PX', ARGV[5]) then return 0 end
        redis.call('HSET', history, 'locked_at', now)
    end
    if runs then
        redis.call('LPUSH', runs, now .. ' ' .. ARGV[6])
        redis.call('LTRIM', runs, 0, ARGV[7] - 1)
    end
    redis.call('HSET', history, 'ticks', ARGV[2], 'jobs', ARGV[3])
    redis.call('HINCRBY', history, 'revision', 1)
    return 1";

const RENEW: &str = "
    if redis.call('GET', lease) ~= ARGV[1] then return 0 end
    return redis.call('PEXPIRE', lease, ARGV[2])";

/// Arguments: token, least time held and, unless its run never began, the ending of that.
const RELEASE: &str = "
    for index, entry in ipairs(runs and redis.call('LRANGE', runs, 0, -1) or {}) do
        if string.find(entry, ARGV[1], 1, true) and not string.find(entry, '\\n', 1, true) then
            if ARGV[3] then
                redis.call('LSET', runs, index - 1, entry .. '\\n' .. now .. ' ' .. ARGV[3])
            else
                redis.call('LREM', runs, 1, entry)
            end
            break
        end
    end
    if redis.call('GET', lease) ~= ARGV[1] then return 0 end
    local locked_at = redis.call('HGET', history, 'locked_at')
    local left = 0
    if locked_at then
        redis.call('HSET', history, 'finished_at', now)
        redis.call('HINCRBY', history, 'revision', 1)
        left = math.ceil(ARGV[2] - math.max(now - locked_at, 0) / 1000)
    end
    if left > 0 then return redis.call('PEXPIRE', lease, string.format('%d', left)) end
    return redis.call('DEL', lease)";

struct Redis {
    link: Arc<Link>,
    prefix: String,
}

pub(crate) fn drivers(link: Arc<Link>, prefix: Option<&str>) -> Drivers {
    let driver = Arc::new(Redis { link, prefix: prefix.unwrap_or(DEFAULT_PREFIX).to_owned() });
    Drivers { database: driver.clone(), locks: driver, tasks: None }
}

impl Redis {
    fn add(&self, request: &mut Pipeline, script: &str, name: &str, arguments: impl ToRedisArgs) {
        self.add_with_runs(request, script, (name, None), arguments);
    }

    fn add_with_runs(
        &self,
        request: &mut Pipeline,
        script: &str,
        (name, job): (&str, Option<&str>),
        arguments: impl ToRedisArgs,
    ) {
        let (lease, runs) =
            (format!("{}:{name}", self.prefix), job.map(|job| self.key("runs", job)));
        request.cmd("EVAL").arg([PRELUDE, script].concat()).arg(2 + runs.iter().len());
        request.arg(&lease).arg(format!("async-exec:{lease}")).arg(runs).arg(arguments);
    }

    fn key(&self, kind: &str, name: impl std::fmt::Display) -> String {
        format!("async-exec:{kind}:{}:{name}", self.prefix)
    }
}

fn millis(span: Duration) -> i64 {
    (micros(span) + 999) / 1000
}

type History = (i64, Option<i64>, Option<i64>, Option<i64>, Option<String>, Option<String>);

fn to_lock((now, holder, left, history): (i64, Option<String>, i64, History)) -> Result<Lock> {
    let (format, revision, first_seen, finished_at, ticks, jobs) = history;
    check_format(format)?;
    Ok(Lock {
        now,
        // A key in its last millisecond, or with no expiry, is held all the same.
        held_until: holder
            .as_ref()
            .map_or(0, |_| now.saturating_add(left.max(1).saturating_mul(1000))),
        holder: holder.unwrap_or_default(),
        revision: revision.unwrap_or_default(),
        first_seen: first_seen.unwrap_or(now),
        finished_at,
        ticks: ticks.unwrap_or_default(),
        jobs: Some(jobs.unwrap_or_default()),
    })
}

impl LockDriver for Redis {
    fn read<'a>(&'a self, names: &'a [String]) -> Answer<'a, Vec<Lock>> {
        let mut request = Pipeline::new();
        names.iter().for_each(|name| self.add(&mut request, READ, name, FORMAT));
        Box::pin(async move {
            self.link.send::<Vec<_>>(&request).await?.into_iter().map(to_lock).collect()
        })
    }

    fn change<'a>(&'a self, changes: &'a [(String, Change)]) -> Answer<'a, Vec<bool>> {
        let mut request = Pipeline::new();
        for (name, change) in changes {
            match change {
                Change::Take { seen, notes, token, lease, run } => {
                    let entry =
                        run.as_ref().map(|run| (service::start_line(run, name, token), MOST_RUNS));
                    let arguments =
                        (seen.revision, &notes.ticks, &notes.jobs, token, millis(*lease), entry);
                    self.add_with_runs(
                        &mut request,
                        WRITE,
                        (name, run.as_ref().map(|run| &*run.job)),
                        arguments,
                    );
                }
                Change::Note { revision, notes } => {
                    self.add(&mut request, WRITE, name, (revision, &notes.ticks, &notes.jobs))
                }
                Change::Renew { token, lease } => {
                    self.add(&mut request, RENEW, name, (token, millis(*lease)))
                }
                Change::Release { token, at_least, run } => {
                    let arguments =
                        (token, millis(*at_least), run.as_ref().and_then(service::end_line));
                    self.add_with_runs(
                        &mut request,
                        RELEASE,
                        (name, run.as_ref().map(|run| &*run.job)),
                        arguments,
                    );
                }
            }
        }
        Box::pin(async move { self.link.send(&request).await })
    }

    fn token(&self, seen: &Lock) -> String {
        let added = DateTime::from_timestamp_micros(seen.now).unwrap_or_default();
        format!("ADDED:{}@{}", added.to_rfc3339_opts(SecondsFormat::Millis, true), new_token())
    }
}

impl DatabaseDriver for Redis {
    fn with(&self, options: &Options) -> Drivers {
        drivers(Arc::clone(&self.link), options.key_prefix.as_deref())
    }

    fn ping(&self) -> Answer<'_, ()> {
        Box::pin(async { self.link.send(Pipeline::new().cmd("PING")).await })
    }

    fn check_writable(&self) -> Answer<'_, ()> {
        Box::pin(async {
            self.link.send(Pipeline::new().cmd("DEL").arg(self.key("unused", ""))).await
        })
    }

    fn migrations(&self) -> &'static [Migration] {
        &[]
    }

    fn applied(&self) -> Answer<'_, usize> {
        Box::pin(async { self.ping().await.map(|()| 0) })
    }

    fn apply(&self, index: usize) -> Answer<'_, ()> {
        unreachable!("Redis has no migration {index}")
    }

    fn warnings(&self) -> Answer<'_, Vec<String>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}
