//! The worker's statements. Each commits alone, so a frozen worker holds no row locked.
//!
//! | state | `due_at` is when it | leaves by |
//! |---|---|---|
//! | `ready`, `suspect` | may start | `claim` |
//! | `running` | loses its claim | `succeed`, `fail`, `hand_back` or `rescue` |
//! | `done`, `dead` | ended | `prune`, or a retry by hand |
//!
//! `claim` is set only while a task is running, and is new each time. Every statement of a holder
//! names it, so one that has been replaced changes nothing, and each is safe to repeat.

use std::time::Duration;

use super::{Database, Dialect, Row, schema, sql};
use crate::error::{Result, check_format};
use crate::units::{duration, micros, random, wait_micros};

/// The most rows that one statement names.
pub(crate) const BATCH: usize = 500;
/// One crash says little, since it strikes every task in the process.
const CRASHES_OF_A_SUSPECT: i64 = 2;

/// The waiting tasks of one name that are, or are not, suspected of killing their process.
#[derive(Clone, Copy)]
pub(crate) struct Queue {
    pub(crate) name: &'static str,
    pub(crate) suspect: bool,
}

impl Queue {
    fn state(self) -> &'static str {
        if self.suspect { "suspect" } else { "ready" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    pub(crate) id: i64,
    token: i64,
}

pub(crate) struct Claimed {
    pub(crate) claim: Claim,
    pub(crate) payload: String,
    /// How many have failed.
    pub(crate) attempts: u32,
    pub(crate) crashes: i64,
}

fn list(numbers: impl Iterator<Item = i64>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

fn ids(rows: &[Row]) -> Result<String> {
    Ok(list(rows.iter().map(|row| row.int(0)).collect::<Result<Vec<_>>>()?.into_iter()))
}

/// No two claims share a token, so the lists need not be paired.
fn still_held(claims: &[Claim]) -> String {
    let ids = list(claims.iter().map(|claim| claim.id));
    format!("id IN ({ids}) AND claim IN ({})", list(claims.iter().map(|claim| claim.token)))
}

fn waiting_state(crashes: &str) -> String {
    format!("CASE WHEN {crashes} >= {CRASHES_OF_A_SUSPECT} THEN 'suspect' ELSE 'ready' END")
}

impl Database {
    /// For each queue, how long until its first task is due.
    pub(crate) async fn survey(&self, queues: &[Queue]) -> Result<Vec<Option<Duration>>> {
        let (tasks, now) = (self.dialect().tasks_by_queue(), self.dialect().now());
        let mut waits = Vec::new();
        for queues in queues.chunks(BATCH) {
            let mut text = format!("SELECT ({}), {now}", schema::VERSION);
            for (queue, number) in queues.iter().zip(1..) {
                let state = queue.state();
                text += &format!(
                    ", (SELECT due_at FROM {tasks} WHERE state = '{state}' AND name = ${number} \
                     ORDER BY due_at LIMIT 1)"
                );
            }
            let survey = queues.iter().fold(sql(text), |survey, queue| survey.bind(queue.name));
            let row = &self.fetch(survey.uncached()).await?[0];
            check_format(row.int(0)?)?;
            let now = row.int(1)?;
            for column in 2..queues.len() + 2 {
                waits.push(row.nullable_int(column)?.map(|due| duration(due.saturating_sub(now))));
            }
        }
        Ok(waits)
    }

    /// Up to `limit` due tasks, the oldest of the queue.
    pub(crate) async fn claim(
        &self,
        queue: Queue,
        limit: usize,
        lease: Duration,
    ) -> Result<Vec<Claimed>> {
        let dialect = self.dialect();
        let (tasks, now, state) = (dialect.tasks_by_id(), dialect.now(), queue.state());
        let (base, lease) = (random() >> 2, micros(lease));
        let due = format!("state = '{state}' AND due_at <= {now}");
        let head = format!(
            "SELECT id FROM {} WHERE name = $1 AND {due} ORDER BY due_at, id LIMIT {limit}",
            dialect.tasks_by_queue()
        );
        let take = format!(
            "UPDATE {tasks} SET state = 'running', claim = {base} + id, due_at = {now} + {lease}"
        );
        let columns = "id, claim, payload, attempts, crashes";
        let of_queue = |text: String| self.fetch(sql(text).bind(queue.name).uncached());
        let rows = match dialect {
            Dialect::Sqlite => {
                of_queue(format!("{take} WHERE id IN ({head}) RETURNING {columns}")).await?
            }
            Dialect::Postgres => {
                let head = format!("ARRAY({head} FOR UPDATE SKIP LOCKED)");
                of_queue(format!("{take} WHERE id = ANY({head}) RETURNING {columns}")).await?
            }
            // MySQL cannot skip locked rows in an update, nor return its rows.
            Dialect::MySql => loop {
                let head = of_queue(format!("{head} FOR UPDATE SKIP LOCKED")).await?;
                if head.is_empty() {
                    break head;
                }
                let chosen = format!("WHERE id IN ({})", ids(&head)?);
                if self.change(sql(format!("{take} {chosen} AND {due}")).uncached()).await? > 0 {
                    let won =
                        format!("SELECT {columns} FROM {tasks} {chosen} AND claim = {base} + id");
                    break self.fetch(sql(won).uncached()).await?;
                }
            },
        };
        let claimed = rows.iter().map(|row| {
            Ok(Claimed {
                claim: Claim { id: row.int(0)?, token: row.int(1)? },
                payload: row.text(2)?,
                attempts: row.int(3)?.try_into().unwrap_or(u32::MAX),
                crashes: row.int(4)?,
            })
        });
        let mut claimed = claimed.collect::<Result<Vec<_>>>()?;
        claimed.sort_unstable_by_key(|task| task.claim.id);
        Ok(claimed)
    }

    async fn update_held(&self, claims: &[Claim], changes: &str) -> Result<u64> {
        let (tasks, held) = (self.dialect().tasks_by_id(), still_held(claims));
        self.change(sql(format!("UPDATE {tasks} SET {changes} WHERE {held}")).uncached()).await
    }

    /// Returns those that are still held.
    pub(crate) async fn extend(&self, claims: &[Claim], lease: Duration) -> Result<Vec<Claim>> {
        let (tasks, now) = (self.dialect().tasks_by_id(), self.dialect().now());
        let extended =
            self.update_held(claims, &format!("due_at = {now} + {}", micros(lease))).await?;
        if extended == claims.len() as u64 {
            return Ok(claims.to_vec());
        }
        let held = sql(format!("SELECT id, claim FROM {tasks} WHERE {}", still_held(claims)));
        let rows = self.fetch(held.uncached()).await?;
        rows.iter().map(|row| Ok(Claim { id: row.int(0)?, token: row.int(1)? })).collect()
    }

    pub(crate) async fn succeed(&self, claims: &[Claim]) -> Result<()> {
        let now = self.dialect().now();
        let done = format!("state = 'done', due_at = {now}, claim = NULL, dedup_key = NULL");
        self.update_held(claims, &done).await.map(drop)
    }

    pub(crate) async fn hand_back(&self, claims: &[Claim]) -> Result<()> {
        let (state, now) = (waiting_state("crashes"), self.dialect().now());
        let waiting = format!("state = {state}, due_at = {now}, claim = NULL");
        self.update_held(claims, &waiting).await.map(drop)
    }

    /// With no `retry_in` the task is dead. An attempt that ended clears it of suspicion.
    pub(crate) async fn fail(
        &self,
        claim: Claim,
        attempts: u32,
        error: &str,
        retry_in: Option<Duration>,
    ) -> Result<()> {
        let (tasks, now) = (self.dialect().tasks_by_id(), self.dialect().now());
        let next = match retry_in.map(wait_micros) {
            Some(wait) => format!("state = 'ready', due_at = {now} + {wait}, crashes = 0"),
            None => format!("state = 'dead', due_at = {now}, dedup_key = NULL"),
        };
        let fail = sql(format!(
            "UPDATE {tasks} SET {next}, claim = NULL, attempts = {attempts}, error = $1 WHERE {}",
            still_held(&[claim])
        ));
        let (fail, error) = (fail.uncached(), error.replace('\0', "\\0"));
        match self.change(fail.clone().bind(&*error)).await {
            // The database's encoding may lack a character, and would refuse it for ever.
            Err(_) if !error.is_ascii() => {
                self.change(fail.bind(&*error.escape_default().to_string())).await.map(drop)
            }
            changed => changed.map(drop),
        }
    }

    /// A batch of the tasks that meet `condition`, as a condition that names them by id. Reading
    /// first keeps an idle worker from taking any lock.
    async fn batch_of(&self, condition: &str) -> Result<Option<(String, bool)>> {
        let find = format!(
            "SELECT id FROM async_exec_task WHERE {condition} ORDER BY due_at LIMIT {BATCH}"
        );
        let rows = self.fetch(sql(find).uncached()).await?;
        let batch = format!("id IN ({}) AND {condition}", ids(&rows)?);
        Ok((!rows.is_empty()).then_some((batch, rows.len() == BATCH)))
    }

    /// Takes expired claims back, each as one crash. Returns whether there may be more.
    pub(crate) async fn rescue(&self) -> Result<bool> {
        let (tasks, now) = (self.dialect().tasks_by_id(), self.dialect().now());
        let expired = format!("state = 'running' AND due_at < {now}");
        let Some((batch, more)) = self.batch_of(&expired).await? else { return Ok(false) };
        // `state` comes first, since MySQL lets an assignment see those before it.
        let state = waiting_state("crashes + 1");
        let rescue = format!(
            "UPDATE {tasks} SET state = {state}, crashes = crashes + 1, claim = NULL WHERE {batch}"
        );
        self.change(sql(rescue).uncached()).await.map(|_| more)
    }

    /// Deletes tasks that succeeded long enough ago. Returns whether there may be more.
    pub(crate) async fn prune(&self, retention: Duration) -> Result<bool> {
        let dialect = self.dialect();
        let old = format!("state = 'done' AND due_at <= {} - {}", dialect.now(), micros(retention));
        let Some((batch, more)) = self.batch_of(&old).await? else { return Ok(false) };
        let target = if dialect == Dialect::MySql { "async_exec_task" } else { "" };
        let prune = format!("DELETE {target} FROM {} WHERE {batch}", dialect.tasks_by_id());
        self.change(sql(prune).uncached()).await.map(|_| more)
    }
}
