-- Priorities, limits, results, pauses, run history and stored schedules.
-- It only adds, so replicas that know nothing of it go on working. Times are as in the first file.
-- MySQL cannot roll a schema change back, so each statement is safe to repeat.

-- priority      higher first; 1000000 stands for the task's own
-- limit_key     the value under which limits count the task, or nothing
-- came_due_at   the `due_at` that it had when it was last claimed, at `started_at`
-- cancelled_at  set in a task that is `done`, or is `running` and should stop
-- result        the JSON that it returned, or `!` and why that was not stored
-- errors        a line for each of its latest failures, the last first
-- former_key    the `dedup_key` of a dead task, for a retry to take again
-- next_payload  the run that is to follow it, at `next_due_at` and under `next_limit_key`
SET @add_columns = IF(EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'async_exec_task' AND column_name = 'priority'
), 'DO 0', 'ALTER TABLE async_exec_task
    ADD COLUMN priority INTEGER NOT NULL DEFAULT 1000000,
    ADD COLUMN limit_key VARBINARY(255) NOT NULL DEFAULT '''',
    ADD COLUMN came_due_at BIGINT,
    ADD COLUMN started_at BIGINT,
    ADD COLUMN cancelled_at BIGINT,
    ADD COLUMN result MEDIUMTEXT,
    ADD COLUMN errors MEDIUMTEXT,
    ADD COLUMN former_key VARBINARY(255),
    ADD COLUMN next_payload MEDIUMTEXT,
    ADD COLUMN next_limit_key VARBINARY(255),
    ADD COLUMN next_due_at BIGINT');
PREPARE add_columns FROM @add_columns;
EXECUTE add_columns;
DEALLOCATE PREPARE add_columns;

-- The waiting tasks of each name, priority and limit key, in order.
SET @add_index = IF(EXISTS (
    SELECT 1 FROM information_schema.statistics
    WHERE table_schema = DATABASE() AND table_name = 'async_exec_task' AND index_name = 'async_exec_task_lane'
), 'DO 0', 'CREATE INDEX async_exec_task_lane ON async_exec_task (state, name, priority, limit_key, due_at, id)');
PREPARE add_index FROM @add_index;
EXECUTE add_index;
DEALLOCATE PREPARE add_index;

-- A row that is inserted with only `name` and `payload` is due at once, and takes its turn.
ALTER TABLE async_exec_task
    ALTER COLUMN due_at SET DEFAULT (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)));

-- For each job that has the lock, as JSON: its ticks, and how each replica has had it.
SET @add_jobs = IF(EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'async_exec_lock' AND column_name = 'jobs'
), 'DO 0', 'ALTER TABLE async_exec_lock ADD COLUMN jobs MEDIUMTEXT');
PREPARE add_jobs FROM @add_jobs;
EXECUTE add_jobs;
DEALLOCATE PREPARE add_jobs;

-- The latest runs of each locked job. One that never ended has no outcome.
CREATE TABLE IF NOT EXISTS async_exec_job_run (
    id         BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    job        VARBINARY(255) NOT NULL,
    lock_name  VARBINARY(256) NOT NULL,
    tick       BIGINT NOT NULL,
    replica    VARBINARY(255) NOT NULL,
    token      VARBINARY(255) NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at   BIGINT,
    outcome    TEXT,
    error      TEXT,
    KEY async_exec_job_run_job (job, id)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

-- What is paused on every replica, or was until `resumed_at`. `kind` is `job` or `task`.
CREATE TABLE IF NOT EXISTS async_exec_pause (
    kind       VARBINARY(255) NOT NULL,
    name       VARBINARY(255) NOT NULL,
    paused_at  BIGINT NOT NULL,
    resumed_at BIGINT,
    PRIMARY KEY (kind, name)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

-- The heartbeat of each replica. The first two times are by its own clock. `about` has its name,
-- its tasks and its jobs as JSON.
CREATE TABLE IF NOT EXISTS async_exec_replica (
    id           BIGINT NOT NULL PRIMARY KEY,
    seen_at      BIGINT NOT NULL,
    alive_until  BIGINT NOT NULL,
    heard_at     BIGINT NOT NULL,
    listed_until BIGINT NOT NULL,
    about        MEDIUMTEXT
) ENGINE = InnoDB CHARACTER SET utf8mb4;

-- Each claim under the limits of a task raises its `revision`.
CREATE TABLE IF NOT EXISTS async_exec_limit (
    name     VARBINARY(255) NOT NULL PRIMARY KEY,
    revision BIGINT NOT NULL DEFAULT 0
) ENGINE = InnoDB CHARACTER SET utf8mb4;

-- Each start counts against its task's rate limit until `free_at`.
CREATE TABLE IF NOT EXISTS async_exec_rate (
    claim     BIGINT NOT NULL PRIMARY KEY,
    name      VARBINARY(255) NOT NULL,
    limit_key VARBINARY(255) NOT NULL,
    free_at   BIGINT NOT NULL,
    KEY async_exec_rate_key (name, limit_key, free_at),
    KEY async_exec_rate_age (name, free_at)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

-- Stored schedules, each with the columns and the `delay` of the task that a tick stores.
-- revision   new at each change
-- due_at     when to look at it next: at `next_tick`, later while that waits, and never while paused
-- last_task  the id of the task that it stored last, at `last_task_at`
CREATE TABLE IF NOT EXISTS async_exec_schedule (
    name         VARBINARY(255) NOT NULL PRIMARY KEY,
    revision     BIGINT NOT NULL,
    schedule     TEXT NOT NULL,
    task_name    VARBINARY(255) NOT NULL,
    payload      MEDIUMTEXT NOT NULL,
    priority     INTEGER NOT NULL,
    limit_key    VARBINARY(255) NOT NULL,
    delay        BIGINT NOT NULL,
    is_paused    INTEGER NOT NULL,
    due_at       BIGINT,
    next_tick    BIGINT,
    last_tick    BIGINT,
    last_task    BIGINT,
    last_task_at BIGINT,
    KEY async_exec_schedule_due (due_at, name)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

-- The first release refuses any other version in `async_exec_schema`, so later ones go here.
CREATE TABLE IF NOT EXISTS async_exec_migration (version BIGINT PRIMARY KEY) ENGINE = InnoDB;
INSERT IGNORE INTO async_exec_migration (version) VALUES (2);
