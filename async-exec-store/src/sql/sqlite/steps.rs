use crate::sql::database::StepStatements;

pub(super) const STATEMENTS: StepStatements = StepStatements {
    put_steps: "
        REPLACE INTO async_exec_step (task_id, number, name, kind, state, value, undo_call, wake_at, stored_at)
        SELECT value ->> 'task_id', value ->> 'number', value ->> 'name', value ->> 'kind', value ->> 'state',
               value ->> 'value', value ->> 'undo_call', value ->> 'wake_at', value ->> 'stored_at'
        FROM json_each($1)",
    add_children: "
        INSERT INTO async_exec_child (task_id, child_id, step, place, digest, is_undo)
        SELECT value ->> 'task_id', value ->> 'child_id', value ->> 'step', value ->> 'place', value ->> 'digest',
               value ->> 'is_undo'
        FROM json_each($1)",
    end_children: "
        UPDATE async_exec_child
        SET outcome = given.value ->> 'outcome', value = given.value ->> 'value',
            error = coalesce(given.value ->> 'error', error)
        FROM json_each($1) AS given
        WHERE task_id = given.value ->> 'task_id' AND child_id = given.value ->> 'child_id'",
    keep_rows: "",
    against_freezing: None,
    is_unwinding: "waits_for = 'undo'",
};
