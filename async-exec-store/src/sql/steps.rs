//! Reading and writing steps and children, with the statements that are the same on every database.

use async_trait::async_trait;

use super::database::Database;
use super::session::Session;
use super::wire::{Wire, params};
use crate::backend::{StepRows, Transaction};
use crate::model::{ChildRow, Claim, Result, SignalRow, StepChanges, StepRow, StoreError};

fn steps_of(task: i64) -> String {
    format!("SELECT * FROM async_exec_step WHERE task_id = {task}")
}

fn children_of(task: i64) -> String {
    format!("SELECT * FROM async_exec_child WHERE task_id = {task}")
}

/// Adds a step to the user's transaction, and returns whether the claim holds. That is read last, and then
/// holds until the commit. It is read twice, since the lock may be granted on a version that is out of date.
pub(crate) async fn store_in<DB: Database>(
    wire: &mut Wire<'_, DB>,
    claim: Claim,
    step: &StepRow,
) -> Result<bool> {
    let Claim { id, token } = claim;
    let held = format!(
        "SELECT {} AS now FROM async_exec_task WHERE id = {id} AND claim_token = {token}",
        DB::NOW
    );
    let locked = format!("{held} {}", DB::STEPS.keep_rows);
    let fence = Vec::from_iter(DB::STEPS.against_freezing.into_iter().chain([&*locked, &locked]));
    let Some(stored_at) = wire.ask(&fence.join(";")).await?.value("now")? else { return Ok(false) };
    wire.for_list(DB::STEPS.put_steps, &[StepRow { stored_at, ..step.clone() }], &[])
        .await
        .map(|_| true)
}

impl<DB: Database> Session<DB> {
    /// Deletes the steps, children and signals of these tasks.
    pub(super) async fn wipe(&mut self, tasks: &[i64]) -> Result<()> {
        let tables = ["async_exec_step", "async_exec_child", "async_exec_signal"];
        if !tasks.is_empty() {
            self.send(&tables.map(|table| DB::delete(table, "task_id", tasks)), false).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl<DB: Database> StepRows for Session<DB> {
    async fn store_id(&mut self) -> Result<String> {
        let [found] = self.script(["SELECT id FROM async_exec_store"]).await?;
        found.value("id")?.ok_or_else(|| {
            StoreError::refused(
                "`async_exec_store` has lost its row; insert one with a random `id`",
            )
        })
    }

    async fn steps(&mut self, task: i64) -> Result<Vec<StepRow>> {
        let [steps] = self.script([&format!("{} ORDER BY number", steps_of(task))]).await?;
        steps.all()
    }

    async fn steps_and_children(&mut self, task: i64) -> Result<(Vec<StepRow>, Vec<ChildRow>)> {
        let steps = format!("{} ORDER BY number", steps_of(task));
        let children = format!("{} ORDER BY child_id", children_of(task));
        let [steps, children] = self.script([&steps, &children]).await?;
        Ok((steps.all()?, children.all()?))
    }

    async fn steps_at(&mut self, places: &[(i64, u32)]) -> Result<Vec<StepRow>> {
        let each = places
            .iter()
            .map(|(task, number)| format!("{} AND number = {number}", steps_of(*task)));
        let replies = self.send(&Vec::from_iter(each), false).await?;
        replies.iter().filter_map(|reply| reply.first().transpose()).collect()
    }

    async fn last_undo(&mut self, task: i64) -> Result<Option<StepRow>> {
        let sql =
            format!("{} AND undo_call IS NOT NULL ORDER BY number DESC LIMIT 1", steps_of(task));
        let [found] = self.script([&sql]).await?;
        found.first()
    }

    async fn child(&mut self, task: i64, child: i64) -> Result<Option<ChildRow>> {
        let [found] =
            self.script([&format!("{} AND child_id = {child}", children_of(task))]).await?;
        found.first()
    }

    async fn unfinished_children(
        &mut self,
        task: i64,
        after: i64,
        count: usize,
    ) -> Result<Vec<ChildRow>> {
        let sql = format!(
            "{} AND child_id > {after} AND outcome IS NULL ORDER BY child_id LIMIT {count}",
            children_of(task)
        );
        let [found] = self.script([&sql]).await?;
        found.all()
    }

    async fn first_signal(&mut self, task: i64, name: &str) -> Result<Option<SignalRow>> {
        let sql = format!(
            "SELECT number, value, sent_at FROM async_exec_signal WHERE task_id = {} AND name = {} ORDER BY number LIMIT 1",
            DB::parameter(1),
            DB::parameter(2)
        );
        self.query(sql, params![task, name]).await?.first()
    }

    async fn unwinding(&mut self, count: usize) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT id FROM async_exec_task WHERE {} LIMIT {count}",
            DB::STEPS.is_unwinding
        );
        let [found] = self.finish([&sql]).await?;
        found.column("id")
    }

    async fn apply_steps(&mut self, changes: &StepChanges) -> Result<()> {
        self.for_list(DB::STEPS.put_steps, &changes.steps, &[]).await?;
        self.for_list(DB::STEPS.add_children, &changes.children, &[]).await?;
        self.for_list(DB::STEPS.end_children, &changes.ended_children, &[]).await?;
        let taken = changes.taken_signals.iter().map(|(task, number)| {
            format!(
                "{} AND number = {number}",
                DB::delete("async_exec_signal", "task_id", &[*task])
            )
        });
        self.send(&Vec::from_iter(taken), false).await?;
        self.wipe(&changes.wiped).await
    }

    async fn start_afresh(&mut self, task: i64) -> Result<()> {
        let now = self.now().await?;
        let anew = format!(
            "UPDATE async_exec_task
             SET has_steps = false, stored_at = CASE WHEN stored_at >= {now} THEN stored_at + 1 ELSE {now} END
             WHERE id = {task}"
        );
        let [steps, children] = ["async_exec_step", "async_exec_child"]
            .map(|table| DB::delete(table, "task_id", &[task]));
        self.script([&anew, &steps, &children]).await.map(drop)
    }

    async fn forget_failed_children(&mut self, task: i64, step: u32) -> Result<()> {
        let all = DB::delete("async_exec_child", "task_id", &[task]);
        self.script([&format!("{all} AND step = {step} AND outcome <> 'done'")]).await.map(drop)
    }
}
