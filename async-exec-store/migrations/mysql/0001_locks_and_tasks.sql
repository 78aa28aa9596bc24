-- Format version 1. Every BIGINT time is in microseconds since the Unix epoch.
-- MySQL cannot roll a schema change back, so each statement is safe to repeat.

CREATE TABLE IF NOT EXISTS async_exec_schema (version BIGINT PRIMARY KEY) ENGINE = InnoDB;

-- ShedLock's table, in UTC. One that a Java service has made is used as it is.
CREATE TABLE IF NOT EXISTS shedlock (
    name       VARCHAR(64) NOT NULL PRIMARY KEY,
    lock_until TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
    locked_at  TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
    locked_by  VARCHAR(255) NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- Names and keys are binary, or those that differ in case or trailing spaces would be equal.
CREATE TABLE IF NOT EXISTS async_exec_lock (
    name        VARBINARY(256) NOT NULL PRIMARY KEY,
    revision    BIGINT NOT NULL DEFAULT 0,
    first_seen  BIGINT NOT NULL,
    finished_at BIGINT,
    ticks       TEXT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4;

CREATE TABLE IF NOT EXISTS async_exec_task (
    id        BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    name      VARBINARY(255) NOT NULL,
    payload   MEDIUMTEXT NOT NULL,
    state     VARCHAR(8) NOT NULL DEFAULT 'ready',
    due_at    BIGINT NOT NULL DEFAULT 0,
    attempts  BIGINT NOT NULL DEFAULT 0,
    crashes   BIGINT NOT NULL DEFAULT 0,
    claim     BIGINT,
    dedup_key VARBINARY(255),
    error     MEDIUMTEXT,
    KEY async_exec_task_queue (state, name, due_at, id),
    KEY async_exec_task_age (state, due_at),
    -- Descending, so that tasks with no key are not inserted in the gap that locking a key covers.
    UNIQUE KEY async_exec_task_dedup (dedup_key DESC, name)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

INSERT IGNORE INTO async_exec_schema (version) VALUES (1);
