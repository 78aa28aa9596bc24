//! Locks in Redis. The lease is ShedLock's key, and the history a hash beside it.

use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::backend::LockRequest;
use chrono::{DateTime, SecondsFormat};
use redis::{Cmd, FromRedisValue, ToRedisArgs};

use super::redis_link::Link;
use super::{Answer, Ledger, Snapshot, new_token};
use crate::error::{FORMAT, Result, StoreError, check_format};

/// Begins every script. Times are built as text, since Lua would print them rounded.
const PRELUDE: &str = "
    local lease, history, time = KEYS[1], KEYS[2], redis.call('TIME')
    local now = time[1] .. string.format('%06d', time[2])";

const READ: &str = "
    if redis.call('EXISTS', history) == 0 then
        redis.call('HSET', history, 'format', ARGV[1], 'revision', 0, 'first_seen', now, 'ticks', '')
    end
    return {now, redis.call('GET', lease), redis.call('PTTL', lease),
        redis.call('HMGET', history, 'format', 'revision', 'first_seen', 'finished_at', 'ticks')}";

/// Arguments: revision seen, ticks and, to take the lease too, its token and length.
const WRITE: &str = "
    if redis.call('HGET', history, 'revision') ~= ARGV[1] then return 0 end
    if ARGV[3] then
        if not redis.call('SET', lease, ARGV[3], 'NX', 'PX', ARGV[4]) then return 0 end
        redis.call('HSET', history, 'locked_at', now)
    end
    redis.call('HSET', history, 'ticks', ARGV[2])
    redis.call('HINCRBY', history, 'revision', 1)
    return 1";

const RENEW: &str = "
    if redis.call('GET', lease) ~= ARGV[1] then return 0 end
    return redis.call('PEXPIRE', lease, ARGV[2])";

const RELEASE: &str = "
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

pub(super) struct Redis {
    pub(super) link: Arc<Link>,
    pub(super) prefix: String,
}

impl Redis {
    fn script(&self, script: &str, name: &str, arguments: impl ToRedisArgs) -> Cmd {
        let lease = format!("{}:{name}", self.prefix);
        let mut command = redis::cmd("EVAL");
        command.arg([PRELUDE, script].concat()).arg(2);
        command.arg(&lease).arg(format!("async-exec:{lease}")).arg(arguments);
        command
    }

    async fn send<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.link.query(command).await.map_err(StoreError::new)
    }

    /// For a command that is safe to repeat. The first after an outage only finds the connection
    /// broken, and that must not cost a daily job its tick.
    async fn insist<T: FromRedisValue>(&self, command: Cmd) -> Result<T> {
        match self.link.query(&command).await {
            Err(error) if error.is_io_error() => self.send(&command).await,
            answer => answer.map_err(StoreError::new),
        }
    }
}

fn millis(span: Duration) -> i64 {
    (crate::units::micros(span) + 999) / 1000
}

impl Ledger for Redis {
    fn migrate(&self) -> Answer<'_, ()> {
        self.ping()
    }

    fn ping(&self) -> Answer<'_, ()> {
        Box::pin(self.insist(redis::cmd("PING")))
    }

    fn read<'a>(&'a self, name: &'a str) -> Answer<'a, Snapshot> {
        type History = (i64, Option<i64>, Option<i64>, Option<i64>, Option<String>);
        Box::pin(async move {
            let (now, holder, left, history): (i64, Option<String>, i64, History) =
                self.insist(self.script(READ, name, FORMAT)).await?;
            let (format, revision, first_seen, finished_at, ticks) = history;
            check_format(format)?;
            Ok(Snapshot {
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
            })
        })
    }

    fn take<'a>(
        &'a self,
        request: &'a LockRequest,
        seen: &'a Snapshot,
        ticks: &'a str,
    ) -> Answer<'a, Option<String>> {
        Box::pin(async move {
            let added = DateTime::from_timestamp_micros(seen.now).unwrap_or_default();
            let added = added.to_rfc3339_opts(SecondsFormat::Millis, true);
            let token = format!("ADDED:{added}@{}", new_token());
            let arguments = (seen.revision, ticks, &token, millis(request.lease));
            let taken: bool = self.send(&self.script(WRITE, &request.name, arguments)).await?;
            Ok(taken.then_some(token))
        })
    }

    fn note<'a>(&'a self, name: &'a str, seen: &'a Snapshot, ticks: &'a str) -> Answer<'a, ()> {
        Box::pin(self.insist(self.script(WRITE, name, (seen.revision, ticks))))
    }

    fn renew<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Answer<'a, bool> {
        Box::pin(self.insist(self.script(RENEW, &request.name, (token, millis(request.lease)))))
    }

    fn release<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Answer<'a, ()> {
        let arguments = (token, millis(request.at_least));
        Box::pin(self.insist(self.script(RELEASE, &request.name, arguments)))
    }

    fn with_key_prefix(&self, prefix: String) -> Option<Arc<dyn Ledger>> {
        Some(Arc::new(Self { link: Arc::clone(&self.link), prefix }))
    }
}
