use crate::sql::database::StepStatements;

pub(super) const STATEMENTS: StepStatements = StepStatements {
    put_steps: "
        INSERT INTO async_exec_step SELECT * FROM json_populate_recordset(NULL::async_exec_step, $1::json)
        ON CONFLICT (task_id, number) DO UPDATE
        SET state = excluded.state, value = excluded.value, undo_call = excluded.undo_call,
            wake_at = excluded.wake_at, stored_at = excluded.stored_at",
    add_children: "
        INSERT INTO async_exec_child SELECT * FROM json_populate_recordset(NULL::async_exec_child, $1::json)",
    end_children: "
        UPDATE async_exec_child c SET outcome = given.outcome, value = given.value, error = coalesce(given.error, c.error)
        FROM json_populate_recordset(NULL::async_exec_child, $1::json) AS given
        WHERE c.ctid = (SELECT ctid FROM async_exec_child WHERE task_id = given.task_id AND child_id = given.child_id)",
    // This excludes the ledger's `FOR UPDATE` and not a renewal, so under REPEATABLE READ a renewal
    // since the transaction began does not make it fail.
    keep_rows: "FOR KEY SHARE",
    against_freezing: Some("SET LOCAL idle_in_transaction_session_timeout = '5s'"),
    is_unwinding: "waits_for = 'undo'",
};
