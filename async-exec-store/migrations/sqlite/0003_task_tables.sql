-- Format 3: unfinished and ended tasks in a table each, with their failures, keys and steps as rows.
-- Stop the replicas of earlier releases first, and run this file in one transaction. Every INTEGER
-- time is in microseconds since the Unix epoch. PostgreSQL's file describes each column.

ALTER TABLE async_exec_task RENAME TO async_exec_task_2;

CREATE TABLE async_exec_task (
    id                  INTEGER PRIMARY KEY AUTOINCREMENT,
    name                TEXT NOT NULL,
    state               TEXT NOT NULL DEFAULT 'ready' CHECK (state IN ('ready', 'running')),
    waits_for           TEXT,
    priority            INTEGER,
    limit_key           TEXT,
    dedup_key           TEXT,
    search_key          TEXT,
    stored_at           INTEGER DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000),
    due_at              INTEGER NOT NULL
                        DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000),
    started_at          INTEGER,
    claim_token         INTEGER,
    lease_until         INTEGER,
    is_prefetched       INTEGER NOT NULL DEFAULT 0,
    needs_slot          INTEGER NOT NULL DEFAULT 0,
    is_cancel_requested INTEGER NOT NULL DEFAULT 0,
    attempts            INTEGER NOT NULL DEFAULT 0,
    failures            INTEGER NOT NULL DEFAULT 0,
    crashes             INTEGER NOT NULL DEFAULT 0,
    misfits             INTEGER NOT NULL DEFAULT 0,
    awaits              TEXT,
    parent_id           INTEGER,
    has_steps           INTEGER NOT NULL DEFAULT 0,
    has_undo            INTEGER NOT NULL DEFAULT 0,
    is_pinned           INTEGER NOT NULL DEFAULT 0,
    is_suspended        INTEGER NOT NULL DEFAULT 0,
    children            INTEGER NOT NULL DEFAULT 0,
    signals             INTEGER NOT NULL DEFAULT 0,
    wakes_on            TEXT,
    wakes_step          INTEGER,
    fate                TEXT,
    on_dead             TEXT,
    progress_done       INTEGER,
    progress_total      INTEGER,
    context             TEXT,
    replica             TEXT,
    payload             TEXT NOT NULL
);

CREATE TABLE async_exec_ended (
    id          INTEGER PRIMARY KEY,
    name        TEXT NOT NULL,
    state       TEXT NOT NULL CHECK (state IN ('done', 'dead', 'cancelled')),
    priority    INTEGER,
    limit_key   TEXT,
    dedup_key   TEXT,
    search_key  TEXT,
    stored_at   INTEGER,
    started_at  INTEGER,
    ended_at    INTEGER NOT NULL,
    kept_until  INTEGER,
    attempts    INTEGER NOT NULL,
    failures    INTEGER NOT NULL,
    crashes     INTEGER NOT NULL,
    parent_id   INTEGER,
    has_steps   INTEGER NOT NULL DEFAULT 0,
    signals     INTEGER NOT NULL DEFAULT 0,
    progress_done INTEGER,
    progress_total INTEGER,
    context     TEXT,
    replica     TEXT,
    value_error TEXT,
    value       TEXT,
    payload     TEXT NOT NULL
);

CREATE TABLE async_exec_failure (
    task_id   INTEGER NOT NULL,
    number    INTEGER NOT NULL,
    attempt   INTEGER NOT NULL,
    failed_at INTEGER NOT NULL,
    replica   TEXT,
    error     TEXT NOT NULL,
    PRIMARY KEY (task_id, number)
);

CREATE TABLE async_exec_key (
    name        TEXT NOT NULL,
    dedup_key   TEXT NOT NULL,
    task_id     INTEGER NOT NULL,
    next_id     INTEGER,
    is_stopping INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (name, dedup_key)
) WITHOUT ROWID;

CREATE TABLE async_exec_step (
    task_id   INTEGER NOT NULL,
    number    INTEGER NOT NULL,
    name      TEXT NOT NULL,
    kind      TEXT NOT NULL,
    state     TEXT NOT NULL,
    wake_at   INTEGER,
    stored_at INTEGER NOT NULL,
    undo_call TEXT,
    value     TEXT,
    PRIMARY KEY (task_id, number)
);

CREATE TABLE async_exec_child (
    task_id  INTEGER NOT NULL,
    child_id INTEGER NOT NULL,
    step     INTEGER NOT NULL,
    place    INTEGER NOT NULL,
    digest   INTEGER NOT NULL,
    is_undo  INTEGER NOT NULL,
    outcome  TEXT,
    error    TEXT,
    value    TEXT,
    PRIMARY KEY (task_id, child_id)
);

CREATE TABLE async_exec_signal (
    task_id INTEGER NOT NULL,
    number  INTEGER NOT NULL,
    name    TEXT NOT NULL,
    sent_at INTEGER NOT NULL,
    value   TEXT NOT NULL,
    PRIMARY KEY (task_id, number)
);

CREATE TABLE async_exec_store (id TEXT NOT NULL PRIMARY KEY);
INSERT INTO async_exec_store VALUES (lower(hex(randomblob(16))));

-- What each worker has done with each name in the five minutes from `since` on, for the last hours.
CREATE TABLE async_exec_activity (
    since        INTEGER NOT NULL,
    worker       INTEGER NOT NULL,
    name         TEXT NOT NULL,
    done         INTEGER NOT NULL,
    failed       INTEGER NOT NULL,
    longest_wait INTEGER NOT NULL,
    PRIMARY KEY (since, worker, name)
) WITHOUT ROWID;

-- No id is given out twice, not even that of a task which has been deleted.
UPDATE sqlite_sequence SET name = 'async_exec_task' WHERE name = 'async_exec_task_2';

-- `errors` has a line for each failure, the last first, and may be cut off. Format 1 has only `error`.
WITH RECURSIVE whole (task_id, line, rest) AS (
    SELECT id, NULL, errors FROM async_exec_task_2 WHERE errors IS NOT NULL
    UNION ALL
    SELECT task_id, substr(rest, 1, instr(rest, char(10))), substr(rest, instr(rest, char(10)) + 1)
    FROM whole WHERE instr(rest, char(10)) > 0
)
INSERT INTO async_exec_failure (task_id, number, attempt, failed_at, error)
SELECT task_id, 1 + length(rest) - length(replace(rest, char(10), '')),
       json_extract(substr(line, instr(line, ' ')), '$[0]'), CAST(line AS INTEGER),
       json_extract(substr(line, instr(line, ' ')), '$[1]')
FROM whole WHERE line IS NOT NULL;
INSERT INTO async_exec_failure (task_id, number, attempt, failed_at, error)
SELECT id, 1, attempts, min(due_at, strftime('%s') * 1000000), error
FROM async_exec_task_2 WHERE error IS NOT NULL AND instr(coalesce(errors, ''), char(10)) = 0;

INSERT INTO async_exec_ended
    (id, name, state, priority, limit_key, dedup_key, started_at, ended_at, attempts, failures, crashes,
     value_error, value, payload)
SELECT id, name, CASE WHEN state = 'done' AND cancelled_at IS NOT NULL THEN 'cancelled' ELSE state END,
       nullif(priority, 1000000), nullif(limit_key, ''), former_key, started_at, due_at, attempts,
       coalesce((SELECT max(number) FROM async_exec_failure WHERE task_id = id), 0), crashes,
       CASE WHEN result LIKE '!%' THEN substr(result, 2) END, CASE WHEN result NOT LIKE '!%' THEN result END, payload
FROM async_exec_task_2 WHERE state IN ('done', 'dead');

INSERT INTO async_exec_task
    (id, name, state, waits_for, priority, limit_key, dedup_key, stored_at, due_at, started_at, claim_token,
     lease_until, is_prefetched, needs_slot, is_cancel_requested, attempts, failures, crashes, payload)
SELECT id, name, CASE WHEN state = 'running' THEN state ELSE 'ready' END,
       CASE WHEN state <> 'running' AND due_at > (julianday('now') - 2440587.5) * 86400000000 THEN 'time' END,
       nullif(priority, 1000000), nullif(limit_key, ''), dedup_key, NULL,
       CASE WHEN state = 'running' THEN coalesce(came_due_at, 0) ELSE due_at END, started_at,
       CASE WHEN state = 'running' THEN coalesce(abs(claim), id) END, CASE WHEN state = 'running' THEN due_at END,
       coalesce(claim < 0, 0), coalesce(claim = 0, 0) OR crashes > 0, cancelled_at IS NOT NULL, attempts,
       coalesce((SELECT max(number) FROM async_exec_failure WHERE task_id = id), 0), crashes, payload
FROM async_exec_task_2 WHERE state NOT IN ('done', 'dead');

-- Points a key to the task that is stored with it, which lets one statement enqueue such a task.
CREATE TRIGGER async_exec_task_key AFTER INSERT ON async_exec_task WHEN NEW.dedup_key IS NOT NULL
BEGIN
    INSERT INTO async_exec_key (name, dedup_key, task_id) VALUES (NEW.name, NEW.dedup_key, NEW.id)
    ON CONFLICT (name, dedup_key) DO UPDATE
    SET task_id = CASE WHEN NEW.waits_for = 'task' THEN task_id ELSE NEW.id END,
        next_id = CASE WHEN NEW.waits_for = 'task' THEN NEW.id END,
        is_stopping = is_stopping AND NEW.waits_for IS 'task';
END;

INSERT INTO async_exec_key (name, dedup_key, task_id)
SELECT name, dedup_key, id FROM async_exec_task WHERE dedup_key IS NOT NULL;
INSERT INTO async_exec_task (name, waits_for, priority, limit_key, dedup_key, stored_at, due_at, payload)
SELECT name, 'task', nullif(priority, 1000000), nullif(next_limit_key, ''), dedup_key, NULL, next_due_at, next_payload
FROM async_exec_task_2 WHERE next_payload IS NOT NULL AND state NOT IN ('done', 'dead') ORDER BY id;

DROP TABLE async_exec_task_2;

-- A task without keys is in one of the first three.
CREATE INDEX async_exec_task_queue ON async_exec_task (name, limit_key IS NOT NULL, priority DESC, due_at)
    WHERE state = 'ready' AND waits_for IS NULL;
CREATE INDEX async_exec_task_waiting ON async_exec_task (waits_for, name, due_at) WHERE waits_for IS NOT NULL;
CREATE INDEX async_exec_task_running ON async_exec_task (name) WHERE state = 'running';
CREATE INDEX async_exec_task_limit_key ON async_exec_task (name, limit_key, priority DESC, due_at)
    WHERE state = 'ready' AND waits_for IS NULL AND limit_key IS NOT NULL;
CREATE INDEX async_exec_task_search ON async_exec_task (search_key) WHERE search_key IS NOT NULL;

-- An ended task is in one of the first three.
CREATE INDEX async_exec_ended_age ON async_exec_ended (ended_at) WHERE state <> 'dead' AND kept_until IS NULL;
CREATE INDEX async_exec_ended_kept ON async_exec_ended (kept_until) WHERE kept_until IS NOT NULL;
CREATE INDEX async_exec_ended_dead ON async_exec_ended (ended_at) WHERE state = 'dead';
CREATE INDEX async_exec_ended_dead_id ON async_exec_ended (id) WHERE state = 'dead';
CREATE INDEX async_exec_ended_search ON async_exec_ended (search_key) WHERE search_key IS NOT NULL;

CREATE TABLE async_exec_start (
    claim_token INTEGER NOT NULL,
    task_id     INTEGER NOT NULL,
    name        TEXT NOT NULL,
    limit_key   TEXT NOT NULL,
    free_at     INTEGER NOT NULL,
    PRIMARY KEY (claim_token, task_id)
) WITHOUT ROWID;
INSERT INTO async_exec_start SELECT claim, 0, name, limit_key, free_at FROM async_exec_rate;
CREATE INDEX async_exec_start_key ON async_exec_start (name, limit_key, free_at);
CREATE INDEX async_exec_start_age ON async_exec_start (name, free_at);
DROP TABLE async_exec_rate;

ALTER TABLE async_exec_schedule RENAME TO async_exec_schedule_2;
CREATE TABLE async_exec_schedule (
    name         TEXT NOT NULL PRIMARY KEY,
    revision     INTEGER NOT NULL,
    schedule     TEXT NOT NULL,
    is_paused    INTEGER NOT NULL,
    due_at       INTEGER,
    next_tick    INTEGER,
    last_tick    INTEGER,
    last_task    INTEGER,
    last_task_at INTEGER,
    overlapped   INTEGER NOT NULL DEFAULT 0,
    missed       INTEGER NOT NULL DEFAULT 0,
    task_name    TEXT NOT NULL,
    priority     INTEGER,
    limit_key    TEXT,
    search_key   TEXT,
    context      TEXT,
    delay        INTEGER NOT NULL,
    payload      TEXT NOT NULL
);
INSERT INTO async_exec_schedule
SELECT name, revision, schedule, is_paused, due_at, next_tick, last_tick, last_task, last_task_at, 0, 0,
       task_name, nullif(priority, 1000000), nullif(limit_key, ''), NULL, NULL, delay, payload
FROM async_exec_schedule_2;
DROP TABLE async_exec_schedule_2;
CREATE INDEX async_exec_schedule_due ON async_exec_schedule (due_at, name);

ALTER TABLE async_exec_lock RENAME COLUMN ticks TO common_ticks;
ALTER TABLE async_exec_lock DROP COLUMN first_seen;
UPDATE async_exec_lock SET revision = revision + 1, jobs = coalesce(jobs, ''), common_ticks = CASE
    WHEN json_extract(nullif(jobs, ''), '$.last_written') = common_ticks THEN json_extract(jobs, '$.unnamed_ticks')
    ELSE common_ticks END;

DROP TABLE async_exec_migration;
DELETE FROM async_exec_schema;
INSERT INTO async_exec_schema (version) VALUES (3);
