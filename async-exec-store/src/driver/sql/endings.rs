//! Storing how tasks ended: in batches where that is one change, and one by one where it is several.

use std::collections::BTreeMap;

use async_exec_runtime::spi::Ending;

use super::Value::{Int, Sql, Text};
use super::connections::Purpose;
use super::script::literal;
use super::tasks::held_in;
use super::{Dialect, Script, SqlDriver};
use crate::driver::template::OWN_PRIORITY;
use crate::model::units::wait_micros;
use crate::model::{Claim, Ended, FailedAttempt, Recorded, Result, Sequel};

/// Where `{ours}` stands below. Each statement follows the dialect's `hold_task`.
const OURS: &str = "{is_free} AND id = {ids} AND abs(claim) = {tokens}";
/// Where `{errors}` stands.
const ERRORS: &str = "SUBSTR(CONCAT({now}, {line}, COALESCE(errors, '')), 1, {most_kept})";

const RETRY_LATER: &str = "
    UPDATE async_exec_task
    SET state = [[CASE WHEN cancelled_at IS NULL THEN]] 'ready' [[ELSE 'done' END]],
        due_at = {now} + [[CASE WHEN cancelled_at IS NULL THEN]] {wait} [[ELSE 0 END]],
        crashes = 0, claim = NULL, attempts = {attempts}, error = {error}[[, errors = {errors}]]
    WHERE {ours};";
const GIVE_UP: &str = "
    UPDATE async_exec_task
    SET state = [[CASE WHEN cancelled_at IS NULL THEN]] 'dead' [[ELSE 'done' END]],
        [[former_key = dedup_key, errors = {errors},]]
        due_at = {now}, dedup_key = NULL, claim = NULL, attempts = {attempts}, error = {error}
    WHERE {ours};";
const STORE_ON_DEAD: &str = "
    INSERT INTO async_exec_task (name, payload, due_at[[, priority, limit_key]])
    SELECT {name}, {payload}, {now}[[, {priority}, {limit_key}]] FROM async_exec_task
    WHERE {ours} [[AND cancelled_at IS NULL]];";
/// The row goes on to the run that follows, so the one that died gets another.
const COPY_THE_DEAD: &str = "
    INSERT INTO async_exec_task
        (name, payload, state, due_at, attempts, crashes, error, errors, priority, limit_key, started_at, former_key)
    SELECT name, payload, 'dead', {now}, {attempts}, crashes, {error}, {errors}, priority, limit_key, started_at, dedup_key
    FROM async_exec_task WHERE {ours} AND next_payload IS NOT NULL;";
const FOLLOW_UP: &str = "
    UPDATE async_exec_task
    SET state = 'ready', payload = next_payload, limit_key = next_limit_key,
        claim = NULL, attempts = 0, crashes = 0,
        due_at = CASE WHEN next_due_at > {now} THEN next_due_at ELSE {now} END,
        error = NULL, errors = NULL, next_payload = NULL, next_limit_key = NULL, next_due_at = NULL
    WHERE {ours} AND next_payload IS NOT NULL;";

fn spelled_out(statements: &[&str]) -> String {
    statements.concat().replace("{ours}", OURS).replace("{errors}", ERRORS)
}

/// Of the parts that each of these adds, the last statements change one row between them for each
/// ending that is stored.
impl<DB: Dialect> Script<DB> {
    fn then_failure(self, ended: &Ended, message: &str, wait: Option<i64>) -> Self {
        let line = FailedAttempt::rest_of_line(ended.attempts, message);
        let mut values = vec![
            ("attempts", Int(ended.attempts.into())),
            ("error", Text(message)),
            ("line", Text(&line)),
            ("most_kept", Int(FailedAttempt::MOST_KEPT as i64)),
            ("wait", Int(wait.unwrap_or(0))),
            ("frees_key", Int(wait.is_none().into())),
        ];
        let mut first = vec![DB::SQL.hold_task];
        if let Sequel::OnDead(task) = &ended.sequel {
            first.push(STORE_ON_DEAD);
            values.extend([
                ("name", Text(task.name)),
                ("payload", Text(&task.payload)),
                ("priority", Int(OWN_PRIORITY)),
                ("limit_key", Text(&task.limit_key)),
            ]);
        }
        let (rest, last): (&[_], _) = match wait {
            Some(_) => (&[RETRY_LATER], ""),
            None if self.is_migrated => (&[COPY_THE_DEAD, FOLLOW_UP], GIVE_UP),
            None => (&[GIVE_UP], ""),
        };
        first.extend(rest);
        let script = self.then_for(&spelled_out(&first), &[ended.claim], &values);
        script.then_for(&spelled_out(&[last]), &[ended.claim], &values)
    }

    fn then_follow_up(self, claim: Claim) -> Self {
        self.then_for(
            &spelled_out(&[DB::SQL.hold_task, FOLLOW_UP]),
            &[claim],
            &[("frees_key", Int(0))],
        )
    }

    fn then_endings(mut self, endings: &[Ended]) -> Self {
        let (mut succeeded, mut handed_back) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let mut values = String::new();
        for ended in endings {
            match (&ended.ending, &ended.sequel) {
                (Ending::Succeeded, Sequel::Value(value)) => {
                    values += &format!(" WHEN {} THEN {}", ended.claim.id, literal::<DB>(value));
                    succeeded.push(ended.claim);
                }
                (Ending::Succeeded, _) => succeeded.push(ended.claim),
                (Ending::Interrupted, Sequel::LimitKey(key)) => {
                    handed_back.entry(Some(&**key)).or_default().push(ended.claim);
                }
                (Ending::Interrupted, _) => handed_back.entry(None).or_default().push(ended.claim),
                (Ending::Failed { message, retry_in }, _) => {
                    self = self.then_failure(ended, message, retry_in.map(wait_micros));
                }
            }
        }
        for (key, claims) in handed_back {
            let key = ("limit_key", key.map_or(Sql("limit_key"), Text));
            self = self.then_for(DB::SQL.hand_back, &claims, &[key]);
        }
        let results =
            if values.is_empty() { "NULL".into() } else { format!("CASE id{values} END") };
        self.then_for(DB::SQL.succeed, &succeeded, &[("results", Sql(&results))])
    }
}

impl<DB: Dialect> SqlDriver<DB> {
    async fn count_changes(&self, script: &Script<DB>) -> Result<usize> {
        let replies = self.connections.request(Purpose::Write, script).await?;
        Ok(replies.iter().map(|reply| reply.changed as usize).sum())
    }

    async fn still_held(&self, claims: &[Claim]) -> Result<Vec<Claim>> {
        let script = Script::new().then_for(DB::SQL.held, claims, &[]);
        let [held] = self.connections.request_parts(Purpose::Read, &script).await?;
        Ok(held_in(&held)?.into_keys().collect())
    }

    pub(super) async fn record_endings(&self, endings: &[Ended]) -> Result<Recorded> {
        let script = self.script().await?.then_endings(endings);
        if self.count_changes(&script).await? == endings.len() {
            return Ok(Recorded::default());
        }
        let held =
            self.still_held(&Vec::from_iter(endings.iter().map(|ended| ended.claim))).await?;
        // The batch of successes leaves out those that have a call to follow them.
        let left_out = endings.iter().filter(|ended| matches!(ended.ending, Ending::Succeeded));
        let left_out =
            Vec::from_iter(left_out.map(|ended| ended.claim).filter(|claim| held.contains(claim)));
        if left_out.is_empty() || !script.is_migrated {
            return Ok(Recorded { blocked: held, has_follow_ups: false });
        }
        let follow_ups = left_out.into_iter().fold(Script::on_tables(true), Script::then_follow_up);
        let count = self.count_changes(&follow_ups).await?;
        let blocked = if count == held.len() { Vec::new() } else { self.still_held(&held).await? };
        Ok(Recorded { blocked, has_follow_ups: count > 0 })
    }
}
