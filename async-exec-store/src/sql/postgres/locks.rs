//! Locks in the `shedlock` and `async_exec_lock` tables, with the history of runs.

use super::common::{NOW, literal};
use crate::model::Change;
use crate::model::units::micros;
use crate::sql::locks::LockStatements;

impl LockStatements for sqlx::Postgres {
    const END_RUNS: &str = "
        UPDATE async_exec_job_run r SET ended_at = $2, outcome = given.outcome, error = given.error
        FROM json_to_recordset($1::json) AS given (job text, token text, outcome text, error text)
        WHERE r.job = given.job AND r.token = given.token AND r.outcome IS NULL";

    fn literal(text: &str) -> String {
        literal(text)
    }

    fn upsert(key: &str) -> String {
        format!("ON CONFLICT ({key}) DO UPDATE SET")
    }

    fn read(name: &str) -> String {
        format!(
            "SELECT (date_part('epoch', clock_timestamp()) * 1000000)::bigint AS now, coalesce(s.locked_by, '') AS holder,
                    (extract(epoch FROM least(greatest(s.lock_until, 'epoch'), '9999-01-01')) * 1000000)::bigint AS held_until,
                    l.revision, l.finished_at, l.common_ticks, l.jobs
             FROM shedlock s, async_exec_lock l WHERE s.name = {name} AND l.name = {name}"
        )
    }

    fn create(name: &str) -> [String; 2] {
        [
            format!(
                "INSERT INTO shedlock (name, lock_until, locked_at, locked_by) VALUES ({name}, now(), now(), 'async-exec:')
                 ON CONFLICT DO NOTHING"
            ),
            format!("INSERT INTO async_exec_lock (name, common_ticks, jobs) VALUES ({name}, '', '') ON CONFLICT DO NOTHING"),
        ]
    }

    fn change(name: &str, change: &Change) -> Vec<String> {
        vec![match change {
            Change::Take { seen, jobs, token, lease, .. } => {
                let [holder, jobs, token] = [&seen.holder, jobs, token].map(|text| literal(text));
                let (revision, lease) = (seen.revision, micros(*lease));
                format!(
                    "WITH unchanged AS (
                         SELECT FROM async_exec_lock l, shedlock s
                         WHERE l.name = {name} AND l.revision = {revision}
                           AND s.name = {name} AND coalesce(s.locked_by, '') = {holder}
                           AND (s.lock_until IS NULL OR s.lock_until <= now())
                         FOR UPDATE SKIP LOCKED
                     ), taken AS (
                         UPDATE shedlock
                         SET lock_until = now() + {lease} * interval '1 microsecond', locked_at = now(), locked_by = {token}
                         WHERE name = {name} AND EXISTS (SELECT FROM unchanged)
                     )
                     UPDATE async_exec_lock SET jobs = {jobs}, revision = revision + 1
                     WHERE name = {name} AND EXISTS (SELECT FROM unchanged)"
                )
            }
            Change::Note { revision, jobs } => format!(
                "UPDATE async_exec_lock SET jobs = {}, revision = revision + 1
                 WHERE name = (SELECT name FROM async_exec_lock WHERE name = {name} AND revision = {revision}
                               FOR UPDATE SKIP LOCKED)",
                literal(jobs)
            ),
            Change::Renew { token, lease } => format!(
                "UPDATE shedlock SET lock_until = now() + {} * interval '1 microsecond'
                 WHERE name = (SELECT name FROM shedlock WHERE name = {name} AND locked_by = {} AND lock_until > now()
                               FOR UPDATE SKIP LOCKED)",
                micros(*lease),
                literal(token)
            ),
            Change::Release { token, at_least, .. } => format!(
                "WITH ours AS (
                     SELECT FROM async_exec_lock l, shedlock s
                     WHERE l.name = {name} AND s.name = {name} AND s.locked_by = {}
                     FOR UPDATE SKIP LOCKED
                 ), finished AS (
                     UPDATE async_exec_lock SET finished_at = {NOW}, revision = revision + 1
                     WHERE name = {name} AND EXISTS (SELECT FROM ours)
                 )
                 UPDATE shedlock SET lock_until = greatest(locked_at + {} * interval '1 microsecond', now())
                 WHERE name = {name} AND EXISTS (SELECT FROM ours)",
                literal(token),
                micros(*at_least)
            ),
        }]
    }
}
