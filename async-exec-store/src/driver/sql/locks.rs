//! Locks in the `shedlock` and `async_exec_lock` tables.

use async_exec_runtime::spi::Heartbeat;

use super::Value::{Int, Ints, Sql, Text};
use super::connections::Purpose;
use super::script::literal;
use super::{Dialect, Reply, Script, SqlDriver, VERSION};
use crate::driver::{Answer, HEARTBEAT_RETENTION, LockDriver};
use crate::model::units::{duration, micros};
use crate::model::{Change, Lock, Result, StoreError, check_format};

const HEARTBEATS: &str =
    "SELECT id, seen_at, alive_until FROM async_exec_replica WHERE id IN ({ids});";
const PRUNE_HEARTBEATS: &str = "DELETE FROM async_exec_replica WHERE alive_until < {before};";

fn set_jobs<DB: Dialect>(jobs: Option<&String>) -> String {
    jobs.map(|jobs| format!(", jobs = {}", literal::<DB>(jobs))).unwrap_or_default()
}

fn lock_in(reply: &Reply, has_jobs: bool) -> Result<Option<Lock>> {
    let Some(row) = reply.rows.first() else { return Ok(None) };
    Ok(Some(Lock {
        now: row.int(0)?,
        holder: row.text(1)?,
        held_until: row.int(2)?,
        revision: row.int(3)?,
        first_seen: row.int(4)?,
        finished_at: row.nullable_int(5)?,
        ticks: row.text(6)?,
        jobs: has_jobs.then_some(row.text(7)?),
    }))
}

impl<DB: Dialect> SqlDriver<DB> {
    async fn find_locks(&self, names: &[String]) -> Result<Vec<Option<Lock>>> {
        let has_jobs = self.has_second_migration().await?;
        let jobs = ("jobs", Sql(if has_jobs { "l.jobs" } else { "NULL" }));
        let script = names.iter().fold(Script::new().then(VERSION, &[]), |script, name| {
            script.then(DB::SQL.read_lock, &[("name", Text(name)), jobs])
        });
        let replies = self.connections.request(Purpose::Read, &script).await?;
        check_format(replies[0].int()?)?;
        replies[1..].iter().map(|reply| lock_in(reply, has_jobs)).collect()
    }
}

impl<DB: Dialect> LockDriver for SqlDriver<DB> {
    fn read<'a>(&'a self, names: &'a [String]) -> Answer<'a, Vec<Lock>> {
        Box::pin(async move {
            let mut locks = self.find_locks(names).await?;
            let new = names.iter().zip(&locks).filter(|(_, lock)| lock.is_none());
            let mut new = Vec::from_iter(new.map(|(name, _)| name));
            if !new.is_empty() {
                // In one order on every replica, or two that create the same locks would deadlock.
                new.sort();
                let create = new.iter().fold(Script::new(), |script, name| {
                    script.then(DB::SQL.create_lock, &[("name", Text(name))])
                });
                self.connections.request(Purpose::Write, &create).await?;
                locks = self.find_locks(names).await?;
            }
            let locks: Option<Vec<Lock>> = locks.into_iter().collect();
            locks.ok_or_else(|| StoreError::refused("the `shedlock` table did not accept its row"))
        })
    }

    fn change<'a>(&'a self, changes: &'a [(String, Change)]) -> Answer<'a, Vec<bool>> {
        let script = changes.iter().fold(Script::new(), |script, (name, change)| {
            let name = ("name", Text(name));
            match change {
                Change::Take { seen, notes, token, lease } => script.then(
                    DB::SQL.take_lock,
                    &[
                        name,
                        ("revision", Int(seen.revision)),
                        ("holder", Text(&seen.holder)),
                        ("ticks", Text(&notes.ticks)),
                        ("set_jobs", Sql(&set_jobs::<DB>(notes.jobs.as_ref()))),
                        ("token", Text(token)),
                        ("lease", Int(micros(*lease))),
                    ],
                ),
                Change::Note { revision, notes } => script.then(
                    DB::SQL.note_ticks,
                    &[
                        name,
                        ("revision", Int(*revision)),
                        ("ticks", Text(&notes.ticks)),
                        ("set_jobs", Sql(&set_jobs::<DB>(notes.jobs.as_ref()))),
                    ],
                ),
                Change::Renew { token, lease } => script.then(
                    DB::SQL.renew_lock,
                    &[name, ("token", Text(token)), ("lease", Int(micros(*lease)))],
                ),
                Change::Release { token, at_least } => script.then(
                    DB::SQL.release_lock,
                    &[name, ("token", Text(token)), ("at_least", Int(micros(*at_least)))],
                ),
            }
        });
        let only_renews = changes.iter().all(|(_, change)| matches!(change, Change::Renew { .. }));
        Box::pin(async move {
            let purpose = if only_renews { Purpose::Renewal } else { Purpose::Write };
            let replies = self.connections.request(purpose, &script).await?;
            Ok(replies.iter().map(|reply| reply.changed > 0).collect())
        })
    }

    fn beat(&self, Heartbeat { replica, seen_at, alive_until }: Heartbeat) -> Answer<'_, ()> {
        Box::pin(async move {
            if !self.has_second_migration().await? {
                return Ok(());
            }
            let times =
                [("seen_at", Int(micros(seen_at))), ("alive_until", Int(micros(alive_until)))];
            let beat =
                Script::new().then(DB::SQL.beat, &[("id", Int(replica)), times[0], times[1]]);
            self.connections.request(Purpose::Write, &beat).await?;
            // Each replica tidies up as it leaves.
            if seen_at == alive_until {
                let before = micros(seen_at.saturating_sub(HEARTBEAT_RETENTION));
                let prune = Script::new().then(PRUNE_HEARTBEATS, &[("before", Int(before))]);
                self.connections.request(Purpose::Write, &prune).await?;
            }
            Ok(())
        })
    }

    fn heartbeats<'a>(&'a self, replicas: &'a [i64]) -> Answer<'a, Vec<Heartbeat>> {
        Box::pin(async move {
            let script = Script::new().then(HEARTBEATS, &[("ids", Ints(replicas))]);
            let replies = self.connections.request(Purpose::Read, &script).await?;
            let heartbeats = replies[0].rows.iter().map(|row| {
                let (seen_at, alive_until) = (duration(row.int(1)?), duration(row.int(2)?));
                Ok(Heartbeat { replica: row.int(0)?, seen_at, alive_until })
            });
            heartbeats.collect()
        })
    }
}
