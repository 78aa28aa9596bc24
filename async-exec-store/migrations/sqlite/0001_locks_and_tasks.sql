-- Format version 1. Every INTEGER time is in microseconds since the Unix epoch.

CREATE TABLE IF NOT EXISTS async_exec_schema (version INTEGER PRIMARY KEY);

-- ShedLock's table. Times are UTC, as `YYYY-MM-DD HH:MM:SS.SSS`.
CREATE TABLE IF NOT EXISTS shedlock (
    name       TEXT NOT NULL PRIMARY KEY,
    lock_until TEXT NOT NULL,
    locked_at  TEXT NOT NULL,
    locked_by  TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS async_exec_lock (
    name        TEXT NOT NULL PRIMARY KEY,
    revision    INTEGER NOT NULL DEFAULT 0,
    first_seen  INTEGER NOT NULL,
    finished_at INTEGER,
    ticks       TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS async_exec_task (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    name      TEXT NOT NULL,
    payload   TEXT NOT NULL,
    state     TEXT NOT NULL DEFAULT 'ready',
    due_at    INTEGER NOT NULL DEFAULT 0,
    attempts  INTEGER NOT NULL DEFAULT 0,
    crashes   INTEGER NOT NULL DEFAULT 0,
    claim     INTEGER,
    dedup_key TEXT,
    error     TEXT
);

CREATE INDEX IF NOT EXISTS async_exec_task_queue ON async_exec_task (state, name, due_at);
CREATE INDEX IF NOT EXISTS async_exec_task_age ON async_exec_task (state, due_at);
CREATE UNIQUE INDEX IF NOT EXISTS async_exec_task_dedup ON async_exec_task (name, dedup_key)
    WHERE dedup_key IS NOT NULL;

INSERT OR IGNORE INTO async_exec_schema (version) VALUES (1);
