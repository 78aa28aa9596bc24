//! Heartbeats, the history of runs, and pauses.

use std::collections::HashMap;

use async_exec_runtime::spi::Heartbeat;

use super::Value::{Int, Ints, Sql, Text};
use super::connections::Purpose;
use super::script::Row;
use super::{Dialect, Reply, Script, SqlDriver};
use crate::driver::{Answer, HEARTBEAT_RETENTION, ServiceDriver};
use crate::model::units::{Micros, duration, micros};
use crate::model::{Pausable, Replica, Result, StoreError, StoredEnding, StoredRun, listed_for};

const SET_ABOUT: &str = "UPDATE async_exec_replica SET about = {about} WHERE id = {id};";
const HAS_ABOUT: &str = "SELECT COUNT(about) FROM async_exec_replica WHERE id = {id};";
const HEARTBEATS: &str =
    "SELECT id, seen_at, alive_until FROM async_exec_replica WHERE id IN ({ids});";
const PRUNE_HEARTBEATS: &str = "DELETE FROM async_exec_replica WHERE alive_until < {before};";
const REPLICAS: &str = "SELECT about, heard_at FROM async_exec_replica WHERE listed_until > {now};";
const RUNS: &str = "
    SELECT lock_name, token, tick, replica, started_at, ended_at, outcome, error
    FROM async_exec_job_run WHERE job = {job} ORDER BY id DESC LIMIT {limit};";
pub(super) const PAUSED: &str =
    "SELECT name FROM async_exec_pause WHERE kind = {kind} AND resumed_at IS NULL;";
const RESUME: &str = "
    UPDATE async_exec_pause SET resumed_at = {now} WHERE kind = {kind} AND name = {name} AND resumed_at IS NULL;";
const RESUMED: &str =
    "SELECT name, resumed_at FROM async_exec_pause WHERE kind = {kind} AND resumed_at IS NOT NULL;";

fn run_in(row: &Row) -> Result<StoredRun> {
    let (outcome, error) = (row.text(6)?, row.text(7)?);
    Ok(StoredRun {
        lock: row.text(0)?,
        token: row.text(1)?,
        tick: row.int(2)?,
        replica: row.text(3)?,
        started_at: row.int(4)?,
        ending: row.nullable_int(5)?.map(|at| StoredEnding { at, outcome, error }),
    })
}

impl<DB: Dialect> SqlDriver<DB> {
    /// Before the second migration, each part's reply is empty.
    async fn read_new_tables(&self, purpose: Purpose, script: Script<DB>) -> Result<Vec<Reply>> {
        match self.has_second_migration().await? {
            true => self.connections.request(purpose, &script).await,
            false => Ok(script.empty_replies()),
        }
    }
}

impl<DB: Dialect> ServiceDriver for SqlDriver<DB> {
    fn beat<'a>(&'a self, beat: Heartbeat, about: Option<&'a str>) -> Answer<'a, bool> {
        let is_goodbye = beat.seen_at == beat.alive_until;
        let values = [
            ("id", Int(beat.replica)),
            ("seen_at", Int(micros(beat.seen_at))),
            ("alive_until", Int(micros(beat.alive_until))),
            ("listed_for", Int(listed_for(beat))),
            ("about", about.filter(|_| !is_goodbye).map_or(Sql("NULL"), Text)),
            ("before", Int(micros(beat.seen_at.saturating_sub(HEARTBEAT_RETENTION)))),
        ];
        Box::pin(async move {
            if !self.has_second_migration().await? {
                return Ok(false);
            }
            let set_about = if about.is_some() || is_goodbye { SET_ABOUT } else { "" };
            let script = Script::new()
                .then(DB::SQL.beat, &values)
                .then(set_about, &values)
                .then(HAS_ABOUT, &values);
            let [_, _, described] = self.connections.request_parts(Purpose::Write, &script).await?;
            // Each replica tidies up as it leaves.
            if is_goodbye {
                let prune = Script::new().then(PRUNE_HEARTBEATS, &values);
                self.connections.request(Purpose::Write, &prune).await?;
            }
            Ok(described.int()? > 0)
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

    fn replicas(&self) -> Answer<'_, Vec<Replica>> {
        Box::pin(async {
            let script = Script::new().then(REPLICAS, &[]);
            let replies = self.read_new_tables(Purpose::Inspection, script).await?;
            let replicas =
                replies[0].rows.iter().map(|row| Ok(Replica::new(&row.text(0)?, row.int(1)?)));
            replicas.filter_map(Result::transpose).collect()
        })
    }

    fn runs<'a>(&'a self, jobs: &'a [&'a str], limit: usize) -> Answer<'a, Vec<Vec<StoredRun>>> {
        let script = jobs.iter().fold(Script::new(), |script, job| {
            script.then(RUNS, &[("job", Text(job)), ("limit", Int(limit as i64))])
        });
        Box::pin(async move {
            let replies = self.read_new_tables(Purpose::Inspection, script).await?;
            replies.iter().map(|reply| reply.rows.iter().map(run_in).collect()).collect()
        })
    }

    fn set_paused<'a>(&'a self, kind: Pausable, name: &'a str, is_paused: bool) -> Answer<'a, ()> {
        let values = [("kind", Text(kind.stored())), ("name", Text(name))];
        let script = Script::new().then(if is_paused { DB::SQL.pause } else { RESUME }, &values);
        Box::pin(async move {
            if !self.has_second_migration().await? {
                return Err(StoreError::not_migrated("pausing on every replica"));
            }
            self.connections.request(Purpose::Control, &script).await.map(drop)
        })
    }

    fn resumed_jobs(&self) -> Answer<'_, HashMap<String, Micros>> {
        let script = Script::new().then(RESUMED, &[("kind", Text(Pausable::Job.stored()))]);
        Box::pin(async {
            let replies = self.read_new_tables(Purpose::Read, script).await?;
            replies[0].rows.iter().map(|row| Ok((row.text(0)?, row.int(1)?))).collect()
        })
    }

    fn paused(&self, kind: Pausable) -> Answer<'_, Vec<String>> {
        let script = Script::new().then(PAUSED, &[("kind", Text(kind.stored()))]);
        Box::pin(async {
            let replies = self.read_new_tables(Purpose::Read, script).await?;
            replies[0].rows.iter().map(|row| row.text(0)).collect()
        })
    }
}
