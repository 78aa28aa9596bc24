//! Counting the tasks. These statements are the same on every database.

use async_exec_runtime::Backlog;

use super::Value::{Int, Ints, Text};
use super::connections::Purpose;
use super::{Dialect, Script, SqlDriver};
use crate::model::units::duration;
use crate::model::{Result, StoreError};

/// The tasks in one state are counted up to this many, and estimated beyond it.
const MOST_COUNTED: i64 = 100_000;
const SAMPLE_SIZE: i64 = 2000;

const STATES: [&str; 4] = ["ready", "suspect", "running", "dead"];

/// Each counts all that it finds, and then those that are due.
const COUNT_WAITING: &str = "
    SELECT COUNT(*), COUNT(CASE WHEN due_at <= {now} THEN 1 END)
    FROM (SELECT due_at FROM async_exec_task WHERE state = {state}
          ORDER BY name, due_at LIMIT {most}) AS counted;";
const COUNT_OTHERS: &str = "
    SELECT COUNT(*), 0
    FROM (SELECT due_at FROM async_exec_task WHERE state = {state}
          ORDER BY due_at LIMIT {most}) AS counted;";
const COUNT_SAMPLE: &str = "
    SELECT COUNT(CASE WHEN state = {state} THEN 1 END),
           COUNT(CASE WHEN state = {state} AND due_at <= {now} THEN 1 END)
    FROM async_exec_task WHERE id IN ({ids});";
const ID_RANGE: &str =
    "SELECT (SELECT MIN(id) FROM async_exec_task), (SELECT MAX(id) FROM async_exec_task);";

impl<DB: Dialect> SqlDriver<DB> {
    async fn pairs(&self, script: &Script<DB>) -> Result<Vec<[i64; 2]>> {
        let replies = self.connections.request(Purpose::Inspection, script).await?;
        let pairs = replies.iter().map(|reply| {
            let row = reply.rows.first().ok_or_else(|| StoreError::bad_reply("no row"))?;
            Ok([row.int(0)?, row.int(1)?])
        });
        pairs.collect()
    }

    pub(super) async fn count_tasks(&self) -> Result<Backlog> {
        let survey = self.survey_for(Purpose::Inspection).await?;
        let count = STATES.iter().enumerate().fold(Script::new(), |script, (index, state)| {
            let statement = if index < 2 { COUNT_WAITING } else { COUNT_OTHERS };
            script.then(statement, &[("state", Text(state)), ("most", Int(MOST_COUNTED + 1))])
        });
        let mut counts = self.pairs(&count.then(ID_RANGE, &[])).await?;
        let [first, last] = counts[STATES.len()];
        for (state, [all, due]) in
            STATES.iter().zip(&mut counts).filter(|(_, [all, _])| *all > MOST_COUNTED)
        {
            // One id at random from each of as many equal stretches.
            let step = last.saturating_sub(first) / SAMPLE_SIZE + 1;
            let ids = Vec::from_iter(
                (0..SAMPLE_SIZE).map(|at| first.saturating_add(at * step + fastrand::i64(0..step))),
            );
            let sample =
                Script::new().then(COUNT_SAMPLE, &[("state", Text(state)), ("ids", Ints(&ids))]);
            let [sampled, sampled_due] =
                self.pairs(&sample).await?[0].map(|count| count.saturating_mul(step));
            let not_due = (*all - *due).max(sampled - sampled_due);
            *due = sampled_due.max(*due);
            *all = if STATES[..2].contains(state) { *due + not_due } else { sampled.max(*all) };
        }
        let (waiting, due) = (counts[0][0] + counts[1][0], counts[0][1] + counts[1][1]);
        let mut backlog = Backlog::default();
        [backlog.ready, backlog.delayed, backlog.running, backlog.dead] =
            [due, waiting - due, counts[2][0], counts[3][0]].map(i64::unsigned_abs);
        backlog.oldest_ready = duration(
            survey
                .queues
                .iter()
                .map(|(_, due_at)| survey.now.saturating_sub(*due_at))
                .max()
                .unwrap_or(0),
        );
        Ok(backlog)
    }
}
