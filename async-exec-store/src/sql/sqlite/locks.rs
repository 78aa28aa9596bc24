//! Locks in the `shedlock` and `async_exec_lock` tables.

use crate::model::Change;
use crate::model::statements::sqlite_now;
use crate::model::units::micros;
use crate::sql::database::Database;
use crate::sql::locks::LockStatements;

/// The time as the `shedlock` table has it.
const CLOCK: &str =
    concat!("strftime('%Y-%m-%d %H:%M:%f', ", sqlite_now!(), " / 1e6, 'unixepoch')");

fn later(time: &str, span: std::time::Duration) -> String {
    format!("strftime('%Y-%m-%d %H:%M:%f', julianday({time}) + {} / 86400000000.0)", micros(span))
}

impl LockStatements for sqlx::Sqlite {
    const END_RUNS: &str = "
        UPDATE async_exec_job_run SET ended_at = $2, outcome = value ->> 'outcome', error = value ->> 'error'
        FROM json_each($1) WHERE job = value ->> 'job' AND token = value ->> 'token' AND outcome IS NULL";

    fn literal(text: &str) -> String {
        format!("('{}')", text.replace('\'', "''").replace('\0', "' || char(0) || '"))
    }

    fn upsert(key: &str) -> String {
        format!("ON CONFLICT ({key}) DO UPDATE SET")
    }

    fn read(name: &str) -> String {
        format!(
            "SELECT {} AS now, coalesce(s.locked_by, '') AS holder,
                    coalesce(CAST(round((julianday(s.lock_until) - 2440587.5) * 86400000) AS INTEGER) * 1000, 0) AS held_until,
                    l.revision, l.finished_at, l.common_ticks, l.jobs
             FROM shedlock s, async_exec_lock l WHERE s.name = {name} AND l.name = {name}",
            Self::NOW
        )
    }

    fn create(name: &str) -> [String; 2] {
        [
            format!(
                "INSERT OR IGNORE INTO shedlock (name, lock_until, locked_at, locked_by) VALUES ({name}, {CLOCK}, {CLOCK}, 'async-exec:')"
            ),
            format!(
                "INSERT OR IGNORE INTO async_exec_lock (name, common_ticks, jobs) VALUES ({name}, '', '')"
            ),
        ]
    }

    fn change(name: &str, change: &Change) -> Vec<String> {
        let held_by = |token| format!("name = {name} AND locked_by = {}", Self::literal(token));
        let note = |revision, jobs| {
            let jobs = Self::literal(jobs);
            format!(
                "UPDATE async_exec_lock SET jobs = {jobs}, revision = revision + 1 WHERE name = {name} AND revision = {revision}"
            )
        };
        match change {
            Change::Take { seen, jobs, token, lease, .. } => vec![
                format!(
                    "UPDATE shedlock SET lock_until = {}, locked_at = {CLOCK}, locked_by = {}
                     WHERE name = {name} AND coalesce(locked_by, '') = {} AND (lock_until IS NULL OR lock_until <= {CLOCK})
                       AND EXISTS (SELECT 1 FROM async_exec_lock WHERE name = {name} AND revision = {})",
                    later(CLOCK, *lease),
                    Self::literal(token),
                    Self::literal(&seen.holder),
                    seen.revision
                ),
                format!("{} AND EXISTS (SELECT 1 FROM shedlock WHERE {})", note(seen.revision, jobs), held_by(token)),
            ],
            Change::Note { revision, jobs } => vec![note(*revision, jobs)],
            Change::Renew { token, lease } => vec![format!(
                "UPDATE shedlock SET lock_until = {} WHERE {} AND lock_until > {CLOCK}",
                later(CLOCK, *lease),
                held_by(token)
            )],
            Change::Release { token, at_least, .. } => vec![
                format!(
                    "UPDATE async_exec_lock SET finished_at = {}, revision = revision + 1
                     WHERE name = {name} AND EXISTS (SELECT 1 FROM shedlock WHERE {})",
                    Self::NOW,
                    held_by(token)
                ),
                format!("UPDATE shedlock SET lock_until = max({}, {CLOCK}) WHERE {}", later("locked_at", *at_least), held_by(token)),
            ],
        }
    }
}
