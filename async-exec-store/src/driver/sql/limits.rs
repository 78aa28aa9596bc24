//! The steps of a claim under limits.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::Value::{Int, Ints, Sql, Text, Texts};
use super::connections::Purpose;
use super::script::{Row, literal};
use super::tasks::{BATCH_SIZE, NOW, claimed_in, priority_in, values_of, values_of_claim};
use super::{Dialect, Script, SqlDriver};
use crate::driver::{Answer, LimitDriver};
use crate::model::units::wait_micros;
use crate::model::{
    Candidate, Claim, Claimed, Grant, LimitedClaim, Look, LookRequest, Position, Queue, Result,
    Starts,
};

const REVISION: &str = "SELECT revision FROM async_exec_limit WHERE name = {name};";
const RUNNING: &str =
    "SELECT limit_key FROM async_exec_task WHERE state = 'running' AND name = {name};";
const STARTS: &str = "
    SELECT limit_key, COUNT(*), MIN(free_at) FROM async_exec_rate
    WHERE name = {name} AND limit_key IN ({keys}) AND free_at > {now} GROUP BY limit_key;";

/// Where `{unchanged}` stands.
const UNCHANGED: &str =
    "{is_free} AND (SELECT revision FROM async_exec_limit WHERE name = {name}) = {revision}";
const COUNT_STARTS: &str = "
    DELETE FROM async_exec_rate WHERE {unchanged} AND name = {name} AND free_at <= {now};
    INSERT INTO async_exec_rate (claim, name, limit_key, free_at)
    SELECT abs(claim), name, {key}, {now} + {counts_for} FROM async_exec_task
    WHERE id IN ({ids}) AND abs(claim) = {token_base} + id;";
const RAISE_REVISION: &str = "
    UPDATE async_exec_limit SET revision = revision + 1
    WHERE {is_free} AND name = {name} AND revision = {revision};";
const CLAIMED: &str = "
    SELECT id, claim, payload, attempts, crashes, came_due_at, started_at - came_due_at FROM async_exec_task
    WHERE id IN ({ids}) AND abs(claim) = {token_base} + id;";
const SETTLE_STARTS: &str =
    "UPDATE async_exec_rate SET free_at = {now} + {counts_for} WHERE claim IN ({tokens});";

fn candidate_in(row: &Row) -> Result<Candidate> {
    let position = Position { due_at: row.int(1)?, id: row.int(2)? };
    Ok(Candidate { key: row.text(0)?, position, needs_a_slot: row.nullable_int(3)?.is_some() })
}

impl<DB: Dialect> Script<DB> {
    fn then_candidates(self, queue: &Queue, grants: &[Grant<'_>]) -> Self {
        if DB::HAS_LATERAL {
            let pairs = grants
                .iter()
                .map(|grant| format!("({}, {})", literal::<DB>(grant.key), grant.count));
            let pairs = Vec::from_iter(pairs).join(", ");
            return self.then(
                DB::SQL.candidates,
                &[&values_of(queue)[..], &[("grants", Sql(&pairs))]].concat(),
            );
        }
        grants.iter().fold(self, |script, grant| {
            let grant = [("key", Text(grant.key)), ("count", Int(grant.count as i64))];
            script.then(DB::SQL.candidates, &[&values_of(queue)[..], &grant].concat())
        })
    }
}

impl<DB: Dialect> LimitDriver for SqlDriver<DB> {
    fn look<'a>(&'a self, request: LookRequest<'a>) -> Answer<'a, Look> {
        let LookRequest { queue, from_key, page, oldest } = request;
        let sizes = [
            ("from_key", Text(from_key)),
            ("page", Int(page as i64)),
            ("oldest", Int(oldest as i64)),
        ];
        let values = [values_of(queue), sizes].concat();
        let parts =
            [DB::SQL.by_index, REVISION, RUNNING, NOW, DB::SQL.key_page, DB::SQL.oldest_keys];
        let script =
            parts.into_iter().fold(Script::new(), |script, part| script.then(part, &values));
        let one_suspect =
            [("state", Text("suspect")), ("name", Text(&queue.name)), ("oldest", Int(1))];
        let script = script.then(DB::SQL.oldest_keys, &one_suspect);
        Box::pin(async move {
            let [_, revision, claimed, now, page, oldest, suspects] =
                self.connections.request_parts(Purpose::Read, &script).await?;
            if revision.rows.is_empty() {
                let create = Script::new().then(DB::SQL.create_limit, &values);
                self.connections.request(Purpose::Write, &create).await?;
            }
            let mut running = HashMap::new();
            for row in &claimed.rows {
                *running.entry(row.text(0)?).or_default() += 1;
            }
            let (now, mut firsts) = (now.int()?, HashMap::new());
            for row in page.rows.iter().filter(|_| suspects.rows.is_empty()) {
                if row.nullable_int(2)?.is_some() && row.int(1)? <= now {
                    firsts.insert(row.text(0)?, candidate_in(row)?);
                }
            }
            let page = page.rows.iter().map(|row| Ok((row.text(0)?, row.int(1)?)));
            let oldest =
                oldest.rows.iter().map(|row| Ok((priority_in(row.nullable_int(0)?), row.text(1)?)));
            Ok(Look {
                now,
                revision: revision.first_int()?.unwrap_or(0),
                running,
                page: page.collect::<Result<_>>()?,
                firsts,
                oldest: oldest.collect::<Result<_>>()?,
            })
        })
    }

    fn starts<'a>(
        &'a self,
        name: &'a str,
        keys: &'a [&'a str],
    ) -> Answer<'a, HashMap<String, Starts>> {
        let script = Script::new().then(STARTS, &[("name", Text(name)), ("keys", Texts(keys))]);
        Box::pin(async move {
            let [starts] = self.connections.request_parts(Purpose::Read, &script).await?;
            let starts = starts.rows.iter().map(|row| {
                Ok((
                    row.text(0)?,
                    Starts { count: row.count(1)? as usize, first_free_at: row.int(2)? },
                ))
            });
            starts.collect()
        })
    }

    fn candidates<'a>(
        &'a self,
        queues: &'a [Queue],
        grants: &'a [Grant<'a>],
    ) -> Answer<'a, Vec<Vec<Candidate>>> {
        let script = Script::new().then(DB::SQL.by_index, &[]);
        let script =
            queues.iter().fold(script, |script, queue| script.then_candidates(queue, grants));
        Box::pin(async move {
            let replies = self.connections.request(Purpose::Read, &script).await?;
            let by_queue = replies[1..].chunks((replies.len() - 1) / queues.len()).map(|replies| {
                replies.iter().flat_map(|reply| &reply.rows).map(candidate_in).collect()
            });
            by_queue.collect()
        })
    }

    fn claim_limited<'a>(&'a self, request: LimitedClaim<'a>) -> Answer<'a, Vec<Claimed>> {
        let LimitedClaim { queue, revision, ids, lease, is_ahead, counts_for, is_by_key } = request;
        let own = [
            ("revision", Int(revision)),
            ("ids", Ints(ids)),
            ("counts_for", Int(counts_for.map_or(0, wait_micros))),
            ("key", if is_by_key { Sql("limit_key") } else { Text("") }),
            BATCH_SIZE,
        ];
        let values = [&own[..], &values_of(queue), &values_of_claim(lease, is_ahead)].concat();
        let count_starts = if counts_for.is_some() { COUNT_STARTS } else { "" };
        let statements = [DB::SQL.hold_limit, DB::SQL.claim_ids, count_starts, RAISE_REVISION];
        let claim =
            Script::new().then(&statements.concat().replace("{unchanged}", UNCHANGED), &values);
        // Apart, since a worker that froze before it had read them would keep the revision locked.
        let payloads = Script::new().then(CLAIMED, &values);
        Box::pin(async move {
            let [raised] = self.connections.request_parts(Purpose::Write, &claim).await?;
            if raised.changed == 0 {
                return Ok(Vec::new());
            }
            claimed_in(&self.connections.request(Purpose::Read, &payloads).await?[0])
        })
    }

    fn settle_starts<'a>(&'a self, starts: &'a [(Claim, Duration)]) -> Answer<'a, ()> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        starts
            .iter()
            .for_each(|&(claim, counts_for)| claims.entry(counts_for).or_default().push(claim));
        let script = claims.iter().fold(Script::new(), |script, (counts_for, claims)| {
            script.then_for(SETTLE_STARTS, claims, &[("counts_for", Int(wait_micros(*counts_for)))])
        });
        Box::pin(async move { self.connections.request(Purpose::Write, &script).await.map(drop) })
    }
}
