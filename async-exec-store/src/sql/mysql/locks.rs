//! Locks in the `shedlock` and `async_exec_lock` tables.

use super::common::literal;
use crate::model::Change;
use crate::model::units::micros;
use crate::sql::database::Database;
use crate::sql::locks::LockStatements;

impl LockStatements for sqlx::MySql {
    const END_RUNS: &str = "
        UPDATE JSON_TABLE(?, '$[*]' COLUMNS (
            job VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.job', token VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.token',
            outcome VARCHAR(16) CHARACTER SET utf8mb4 PATH '$.outcome', error TEXT CHARACTER SET utf8mb4 PATH '$.error')) AS given
        STRAIGHT_JOIN async_exec_job_run r FORCE INDEX (async_exec_job_run_job)
            ON r.job = given.job AND r.token = given.token AND r.outcome IS NULL
        SET r.ended_at = ?, r.outcome = given.outcome, r.error = given.error";

    fn literal(text: &str) -> String {
        literal(text)
    }

    fn upsert(_: &str) -> String {
        "ON DUPLICATE KEY UPDATE".to_owned()
    }

    fn read(name: &str) -> String {
        format!(
            "SELECT {} AS now, COALESCE(s.locked_by, '') AS holder,
                    COALESCE(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', s.lock_until), 0) AS held_until,
                    l.revision, l.finished_at, l.common_ticks, l.jobs
             FROM shedlock s, async_exec_lock l WHERE s.name = {name} AND l.name = {name}",
            Self::NOW
        )
    }

    fn create(name: &str) -> [String; 2] {
        [
            format!(
                "INSERT INTO shedlock (name, lock_until, locked_at, locked_by)
                 VALUES ({name}, UTC_TIMESTAMP(3), UTC_TIMESTAMP(3), 'async-exec:') ON DUPLICATE KEY UPDATE name = name"
            ),
            format!("INSERT INTO async_exec_lock (name, common_ticks, jobs) VALUES ({name}, '', '') ON DUPLICATE KEY UPDATE name = name"),
        ]
    }

    fn change(name: &str, change: &Change) -> Vec<String> {
        let both = "async_exec_lock l STRAIGHT_JOIN shedlock s";
        let (tables, rows) = match change {
            Change::Take { .. } | Change::Release { .. } => {
                (both, format!("l.name = {name} AND s.name = {name}"))
            }
            Change::Note { .. } => ("async_exec_lock", format!("name = {name}")),
            Change::Renew { .. } => ("shedlock", format!("name = {name}")),
        };
        let update = match change {
            Change::Take { seen, jobs, token, lease, .. } => {
                let [holder, jobs, token] = [&seen.holder, jobs, token].map(|text| literal(text));
                let (revision, lease) = (seen.revision, micros(*lease));
                format!(
                    "SET l.jobs = {jobs}, l.revision = l.revision + 1, s.locked_by = {token}, s.locked_at = UTC_TIMESTAMP(3),
                         s.lock_until = TIMESTAMPADD(MICROSECOND, {lease}, UTC_TIMESTAMP(3))
                     WHERE l.revision = {revision} AND COALESCE(s.locked_by, '') = {holder}
                       AND (s.lock_until IS NULL OR s.lock_until <= UTC_TIMESTAMP(3))"
                )
            }
            Change::Note { revision, jobs } => {
                format!("SET jobs = {}, revision = revision + 1 WHERE revision = {revision}", literal(jobs))
            }
            Change::Renew { token, lease } => format!(
                "SET lock_until = TIMESTAMPADD(MICROSECOND, {}, UTC_TIMESTAMP(3))
                 WHERE locked_by = {} AND lock_until > UTC_TIMESTAMP(3)",
                micros(*lease),
                literal(token)
            ),
            Change::Release { token, at_least, .. } => format!(
                "SET l.finished_at = {}, l.revision = l.revision + 1,
                     s.lock_until = GREATEST(TIMESTAMPADD(MICROSECOND, {}, s.locked_at), UTC_TIMESTAMP(3))
                 WHERE s.locked_by = {}",
                Self::NOW,
                micros(*at_least),
                literal(token)
            ),
        };
        vec![
            format!(
                "SELECT COUNT(*) INTO @is_free FROM {tables} WHERE {rows} FOR UPDATE SKIP LOCKED"
            ),
            format!("UPDATE {tables} {update} AND @is_free AND {rows}"),
        ]
    }
}
