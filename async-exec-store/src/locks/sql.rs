//! Locks in the `shedlock` and `async_exec_lock` tables.

use async_exec_runtime::backend::LockRequest;

use super::{Answer, Ledger, MARK, Snapshot, new_token};
use crate::error::{Result, StoreError, check_format};
use crate::sql::{Database, Dialect, Statement, schema, sql};
use crate::units::micros;

impl Ledger for Database {
    fn migrate(&self) -> Answer<'_, ()> {
        Box::pin(schema::migrate(self))
    }

    fn ping(&self) -> Answer<'_, ()> {
        Box::pin(async { check_format(self.fetch(sql(schema::VERSION)).await?[0].int(0)?) })
    }

    fn read<'a>(&'a self, name: &'a str) -> Answer<'a, Snapshot> {
        Box::pin(async move {
            if let Some(seen) = self.find_lock(name).await? {
                return Ok(seen);
            }
            self.ping().await?;
            self.create_lock(name).await?;
            let created = self.find_lock(name).await?;
            created.ok_or_else(|| StoreError::new("the `shedlock` table did not accept its row"))
        })
    }

    fn take<'a>(
        &'a self,
        request: &'a LockRequest,
        seen: &'a Snapshot,
        ticks: &'a str,
    ) -> Answer<'a, Option<String>> {
        Box::pin(async move {
            let token = new_token();
            let steps = take_steps(self.dialect()).into_iter().map(|step| {
                let step = step.bind(&*request.name).bind(seen.revision).bind(&*seen.holder);
                step.bind(micros(request.lease)).bind(&*token).bind(ticks)
            });
            match self.change_all_or_none(steps.collect()).await {
                Err(error) if error.is_lost_race() => Ok(None),
                taken => Ok(taken?.then_some(token)),
            }
        })
    }

    fn note<'a>(&'a self, name: &'a str, seen: &'a Snapshot, ticks: &'a str) -> Answer<'a, ()> {
        let note = sql("UPDATE async_exec_lock SET ticks = $3, revision = revision + 1 \
                        WHERE name = $1 AND revision = $2");
        let note = note.bind(name).bind(seen.revision).bind(ticks);
        Box::pin(async { self.change(note).await.map(drop) })
    }

    fn renew<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Answer<'a, bool> {
        let dialect = self.dialect();
        let (now, until) = (dialect.timestamp(), dialect.later(dialect.timestamp(), "$3"));
        let renew = sql(format!(
            "UPDATE shedlock SET lock_until = {until} \
             WHERE name = $1 AND locked_by = $2 AND lock_until > {now}"
        ));
        let renew = renew.bind(&*request.name).bind(token).bind(micros(request.lease));
        Box::pin(async { Ok(self.change(renew).await? > 0) })
    }

    fn release<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Answer<'a, ()> {
        let dialect = self.dialect();
        let (now, timestamp) = (dialect.now(), dialect.timestamp());
        let finish = sql(format!(
            "UPDATE async_exec_lock SET finished_at = {now}, revision = revision + 1 WHERE name = $1 \
             AND EXISTS (SELECT 1 FROM shedlock s WHERE s.name = $1 AND s.locked_by = $2)"
        ));
        let earliest = dialect.later("locked_at", "$3");
        let free = sql(format!(
            "UPDATE shedlock SET lock_until = \
             CASE WHEN {earliest} > {timestamp} THEN {earliest} ELSE {timestamp} END \
             WHERE name = $1 AND locked_by = $2"
        ));
        Box::pin(async move {
            // In this order, whoever finds the lease free also finds the finish.
            self.change(finish.bind(&*request.name).bind(token)).await?;
            let free = free.bind(&*request.name).bind(token).bind(micros(request.at_least));
            self.change(free).await.map(drop)
        })
    }
}

impl Database {
    async fn find_lock(&self, name: &str) -> Result<Option<Snapshot>> {
        let dialect = self.dialect();
        let (now, until, version) =
            (dialect.now(), dialect.micros("s.lock_until"), schema::VERSION);
        let find = sql(format!(
            "SELECT ({version}), {now}, s.locked_by, {until}, l.revision, l.first_seen, \
             l.finished_at, l.ticks FROM shedlock s, async_exec_lock l \
             WHERE s.name = $1 AND l.name = $2"
        ));
        let Some(row) = self.fetch(find.bind(name).bind(name)).await?.pop() else {
            return Ok(None);
        };
        check_format(row.int(0)?)?;
        Ok(Some(Snapshot {
            now: row.int(1)?,
            holder: row.text(2)?,
            held_until: row.int(3)?,
            revision: row.int(4)?,
            first_seen: row.int(5)?,
            finished_at: row.nullable_int(6)?,
            ticks: row.text(7)?,
        }))
    }

    async fn create_lock(&self, name: &str) -> Result<()> {
        let dialect = self.dialect();
        let (now, timestamp) = (dialect.now(), dialect.timestamp());
        let unless_present = match dialect {
            Dialect::MySql => "ON DUPLICATE KEY UPDATE name = name",
            Dialect::Postgres | Dialect::Sqlite => "ON CONFLICT DO NOTHING",
        };
        let rows = [
            format!(
                "shedlock (name, lock_until, locked_at, locked_by) \
                 VALUES ($1, {timestamp}, {timestamp}, '{MARK}')"
            ),
            format!("async_exec_lock (name, first_seen, ticks) VALUES ($1, {now}, '')"),
        ];
        for row in rows {
            self.change(sql(format!("INSERT INTO {row} {unless_present}")).bind(name)).await?;
        }
        Ok(())
    }
}

/// Parameters: name, revision seen, holder seen, lease, token, ticks.
fn take_steps<'a>(dialect: Dialect) -> Vec<Statement<'a>> {
    let (now, until) = (dialect.timestamp(), dialect.later(dialect.timestamp(), "$4"));
    let lease = format!("lock_until = {until}, locked_at = {now}, locked_by = $5");
    let free = format!("locked_by = $3 AND lock_until <= {now}");
    let history = "ticks = $6, revision = revision + 1";
    match dialect {
        Dialect::Postgres => vec![sql(format!(
            "WITH unchanged AS \
               (SELECT 1 FROM async_exec_lock WHERE name = $1 AND revision = $2 FOR UPDATE), \
             taken AS (UPDATE shedlock SET {lease} \
               WHERE name = $1 AND {free} AND EXISTS (SELECT 1 FROM unchanged) RETURNING 1) \
             UPDATE async_exec_lock SET {history} WHERE name = $1 AND EXISTS (SELECT 1 FROM taken)"
        ))],
        Dialect::MySql => vec![sql(format!(
            "UPDATE async_exec_lock l STRAIGHT_JOIN shedlock s SET {history}, {lease} \
             WHERE l.name = $1 AND revision = $2 AND s.name = $1 AND {free}"
        ))],
        Dialect::Sqlite => vec![
            sql(format!("UPDATE async_exec_lock SET {history} WHERE name = $1 AND revision = $2")),
            sql(format!("UPDATE shedlock SET {lease} WHERE name = $1 AND {free}")),
        ],
    }
}
