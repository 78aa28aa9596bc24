use crate::sql::database::StepStatements;

pub(super) const STATEMENTS: StepStatements = StepStatements {
    put_steps: "
        REPLACE INTO async_exec_step (task_id, number, name, kind, state, value, undo_call, wake_at, stored_at)
        SELECT * FROM JSON_TABLE(?, '$[*]' COLUMNS (
            task_id BIGINT PATH '$.task_id', number INTEGER PATH '$.number',
            name VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.name', kind VARCHAR(16) CHARACTER SET utf8mb4 PATH '$.kind',
            state VARCHAR(16) CHARACTER SET utf8mb4 PATH '$.state', value MEDIUMTEXT CHARACTER SET utf8mb4 PATH '$.value',
            undo_call MEDIUMTEXT CHARACTER SET utf8mb4 PATH '$.undo_call',
            wake_at BIGINT PATH '$.wake_at', stored_at BIGINT PATH '$.stored_at')) AS given",
    add_children: "
        INSERT INTO async_exec_child (task_id, child_id, step, place, digest, is_undo)
        SELECT * FROM JSON_TABLE(?, '$[*]' COLUMNS (
            task_id BIGINT PATH '$.task_id', child_id BIGINT PATH '$.child_id', step INTEGER PATH '$.step',
            place INTEGER PATH '$.place', digest BIGINT PATH '$.digest', is_undo BOOLEAN PATH '$.is_undo')) AS given",
    end_children: "
        UPDATE JSON_TABLE(?, '$[*]' COLUMNS (
            task_id BIGINT PATH '$.task_id', child_id BIGINT PATH '$.child_id',
            outcome VARCHAR(16) CHARACTER SET utf8mb4 PATH '$.outcome', value MEDIUMTEXT CHARACTER SET utf8mb4 PATH '$.value',
            error MEDIUMTEXT CHARACTER SET utf8mb4 PATH '$.error')) AS given
        STRAIGHT_JOIN async_exec_child c FORCE INDEX (PRIMARY) ON c.task_id = given.task_id AND c.child_id = given.child_id
        SET c.outcome = given.outcome, c.value = given.value, c.error = COALESCE(given.error, c.error)",
    keep_rows: "LOCK IN SHARE MODE",
    against_freezing: None,
    is_unwinding: "section = 'undo'",
};
