//! Locks in the `shedlock` and `async_exec_lock` tables.

use super::Value::{Int, Sql, Text};
use super::connections::Purpose;
use super::script::literal;
use super::{Dialect, Reply, Script, SqlDriver, VERSION};
use crate::driver::{Answer, LockDriver};
use crate::model::units::micros;
use crate::model::{Change, Lock, MOST_RUNS, Result, StoreError, check_format};

/// Each of these follows the lock's own statement, in its transaction.
const START_RUN: &str = "
    INSERT INTO async_exec_job_run (job, lock_name, tick, replica, token, started_at)
    SELECT {job}, {name}, {tick}, {replica}, {token}, {now} FROM shedlock
    WHERE name = {name} AND locked_by = {token}
      AND NOT EXISTS (SELECT 1 FROM async_exec_job_run WHERE job = {job} AND token = {token});";
const END_RUN: &str = "
    UPDATE async_exec_job_run SET ended_at = {now}, outcome = {outcome}, error = {error}
    WHERE job = {job} AND token = {token} AND outcome IS NULL;
    DELETE FROM async_exec_job_run WHERE job = {job} AND id <= (SELECT id FROM (
        SELECT id FROM async_exec_job_run WHERE job = {job} ORDER BY id DESC LIMIT 1 OFFSET {most}) AS old);";
const FORGET_RUN: &str = "DELETE FROM async_exec_job_run WHERE job = {job} AND token = {token};";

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

impl<DB: Dialect> Script<DB> {
    fn then_change(self, name: &str, change: &Change) -> Self {
        let name = ("name", Text(name));
        match change {
            Change::Take { seen, notes, token, lease, .. } => self.then(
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
            Change::Note { revision, notes } => self.then(
                DB::SQL.note_ticks,
                &[
                    name,
                    ("revision", Int(*revision)),
                    ("ticks", Text(&notes.ticks)),
                    ("set_jobs", Sql(&set_jobs::<DB>(notes.jobs.as_ref()))),
                ],
            ),
            Change::Renew { token, lease } => self.then(
                DB::SQL.renew_lock,
                &[name, ("token", Text(token)), ("lease", Int(micros(*lease)))],
            ),
            Change::Release { token, at_least, .. } => self.then(
                DB::SQL.release_lock,
                &[name, ("token", Text(token)), ("at_least", Int(micros(*at_least)))],
            ),
        }
    }

    /// Always one part.
    fn then_history(self, name: &str, change: &Change) -> Self {
        match change {
            Change::Take { token, run: Some(run), .. } if self.is_migrated => self.then(
                START_RUN,
                &[
                    ("name", Text(name)),
                    ("job", Text(&run.job)),
                    ("token", Text(token)),
                    ("tick", Int(run.tick)),
                    ("replica", Text(&run.replica)),
                ],
            ),
            Change::Release { token, run: Some(run), .. } if self.is_migrated => self.then(
                if run.outcome.is_some() { END_RUN } else { FORGET_RUN },
                &[
                    ("job", Text(&run.job)),
                    ("token", Text(token)),
                    ("outcome", Text(run.outcome.unwrap_or_default())),
                    ("error", Text(&run.error)),
                    ("most", Int(MOST_RUNS as i64)),
                ],
            ),
            _ => self.then("", &[]),
        }
    }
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
        let only_renews = changes.iter().all(|(_, change)| matches!(change, Change::Renew { .. }));
        Box::pin(async move {
            let (purpose, script) = match only_renews {
                true => (Purpose::Renewal, Script::new()),
                false => (Purpose::Write, self.script().await?),
            };
            let script = changes.iter().fold(script, |script, (name, change)| {
                script.then_change(name, change).then_history(name, change)
            });
            let replies = self.connections.request(purpose, &script).await?;
            Ok(replies.iter().step_by(2).map(|reply| reply.changed > 0).collect())
        })
    }
}
