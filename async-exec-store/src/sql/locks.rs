//! Locks, the history of runs, heartbeats and pauses. Many locks share one round trip, so their
//! names and notes are written into the statements. A run's error is bound.

use async_exec_runtime::spi::Heartbeat;
use async_trait::async_trait;
use serde_json::json;

use super::database::Database;
use super::session::Session;
use super::wire::params;
use crate::backend::{HEARTBEAT_RETENTION, LockSession, Transaction};
use crate::model::units::{Micros, micros};
use crate::model::{
    Change, LOST_FOR, Lock, MOST_RUNS, Pausable, Replica, Result, RunEnd, StoredRun, listed_for,
};

/// The statements that differ between the databases. Each `name` is a literal already.
pub(crate) trait LockStatements: Database {
    /// Gives runs their outcomes. It binds a list of `job`, `token`, `outcome` and `error`, and the time.
    const END_RUNS: &'static str;

    /// Writes any text as a constant, whatever the session's settings.
    fn literal(text: &str) -> String;

    /// Returns what stands between an `INSERT` and the assignments to make if its `key` is taken.
    fn upsert(key: &str) -> String;

    fn read(name: &str) -> String;

    fn create(name: &str) -> [String; 2];

    /// Returns the statements for a change. The last one changes a row if the change is made.
    fn change(name: &str, change: &Change) -> Vec<String>;
}

/// Returns what a change does to the job's history, after the lock's own statements.
fn history<DB: LockStatements>(name: &str, change: &Change) -> Option<String> {
    Some(match change {
        Change::Take { token, run: Some(run), .. } => {
            let [job, replica, token] = [&run.job, &run.replica, token].map(|text| DB::literal(text));
            format!(
                "INSERT INTO async_exec_job_run (job, lock_name, tick, replica, token, started_at)
                 SELECT {job}, {name}, {}, {replica}, {token}, {} FROM shedlock
                 WHERE name = {name} AND locked_by = {token}
                   AND NOT EXISTS (SELECT 1 FROM async_exec_job_run WHERE job = {job} AND token = {token})",
                run.tick,
                DB::NOW
            )
        }
        Change::Release { token, run: Some(RunEnd { job, outcome: None, .. }), .. } => {
            format!("DELETE FROM async_exec_job_run WHERE job = {} AND token = {}", DB::literal(job), DB::literal(token))
        }
        Change::Release { run: Some(RunEnd { job, .. }), .. } => format!(
            "DELETE FROM async_exec_job_run WHERE job = {0} AND id <= (SELECT id FROM (
                 SELECT id FROM async_exec_job_run WHERE job = {0} ORDER BY id DESC LIMIT 1 OFFSET {MOST_RUNS}) AS old)",
            DB::literal(job)
        ),
        _ => return None,
    })
}

#[async_trait]
impl<DB: LockStatements> LockSession for Session<DB> {
    async fn read_locks(&mut self, names: &[String]) -> Result<Vec<Option<Lock>>> {
        let reads = Vec::from_iter(names.iter().map(|name| DB::read(&DB::literal(name))));
        self.send(&reads, true).await?.iter().map(|reply| reply.first()).collect()
    }

    async fn create_locks(&mut self, names: &[String]) -> Result<()> {
        let statements =
            Vec::from_iter(names.iter().flat_map(|name| DB::create(&DB::literal(name))));
        self.send(&statements, true).await.map(drop)
    }

    async fn change_locks(&mut self, changes: &[(String, Change)]) -> Result<Vec<bool>> {
        let (mut statements, mut deciding, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        for (name, change) in changes {
            let name = DB::literal(name);
            statements.extend(DB::change(&name, change));
            deciding.push(statements.len() - 1);
            statements.extend(history::<DB>(&name, change));
            if let Change::Release {
                token,
                run: Some(RunEnd { job, outcome: Some(outcome), error }),
                ..
            } = change
            {
                ends.push(
                    json!({ "job": job, "token": token, "outcome": outcome, "error": error }),
                );
            }
        }
        if !ends.is_empty() {
            let now = self.now().await?;
            self.for_list(DB::END_RUNS, &ends, params![now]).await?;
        }
        let replies = self.send(&statements, true).await?;
        Ok(deciding.into_iter().map(|at| replies[at].changed > 0).collect())
    }

    async fn beat(&mut self, beat: Heartbeat, about: Option<&str>) -> Result<bool> {
        let (id, now, listed_for) = (beat.replica, DB::NOW, listed_for(beat));
        let [seen_at, alive_until] = [beat.seen_at, beat.alive_until].map(micros);
        let mut statements = vec![format!(
            "INSERT INTO async_exec_replica (id, seen_at, alive_until, heard_at, listed_until)
             VALUES ({id}, {seen_at}, {alive_until}, {now}, {now} + {listed_for})
             {} seen_at = {seen_at}, alive_until = {alive_until}, heard_at = {now}, listed_until = {now} + {listed_for}",
            DB::upsert("id")
        )];
        if seen_at == alive_until {
            statements.push(format!("UPDATE async_exec_replica SET about = NULL WHERE id = {id}"));
            self.send(&statements, true).await?;
            // This is apart, so that replicas which leave together cannot deadlock over their goodbyes.
            let old = seen_at - micros(HEARTBEAT_RETENTION);
            statements = vec![format!("DELETE FROM async_exec_replica WHERE alive_until < {old}")];
        } else if let Some(about) = about {
            statements.push(format!(
                "UPDATE async_exec_replica SET about = {} WHERE id = {id}",
                DB::literal(about)
            ));
        }
        statements
            .push(format!("SELECT COUNT(about) AS count FROM async_exec_replica WHERE id = {id}"));
        let replies = self.send(&statements, true).await?;
        Ok(replies[replies.len() - 1].value("count")? == Some(1_i64))
    }

    async fn heartbeats(&mut self, replicas: &[i64]) -> Result<Vec<Heartbeat>> {
        let sql = format!(
            "SELECT id, seen_at, alive_until FROM async_exec_replica WHERE id {}",
            DB::any_of(replicas)
        );
        let [found] = self.finish([&sql]).await?;
        found.all()
    }

    async fn replicas(&mut self, are_lost: bool) -> Result<Vec<Replica>> {
        let (now, lost_for) = (DB::NOW, micros(LOST_FOR));
        let when = match are_lost {
            true => format!("BETWEEN {now} - {lost_for} AND {now}"),
            false => format!("> {now}"),
        };
        let sql =
            format!("SELECT about, heard_at FROM async_exec_replica WHERE listed_until {when}");
        let [found] = self.finish([&sql]).await?;
        Ok(found.all::<Option<Replica>>()?.into_iter().flatten().collect())
    }

    async fn runs(&mut self, jobs: &[&str], limit: usize) -> Result<Vec<Vec<StoredRun>>> {
        let reads = jobs.iter().map(|job| {
            format!(
                "SELECT lock_name, token, tick, replica, started_at, ended_at, outcome, error
                 FROM async_exec_job_run WHERE job = {} ORDER BY id DESC LIMIT {limit}",
                DB::literal(job)
            )
        });
        self.send(&Vec::from_iter(reads), true).await?.iter().map(|reply| reply.all()).collect()
    }

    async fn set_paused(&mut self, kind: Pausable, name: &str, is_paused: bool) -> Result<()> {
        let (kind, name, now) = (kind.stored(), DB::literal(name), DB::NOW);
        let sql = match is_paused {
            true => format!(
                "INSERT INTO async_exec_pause (kind, name, paused_at) VALUES ('{kind}', {name}, {now})
                 {} paused_at = {now}, resumed_at = NULL",
                DB::upsert("kind, name")
            ),
            false => format!(
                "UPDATE async_exec_pause SET resumed_at = {now} WHERE kind = '{kind}' AND name = {name} AND resumed_at IS NULL"
            ),
        };
        self.finish([&sql]).await.map(drop)
    }

    async fn job_pauses(&mut self) -> Result<Vec<(String, Option<Micros>)>> {
        let [found] = self
            .finish(["SELECT name, resumed_at AS time FROM async_exec_pause WHERE kind = 'job'"])
            .await?;
        found.all()
    }
}
