//! The worker's requests.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use async_exec_runtime::spi::Ending;
use async_exec_runtime::{Backlog, DeadTask};

use super::Value::{Int, Ints, Sql, Text};
use super::connections::{Connections, Purpose};
use super::{Dialect, Reply, Script, SqlDriver, VERSION, Value};
use crate::driver::{Answer, TaskDriver};
use crate::model::units::{duration, micros, random, wait_micros};
use crate::model::{
    BATCH, CRASHES_OF_A_SUSPECT, Claim, ClaimRequest, Claimed, Ended, Head, NewTask, Position,
    Queue, Renewal, Result, Survey, TaskQuery, TaskRecord, check_format,
};

pub(super) const NOW: &str = "SELECT {now};";
const EARLIEST: &str =
    "SELECT due_at FROM async_exec_task WHERE state = {state} ORDER BY due_at LIMIT 1;";

const SUSPECT_AT: (&str, Value<'_>) = ("suspect_at", Int(CRASHES_OF_A_SUSPECT));
const BATCH_SIZE: (&str, Value<'_>) = ("batch", Int(BATCH as i64));

fn state(suspect: bool) -> (&'static str, Value<'static>) {
    ("state", Text(if suspect { "suspect" } else { "ready" }))
}

impl<DB: Dialect> Script<DB> {
    /// No two claims share a token, so the lists need not be paired.
    fn then_for(self, statements: &str, claims: &[Claim], more: &[(&str, Value<'_>)]) -> Self {
        let (ids, tokens): (Vec<i64>, Vec<i64>) =
            claims.iter().map(|claim| (claim.id, claim.token)).unzip();
        let named = [("ids", Ints(&ids)), ("tokens", Ints(&tokens)), SUSPECT_AT, BATCH_SIZE];
        self.then(if claims.is_empty() { "" } else { statements }, &[&named, more].concat())
    }
}

/// The claims that are held, each with when it runs out.
fn held_in(reply: &Reply) -> Result<HashMap<Claim, i64>> {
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
        let script = (Script::new().then(VERSION, &[]).then(NOW, &[]))
            .then(EARLIEST, &[("state", Text("running"))])
            .then(EARLIEST, &[("state", Text("done"))])
            .then(DB::SQL.queue_heads, &[state(false)])
            .then(DB::SQL.queue_heads, &[state(true)]);
        let replies = self.connections.request(purpose, &script).await?;
        check_format(replies[0].int()?)?;
        let (now, mut queues) = (replies[1].int()?, Vec::new());
        for (suspect, heads) in [false, true].into_iter().zip(&replies[4..]) {
            for row in &heads.rows {
                queues.push((Queue { name: row.text(0)?, suspect }, row.int(1)?));
            }
        }
        Ok(Survey {
            queues,
            now,
            next_expiry: replies[2].first_int()?,
            oldest_done: replies[3].first_int()?.map(|ended| duration(now.saturating_sub(ended))),
        })
    }

    async fn change_batch(&self, statements: &str, more: &[(&str, Value<'_>)]) -> Result<bool> {
        let script = Script::new().then(statements, &[&[SUSPECT_AT, BATCH_SIZE], more].concat());
        Ok(self.connections.request(Purpose::Write, &script).await?[0].changed >= BATCH as u64)
    }
}

impl<DB: Dialect> TaskDriver for SqlDriver<DB> {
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
            let values = [
                ("from_due_at", Int(from.due_at)),
                ("from_id", Int(from.id)),
                ("sign", Int(if is_ahead { -1 } else { 1 })),
                state(queue.suspect),
                ("name", Text(&queue.name)),
                ("limit", Int(limit as i64)),
                ("lease", Int(micros(lease))),
                ("token_base", Int((random() >> 2) as i64)),
            ];
            let script = Script::new()
                .then(DB::SQL.claim, &values)
                .then(NOW, &[])
                .then(DB::SQL.queue_head, &values);
            let replies = self.connections.request(Purpose::Write, &script).await?;
            let claimed = replies[0].rows.iter().map(|row| {
                Ok(Claimed {
                    claim: Claim { id: row.int(0)?, token: row.int(1)?.saturating_abs() },
                    payload: row.text(2)?,
                    attempts: row.int(3)?.try_into().unwrap_or(u32::MAX),
                    crashes: row.int(4)?,
                })
            });
            let mut claimed = claimed.collect::<Result<Vec<_>>>()?;
            claimed.sort_unstable_by_key(|task| task.claim.id);
            let now = replies[1].int()?;
            let head = replies[2].rows.first().map(|row| {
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

    fn record<'a>(&'a self, endings: &'a [Ended]) -> Answer<'a, Vec<Claim>> {
        let (mut succeeded, mut handed_back) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let mut script = Script::new();
        for Ended { claim, attempts, ending, place } in endings {
            match ending {
                Ending::Succeeded => succeeded.push(*claim),
                Ending::Interrupted => handed_back.entry(*place).or_default().push(*claim),
                Ending::Failed { message, retry_in } => {
                    let values = [
                        ("attempts", Int((*attempts).into())),
                        ("error", Text(message)),
                        ("wait", Int(retry_in.map_or(0, wait_micros))),
                    ];
                    let statements =
                        if retry_in.is_some() { DB::SQL.retry_later } else { DB::SQL.give_up };
                    script = script.then_for(statements, &[*claim], &values);
                }
            }
        }
        for (place, claims) in handed_back {
            let due_at = ("due_at", place.map_or(Sql(DB::SQL.now), Int));
            script = script.then_for(DB::SQL.hand_back, &claims, &[due_at]);
        }
        let script = script.then_for(DB::SQL.succeed, &succeeded, &[]);
        Box::pin(async move {
            let replies = self.connections.request(Purpose::Write, &script).await?;
            if replies.iter().map(|reply| reply.changed).sum::<u64>() == endings.len() as u64 {
                return Ok(Vec::new());
            }
            let claims = Vec::from_iter(endings.iter().map(|ended| ended.claim));
            let held = Script::new().then_for(DB::SQL.held, &claims, &[]);
            let replies = self.connections.request(Purpose::Read, &held).await?;
            Ok(held_in(&replies[0])?.into_keys().collect())
        })
    }

    fn rescue(&self) -> Answer<'_, bool> {
        Box::pin(self.change_batch(DB::SQL.rescue, &[]))
    }

    fn prune(&self, retention: Duration) -> Answer<'_, bool> {
        Box::pin(async move {
            self.change_batch(DB::SQL.prune, &[("retention", Int(micros(retention)))]).await
        })
    }

    fn listen<'a>(&'a self, hint: &'a (dyn Fn(Option<&str>) + Sync)) -> Answer<'a, ()> {
        if !Connections::<DB>::listens_with(self.connections.size) {
            return Box::pin(std::future::pending());
        }
        DB::listen(self.connections.own(), hint)
    }

    fn list<'a>(&'a self, query: &'a TaskQuery) -> Answer<'a, Vec<TaskRecord>> {
        Box::pin(self.list_tasks(query))
    }

    fn backlog(&self) -> Answer<'_, Backlog> {
        Box::pin(self.count_tasks())
    }

    fn dead_tasks(&self, limit: usize) -> Answer<'_, Vec<DeadTask>> {
        Box::pin(self.list_dead(limit))
    }

    fn retry_dead(&self, id: i64) -> Answer<'_, bool> {
        Box::pin(self.revive(id))
    }
}
