//! The worker's requests.

use std::collections::HashMap;
use std::time::Duration;

use super::Value::{Int, Ints, Sql, Text};
use super::connections::{Connections, Purpose};
use super::service::PAUSED;
use super::{Dialect, Reply, Script, SqlDriver, VERSION, Value};
use crate::driver::template::OWN_PRIORITY;
use crate::driver::{Answer, TaskDriver};
use crate::model::units::{duration, micros, random};
use crate::model::{
    BATCH, CRASHES_OF_A_SUSPECT, Claim, ClaimRequest, Claimed, Ended, Head, NewTask, Pausable,
    Position, Queue, Recorded, Renewal, Result, Survey, check_format,
};

pub(super) const NOW: &str = "SELECT {now};";
const EARLIEST: &str =
    "SELECT due_at FROM async_exec_task WHERE state = {state} ORDER BY due_at LIMIT 1;";
const CANCELLED: &str = "
    SELECT id, claim, due_at FROM async_exec_task
    WHERE id IN ({ids}) AND abs(claim) IN ({tokens}) AND cancelled_at IS NOT NULL;";

const SUSPECT_AT: (&str, Value<'_>) = ("suspect_at", Int(CRASHES_OF_A_SUSPECT));
pub(super) const BATCH_SIZE: (&str, Value<'_>) = ("batch", Int(BATCH as i64));

fn state(suspect: bool) -> (&'static str, Value<'static>) {
    ("state", Text(if suspect { "suspect" } else { "ready" }))
}

pub(super) fn values_of(queue: &Queue) -> [(&'static str, Value<'_>); 3] {
    let priority = Int(queue.priority.unwrap_or(OWN_PRIORITY));
    [state(queue.suspect), ("name", Text(&queue.name)), ("priority", priority)]
}

pub(super) fn priority_in(column: Option<i64>) -> Option<i64> {
    column.filter(|&priority| priority != OWN_PRIORITY)
}

pub(super) fn values_of_claim(
    lease: Duration,
    is_ahead: bool,
) -> [(&'static str, Value<'static>); 3] {
    [
        ("sign", Int(if is_ahead { -1 } else { 1 })),
        ("lease", Int(micros(lease))),
        ("token_base", Int((random() >> 2) as i64)),
    ]
}

/// In the order that they came due.
pub(super) fn claimed_in(reply: &Reply) -> Result<Vec<Claimed>> {
    let claimed = reply.rows.iter().map(|row| {
        let task = Claimed {
            claim: Claim { id: row.int(0)?, token: row.int(1)?.saturating_abs() },
            payload: row.text(2)?,
            attempts: row.count(3)?,
            crashes: row.int(4)?,
            limit_key: String::new(),
            waited: duration(row.int(6)?),
        };
        Ok((row.int(5)?, task))
    });
    let mut claimed = claimed.collect::<Result<Vec<_>>>()?;
    claimed.sort_unstable_by_key(|(due_at, task)| (*due_at, task.claim.id));
    Ok(claimed.into_iter().map(|(_, task)| task).collect())
}

impl<DB: Dialect> Script<DB> {
    /// No two claims share a token, so the lists need not be paired.
    pub(super) fn then_for(
        self,
        statements: &str,
        claims: &[Claim],
        more: &[(&str, Value<'_>)],
    ) -> Self {
        let (ids, tokens): (Vec<i64>, Vec<i64>) =
            claims.iter().map(|claim| (claim.id, claim.token)).unzip();
        let named = [("ids", Ints(&ids)), ("tokens", Ints(&tokens)), SUSPECT_AT, BATCH_SIZE];
        self.then(if claims.is_empty() { "" } else { statements }, &[&named, more].concat())
    }
}

/// The claims that are held, each with when it runs out.
pub(super) fn held_in(reply: &Reply) -> Result<HashMap<Claim, i64>> {
    reply
        .rows
        .iter()
        .map(|row| {
            Ok((Claim { id: row.int(0)?, token: row.int(1)?.saturating_abs() }, row.int(2)?))
        })
        .collect()
}

impl<DB: Dialect> SqlDriver<DB> {
    pub(super) async fn survey_for(&self, purpose: Purpose) -> Result<Survey> {
        let script = self.script().await?;
        let heads = if script.is_migrated { DB::SQL.queue_heads } else { DB::SQL.name_heads };
        let is_migrated = script.is_migrated;
        let script = (script.then(DB::SQL.by_index, &[]).then(VERSION, &[]).then(NOW, &[]))
            .then(EARLIEST, &[("state", Text("running"))])
            .then(EARLIEST, &[("state", Text("done"))])
            .then(EARLIEST, &[("state", Text("dead"))])
            .then(heads, &[state(false)])
            .then(heads, &[state(true)])
            .then(
                if is_migrated { PAUSED } else { "" },
                &[("kind", Text(Pausable::Task.stored()))],
            );
        let [_, version, now, running, done, dead, ready, suspect, paused] =
            self.connections.request_parts(purpose, &script).await?;
        check_format(version.int()?)?;
        let (now, mut queues) = (now.int()?, Vec::new());
        for (suspect, heads) in [(false, ready), (true, suspect)] {
            for row in &heads.rows {
                let (priority, is_keyed) = match is_migrated {
                    true => (priority_in(row.nullable_int(2)?), row.int(3)? != 0),
                    false => (None, false),
                };
                queues
                    .push((Queue { name: row.text(0)?, suspect, priority, is_keyed }, row.int(1)?));
            }
        }
        let age = |ended: i64| duration(now.saturating_sub(ended));
        let oldest_ended = [done.first_int()?.map(age), dead.first_int()?.map(age)];
        let paused = paused.rows.iter().map(|row| row.text(0)).collect::<Result<_>>()?;
        Ok(Survey { queues, paused, now, next_expiry: running.first_int()?, oldest_ended })
    }

    async fn change_batch(&self, statements: &str, more: &[(&str, Value<'_>)]) -> Result<bool> {
        let script =
            self.script().await?.then(statements, &[&[SUSPECT_AT, BATCH_SIZE], more].concat());
        Ok(self.connections.request(Purpose::Write, &script).await?[0].changed >= BATCH as u64)
    }
}

impl<DB: Dialect> TaskDriver for SqlDriver<DB> {
    fn is_migrated(&self) -> Answer<'_, bool> {
        Box::pin(self.has_second_migration())
    }

    fn enqueue<'a>(&'a self, task: &'a NewTask) -> Answer<'a, i64> {
        Box::pin(self.commit_task(task))
    }

    fn enqueue_all<'a>(&'a self, tasks: &'a [NewTask]) -> Answer<'a, Vec<i64>> {
        Box::pin(self.commit_tasks(tasks))
    }

    fn survey(&self) -> Answer<'_, Survey> {
        Box::pin(self.survey_for(Purpose::Read))
    }

    fn claim<'a>(&'a self, request: ClaimRequest<'a>) -> Answer<'a, (Vec<Claimed>, Option<Head>)> {
        let ClaimRequest { queue, from, limit, lease, is_ahead } = request;
        let from = from.unwrap_or(Position { due_at: -i64::MAX, id: 0 });
        Box::pin(async move {
            let page = [
                ("from_due_at", Int(from.due_at)),
                ("from_id", Int(from.id)),
                ("limit", Int(limit as i64)),
            ];
            let values = [page, values_of(queue), values_of_claim(lease, is_ahead)].concat();
            let script = (self.script().await?.then(DB::SQL.by_index, &[]))
                .then(DB::SQL.claim, &values)
                .then(NOW, &[])
                .then(DB::SQL.queue_head, &values);
            let [_, claimed, now, head] =
                self.connections.request_parts(Purpose::Write, &script).await?;
            let (claimed, now) = (claimed_in(&claimed)?, now.int()?);
            let head = head.rows.first().map(|row| {
                let position = Position { due_at: row.int(0)?, id: row.int(1)? };
                let due_in = duration(position.due_at.saturating_sub(now));
                Result::<_>::Ok(Head {
                    position,
                    due_in,
                    needs_a_slot: row.nullable_int(2)?.is_some(),
                })
            });
            Ok((claimed, head.transpose()?))
        })
    }

    fn renew<'a>(
        &'a self,
        claims: &'a [Claim],
        begun: &'a [i64],
        lease: Duration,
    ) -> Answer<'a, Vec<Renewal>> {
        let begun = ("begun", if begun.is_empty() { Sql("NULL") } else { Ints(begun) });
        Box::pin(async move {
            let script = (Script::new().then(NOW, &[]))
                .then_for(DB::SQL.renew, claims, &[("lease", Int(micros(lease))), begun])
                .then_for(DB::SQL.held, claims, &[]);
            let replies = self.connections.request(Purpose::Renewal, &script).await?;
            let (wanted, held) =
                (replies[0].int()?.saturating_add(micros(lease)), held_in(&replies[2])?);
            let renewal = |claim| match held.get(claim) {
                Some(&until) if until >= wanted => Renewal::Renewed,
                Some(_) => Renewal::Blocked,
                None => Renewal::Gone,
            };
            Ok(claims.iter().map(renewal).collect())
        })
    }

    fn cancelled<'a>(&'a self, claims: &'a [Claim]) -> Answer<'a, Vec<Claim>> {
        Box::pin(async move {
            if !self.has_second_migration().await? {
                return Ok(Vec::new());
            }
            let script = Script::new().then_for(CANCELLED, claims, &[]);
            let [found] = self.connections.request_parts(Purpose::Read, &script).await?;
            Ok(held_in(&found)?.into_keys().collect())
        })
    }

    fn record<'a>(&'a self, endings: &'a [Ended]) -> Answer<'a, Recorded> {
        Box::pin(self.record_endings(endings))
    }

    fn rescue(&self) -> Answer<'_, bool> {
        Box::pin(self.change_batch(DB::SQL.rescue, &[]))
    }

    fn prune(&self, dead: bool, retention: Duration) -> Answer<'_, bool> {
        Box::pin(async move {
            let state = ("state", Text(if dead { "dead" } else { "done" }));
            self.change_batch(DB::SQL.prune, &[state, ("retention", Int(micros(retention)))]).await
        })
    }

    fn listen<'a>(&'a self, hint: &'a (dyn Fn(Option<&str>) + Sync)) -> Answer<'a, ()> {
        if !Connections::<DB>::listens_with(self.connections.size) {
            return Box::pin(std::future::pending());
        }
        DB::listen(self.connections.own(), hint)
    }
}
