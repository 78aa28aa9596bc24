-- Priorities, limits, results, pauses, run history and stored schedules.
-- It only adds, so replicas that know nothing of it go on working. Times are as in the first file.

-- priority      higher first; 1000000 stands for the task's own
-- limit_key     the value under which limits count the task, or nothing
-- came_due_at   the `due_at` that it had when it was last claimed, at `started_at`
-- cancelled_at  set in a task that is `done`, or is `running` and should stop
-- result        the JSON that it returned, or `!` and why that was not stored
-- errors        a line for each of its latest failures, the last first
-- former_key    the `dedup_key` of a dead task, for a retry to take again
-- next_payload  the run that is to follow it, at `next_due_at` and under `next_limit_key`
ALTER TABLE async_exec_task ADD COLUMN priority INTEGER NOT NULL DEFAULT 1000000;
ALTER TABLE async_exec_task ADD COLUMN limit_key TEXT NOT NULL DEFAULT '';
ALTER TABLE async_exec_task ADD COLUMN came_due_at INTEGER;
ALTER TABLE async_exec_task ADD COLUMN started_at INTEGER;
ALTER TABLE async_exec_task ADD COLUMN cancelled_at INTEGER;
ALTER TABLE async_exec_task ADD COLUMN result TEXT;
ALTER TABLE async_exec_task ADD COLUMN errors TEXT;
ALTER TABLE async_exec_task ADD COLUMN former_key TEXT;
ALTER TABLE async_exec_task ADD COLUMN next_payload TEXT;
ALTER TABLE async_exec_task ADD COLUMN next_limit_key TEXT;
ALTER TABLE async_exec_task ADD COLUMN next_due_at INTEGER;

-- The waiting tasks of each name, priority and limit key, in order.
CREATE INDEX IF NOT EXISTS async_exec_task_lane
    ON async_exec_task (state, name, priority, limit_key, due_at, id)
    WHERE state = 'ready' OR state = 'suspect';

-- A row that is inserted with only `name` and `payload` is due at once, and takes its turn.
-- SQLite cannot change a column's default.
CREATE TRIGGER IF NOT EXISTS async_exec_task_due AFTER INSERT ON async_exec_task
WHEN NEW.due_at = 0 AND NEW.state = 'ready'
BEGIN
    UPDATE async_exec_task
    SET due_at = CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
    WHERE id = NEW.id;
END;

-- For each job that has the lock, as JSON: its ticks, and how each replica has had it.
ALTER TABLE async_exec_lock ADD COLUMN jobs TEXT;

-- The latest runs of each locked job. One that never ended has no outcome.
CREATE TABLE IF NOT EXISTS async_exec_job_run (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    job        TEXT NOT NULL,
    lock_name  TEXT NOT NULL,
    tick       INTEGER NOT NULL,
    replica    TEXT NOT NULL,
    token      TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    ended_at   INTEGER,
    outcome    TEXT,
    error      TEXT
);
CREATE INDEX IF NOT EXISTS async_exec_job_run_job ON async_exec_job_run (job, id);

-- What is paused on every replica, or was until `resumed_at`. `kind` is `job` or `task`.
CREATE TABLE IF NOT EXISTS async_exec_pause (
    kind       TEXT NOT NULL,
    name       TEXT NOT NULL,
    paused_at  INTEGER NOT NULL,
    resumed_at INTEGER,
    PRIMARY KEY (kind, name)
);

-- The heartbeat of each replica. The first two times are by its own clock. `about` has its name,
-- its tasks and its jobs as JSON.
CREATE TABLE IF NOT EXISTS async_exec_replica (
    id           INTEGER NOT NULL PRIMARY KEY,
    seen_at      INTEGER NOT NULL,
    alive_until  INTEGER NOT NULL,
    heard_at     INTEGER NOT NULL,
    listed_until INTEGER NOT NULL,
    about        TEXT
);

-- Each claim under the limits of a task raises its `revision`.
CREATE TABLE IF NOT EXISTS async_exec_limit (
    name     TEXT NOT NULL PRIMARY KEY,
    revision INTEGER NOT NULL DEFAULT 0
);

-- Each start counts against its task's rate limit until `free_at`.
CREATE TABLE IF NOT EXISTS async_exec_rate (
    claim     INTEGER NOT NULL PRIMARY KEY,
    name      TEXT NOT NULL,
    limit_key TEXT NOT NULL,
    free_at   INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS async_exec_rate_key ON async_exec_rate (name, limit_key, free_at);
CREATE INDEX IF NOT EXISTS async_exec_rate_age ON async_exec_rate (name, free_at);

-- Stored schedules, each with the columns and the `delay` of the task that a tick stores.
-- revision   new at each change
-- due_at     when to look at it next: at `next_tick`, later while that waits, and never while paused
-- last_task  the id of the task that it stored last, at `last_task_at`
CREATE TABLE IF NOT EXISTS async_exec_schedule (
    name         TEXT NOT NULL PRIMARY KEY,
    revision     INTEGER NOT NULL,
    schedule     TEXT NOT NULL,
    task_name    TEXT NOT NULL,
    payload      TEXT NOT NULL,
    priority     INTEGER NOT NULL,
    limit_key    TEXT NOT NULL,
    delay        INTEGER NOT NULL,
    is_paused    INTEGER NOT NULL,
    due_at       INTEGER,
    next_tick    INTEGER,
    last_tick    INTEGER,
    last_task    INTEGER,
    last_task_at INTEGER
);
CREATE INDEX IF NOT EXISTS async_exec_schedule_due ON async_exec_schedule (due_at, name);

-- The first release refuses any other version in `async_exec_schema`, so later ones go here.
CREATE TABLE IF NOT EXISTS async_exec_migration (version INTEGER PRIMARY KEY);
INSERT OR IGNORE INTO async_exec_migration (version) VALUES (2);
