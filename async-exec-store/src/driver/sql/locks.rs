//! Locks in the `shedlock` and `async_exec_lock` tables.

use super::Value::{Int, Text};
use super::connections::Purpose;
use super::{Dialect, Reply, Script, SqlDriver, VERSION};
use crate::driver::{Answer, LockDriver};
use crate::model::units::micros;
use crate::model::{Change, Lock, Result, StoreError, check_format};

fn for_each<DB: Dialect>(script: Script<DB>, statements: &str, names: &[&String]) -> Script<DB> {
    names.iter().fold(script, |script, name| script.then(statements, &[("name", Text(name))]))
}

fn lock_in(reply: &Reply) -> Result<Option<Lock>> {
    let Some(row) = reply.rows.first() else { return Ok(None) };
    Ok(Some(Lock {
        now: row.int(0)?,
        holder: row.text(1)?,
        held_until: row.int(2)?,
        revision: row.int(3)?,
        first_seen: row.int(4)?,
        finished_at: row.nullable_int(5)?,
        ticks: row.text(6)?,
    }))
}

impl<DB: Dialect> SqlDriver<DB> {
    async fn find_locks(&self, names: &[String]) -> Result<Vec<Option<Lock>>> {
        let script =
            for_each(Script::new().then(VERSION, &[]), DB::SQL.read_lock, &Vec::from_iter(names));
        let replies = self.connections.request(Purpose::Read, &script).await?;
        check_format(replies[0].int()?)?;
        replies[1..].iter().map(lock_in).collect()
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
                self.connections
                    .request(Purpose::Write, &for_each(Script::new(), DB::SQL.create_lock, &new))
                    .await?;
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
                Change::Take { seen, ticks, token, lease } => script.then(
                    DB::SQL.take_lock,
                    &[
                        name,
                        ("revision", Int(seen.revision)),
                        ("holder", Text(&seen.holder)),
                        ("ticks", Text(ticks)),
                        ("token", Text(token)),
                        ("lease", Int(micros(*lease))),
                    ],
                ),
                Change::Note { revision, ticks } => script.then(
                    DB::SQL.note_ticks,
                    &[name, ("revision", Int(*revision)), ("ticks", Text(ticks))],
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
}
