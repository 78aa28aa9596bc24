-- Format 3: unfinished and ended tasks in a table each, with their failures, keys and steps as rows.
-- Stop the replicas of earlier releases first. Every BIGINT time is in microseconds since the Unix
-- epoch. PostgreSQL's file describes each column.
-- MySQL cannot roll a schema change back, so the file is safe to run again from any point.
-- The `mysql` client needs a `DELIMITER` around the procedure near its end.

-- Earlier releases refuse this version, and it says that the second file is not to be run again.
INSERT IGNORE INTO async_exec_schema (version) VALUES (2);

-- MySQL has no partial indexes, so the generated columns say which part of an index a row is in.
CREATE TABLE IF NOT EXISTS async_exec_task_3 (
    id                  BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    name                VARBINARY(255) NOT NULL,
    state               VARBINARY(16) NOT NULL DEFAULT 'ready',
    waits_for           VARBINARY(16),
    priority            INTEGER,
    limit_key           VARBINARY(255),
    dedup_key           VARBINARY(255),
    search_key          VARBINARY(255),
    stored_at           BIGINT DEFAULT (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))),
    due_at              BIGINT NOT NULL DEFAULT (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))),
    started_at          BIGINT,
    claim_token         BIGINT,
    lease_until         BIGINT,
    is_prefetched       BOOLEAN NOT NULL DEFAULT false,
    needs_slot          BOOLEAN NOT NULL DEFAULT false,
    is_cancel_requested BOOLEAN NOT NULL DEFAULT false,
    attempts            INTEGER NOT NULL DEFAULT 0,
    failures            INTEGER NOT NULL DEFAULT 0,
    crashes             INTEGER NOT NULL DEFAULT 0,
    misfits             INTEGER NOT NULL DEFAULT 0,
    awaits              TEXT,
    parent_id           BIGINT,
    has_steps           BOOLEAN NOT NULL DEFAULT false,
    has_undo            BOOLEAN NOT NULL DEFAULT false,
    is_pinned           BOOLEAN NOT NULL DEFAULT false,
    is_suspended        BOOLEAN NOT NULL DEFAULT false,
    children            INTEGER NOT NULL DEFAULT 0,
    signals             INTEGER NOT NULL DEFAULT 0,
    wakes_on            VARBINARY(255),
    wakes_step          INTEGER,
    fate                VARBINARY(16),
    on_dead             MEDIUMTEXT,
    progress_done       BIGINT,
    progress_total      BIGINT,
    context             TEXT,
    replica             VARBINARY(255),
    payload             MEDIUMTEXT NOT NULL,
    size                INTEGER AS (LENGTH(payload)) STORED,
    section             VARBINARY(16) AS (COALESCE(waits_for, state)) STORED,
    is_keyed            BOOLEAN AS (waits_for IS NULL AND limit_key IS NOT NULL) STORED,
    negated_priority    INTEGER AS (IF(waits_for IS NULL, -priority, NULL)) STORED,
    ready_key           VARBINARY(255) AS (IF(waits_for IS NULL AND state = 'ready', limit_key, NULL)) STORED,
    KEY async_exec_task_queue (section, name, is_keyed, negated_priority, due_at, id),
    KEY async_exec_task_limit_key (name, ready_key, negated_priority, due_at, id),
    KEY async_exec_task_search (search_key, id)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

CREATE TABLE IF NOT EXISTS async_exec_ended (
    id          BIGINT NOT NULL PRIMARY KEY,
    name        VARBINARY(255) NOT NULL,
    state       VARBINARY(16) NOT NULL,
    priority    INTEGER,
    limit_key   VARBINARY(255),
    dedup_key   VARBINARY(255),
    search_key  VARBINARY(255),
    stored_at   BIGINT,
    started_at  BIGINT,
    ended_at    BIGINT NOT NULL,
    kept_until  BIGINT,
    attempts    INTEGER NOT NULL,
    failures    INTEGER NOT NULL,
    crashes     INTEGER NOT NULL,
    payload     MEDIUMTEXT NOT NULL,
    value       MEDIUMTEXT,
    value_error TEXT,
    parent_id   BIGINT,
    has_steps   BOOLEAN NOT NULL DEFAULT false,
    signals     INTEGER NOT NULL DEFAULT 0,
    progress_done BIGINT,
    progress_total BIGINT,
    context     TEXT,
    replica     VARBINARY(255),
    is_dead     BOOLEAN AS (state = 'dead') STORED,
    KEY async_exec_ended_age (is_dead, kept_until, ended_at, id),
    KEY async_exec_ended_search (search_key, id)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

CREATE TABLE IF NOT EXISTS async_exec_failure (
    task_id   BIGINT NOT NULL,
    number    INTEGER NOT NULL,
    attempt   INTEGER NOT NULL,
    failed_at BIGINT NOT NULL,
    replica   VARBINARY(255),
    error     MEDIUMTEXT NOT NULL,
    PRIMARY KEY (task_id, number)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

-- InnoDB checks a primary key without locking the gaps beside it, where other keys go.
CREATE TABLE IF NOT EXISTS async_exec_key (
    name        VARBINARY(255) NOT NULL,
    dedup_key   VARBINARY(255) NOT NULL,
    task_id     BIGINT,
    next_id     BIGINT,
    is_stopping BOOLEAN NOT NULL DEFAULT false,
    PRIMARY KEY (name, dedup_key)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS async_exec_step (
    task_id   BIGINT NOT NULL,
    number    INTEGER NOT NULL,
    name      VARBINARY(255) NOT NULL,
    kind      VARBINARY(16) NOT NULL,
    state     VARBINARY(16) NOT NULL,
    wake_at   BIGINT,
    stored_at BIGINT NOT NULL,
    value     MEDIUMTEXT,
    undo_call MEDIUMTEXT,
    PRIMARY KEY (task_id, number)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

CREATE TABLE IF NOT EXISTS async_exec_child (
    task_id  BIGINT NOT NULL,
    child_id BIGINT NOT NULL,
    step     INTEGER NOT NULL,
    place    INTEGER NOT NULL,
    digest   BIGINT NOT NULL,
    is_undo  BOOLEAN NOT NULL,
    outcome  VARBINARY(16),
    value    MEDIUMTEXT,
    error    MEDIUMTEXT,
    PRIMARY KEY (task_id, child_id)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

CREATE TABLE IF NOT EXISTS async_exec_signal (
    task_id BIGINT NOT NULL,
    number  INTEGER NOT NULL,
    name    VARBINARY(255) NOT NULL,
    sent_at BIGINT NOT NULL,
    value   MEDIUMTEXT NOT NULL,
    PRIMARY KEY (task_id, number)
) ENGINE = InnoDB CHARACTER SET utf8mb4;

CREATE TABLE IF NOT EXISTS async_exec_store (id VARBINARY(32) NOT NULL PRIMARY KEY) ENGINE = InnoDB;
SET @store_id = REPLACE(UUID(), '-', '');
INSERT INTO async_exec_store SELECT @store_id FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM async_exec_store);

-- What each worker has done with each name in the five minutes from `since` on, for the last hours.
CREATE TABLE IF NOT EXISTS async_exec_activity (
    since        BIGINT NOT NULL,
    worker       BIGINT NOT NULL,
    name         VARBINARY(255) NOT NULL,
    done         BIGINT NOT NULL,
    failed       BIGINT NOT NULL,
    longest_wait BIGINT NOT NULL,
    PRIMARY KEY (since, worker, name)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS async_exec_start (
    claim_token BIGINT NOT NULL,
    task_id     BIGINT NOT NULL,
    name        VARBINARY(255) NOT NULL,
    limit_key   VARBINARY(255) NOT NULL,
    free_at     BIGINT NOT NULL,
    PRIMARY KEY (claim_token, task_id),
    KEY async_exec_start_key (name, limit_key, free_at),
    KEY async_exec_start_age (name, free_at)
) ENGINE = InnoDB;

SET @step = IF(EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'async_exec_task' AND column_name = 'claim'
), 'RENAME TABLE async_exec_task TO async_exec_task_2', 'DO 0');
PREPARE step FROM @step;
EXECUTE step;

-- A run that came far enough has dropped these two. Empty ones leave nothing to copy.
CREATE TABLE IF NOT EXISTS async_exec_task_2 (
    id BIGINT AUTO_INCREMENT PRIMARY KEY, name TEXT, payload TEXT, state TEXT, due_at BIGINT, attempts BIGINT,
    crashes BIGINT, claim BIGINT, dedup_key TEXT, error TEXT, priority BIGINT, limit_key TEXT, came_due_at BIGINT,
    started_at BIGINT, cancelled_at BIGINT, result TEXT, errors TEXT, former_key TEXT, next_payload TEXT,
    next_limit_key TEXT, next_due_at BIGINT
) ENGINE = InnoDB CHARACTER SET utf8mb4;
CREATE TABLE IF NOT EXISTS async_exec_rate (
    claim BIGINT PRIMARY KEY, name TEXT, limit_key TEXT, free_at BIGINT
) ENGINE = InnoDB;

-- No id is given out twice, not even that of a task which has been deleted. The runs that were to
-- follow others get the next ones.
SET @next_id = 1 /*!80003 , information_schema_stats_expiry = 0 */;
SELECT COALESCE(auto_increment, 1) INTO @next_id FROM information_schema.tables
WHERE table_schema = DATABASE() AND table_name = 'async_exec_task_2';
SELECT CONCAT('ALTER TABLE async_exec_task_3 AUTO_INCREMENT = ', @next_id + COUNT(*)) INTO @step
FROM async_exec_task_2 WHERE next_payload IS NOT NULL;
PREPARE step FROM @step;
EXECUTE step;

SET @step = IF(EXISTS (
    SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'async_exec_task'
), 'DROP TABLE async_exec_task_3', 'RENAME TABLE async_exec_task_3 TO async_exec_task');
PREPARE step FROM @step;
EXECUTE step;

-- `errors` has a line for each failure, the last first, and may be cut off. Format 1 has only `error`.
REPLACE INTO async_exec_failure (task_id, number, attempt, failed_at, error)
SELECT id, number, entry.attempt, CAST(SUBSTRING_INDEX(line, ' ', 1) AS SIGNED), entry.error
FROM (
    SELECT id, count + 1 - place AS number, SUBSTRING_INDEX(SUBSTRING_INDEX(errors, X'0A', place), X'0A', -1) AS line
    FROM (SELECT id, errors, LENGTH(errors) - LENGTH(REPLACE(errors, X'0A', '')) AS count
          FROM async_exec_task_2 WHERE LOCATE(X'0A', errors) > 0) AS failed,
         JSON_TABLE(CONCAT('[0', REPEAT(',0', count - 1), ']'), '$[*]' COLUMNS (place FOR ORDINALITY)) AS places
    LIMIT 18446744073709551615
) AS whole, JSON_TABLE(SUBSTRING(line, LOCATE(' ', line)), '$' COLUMNS (
    attempt INTEGER PATH '$[0]', error MEDIUMTEXT CHARACTER SET utf8mb4 PATH '$[1]')) AS entry;
REPLACE INTO async_exec_failure (task_id, number, attempt, failed_at, error)
SELECT id, 1, attempts, LEAST(due_at, UNIX_TIMESTAMP() * 1000000), error
FROM async_exec_task_2 WHERE error IS NOT NULL AND LOCATE(X'0A', COALESCE(errors, '')) = 0;

REPLACE INTO async_exec_ended
    (id, name, state, priority, limit_key, dedup_key, started_at, ended_at, attempts, failures, crashes,
     payload, value, value_error)
SELECT id, name, IF(state = 'done' AND cancelled_at IS NOT NULL, 'cancelled', state),
       NULLIF(priority, 1000000), NULLIF(limit_key, ''), former_key, started_at, due_at, attempts,
       IF(error IS NULL, 0, (SELECT MAX(number) FROM async_exec_failure WHERE task_id = id)), crashes,
       payload, IF(result LIKE '!%', NULL, result), IF(result LIKE '!%', SUBSTRING(result, 2), NULL)
FROM async_exec_task_2 WHERE state IN ('done', 'dead');

REPLACE INTO async_exec_task
    (id, name, state, waits_for, priority, limit_key, dedup_key, stored_at, due_at, started_at, claim_token,
     lease_until, is_prefetched, needs_slot, is_cancel_requested, attempts, failures, crashes, payload)
SELECT id, name, IF(state = 'running', 'running', 'ready'),
       IF(state <> 'running' AND due_at > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)), 'time', NULL),
       NULLIF(priority, 1000000), NULLIF(limit_key, ''), dedup_key, NULL,
       IF(state = 'running', COALESCE(came_due_at, 0), due_at), started_at,
       IF(state = 'running', COALESCE(ABS(claim), id), NULL), IF(state = 'running', due_at, NULL),
       COALESCE(claim < 0, false), COALESCE(claim = 0, false) OR crashes > 0, cancelled_at IS NOT NULL, attempts,
       IF(error IS NULL, 0, (SELECT MAX(number) FROM async_exec_failure WHERE task_id = id)), crashes, payload
FROM async_exec_task_2 WHERE state NOT IN ('done', 'dead');

REPLACE INTO async_exec_task (id, name, waits_for, priority, limit_key, dedup_key, stored_at, due_at, payload)
SELECT @next_id - 1 + ROW_NUMBER() OVER (ORDER BY id), name, 'task', NULLIF(priority, 1000000),
       NULLIF(next_limit_key, ''), dedup_key, NULL, next_due_at, next_payload
FROM async_exec_task_2 WHERE next_payload IS NOT NULL AND state NOT IN ('done', 'dead');

REPLACE INTO async_exec_key (name, dedup_key, task_id, next_id)
SELECT name, dedup_key, MIN(id), MAX(IF(waits_for = 'task', id, NULL))
FROM async_exec_task WHERE dedup_key IS NOT NULL GROUP BY name, dedup_key;

REPLACE INTO async_exec_start (claim_token, task_id, name, limit_key, free_at)
SELECT claim, 0, name, limit_key, free_at FROM async_exec_rate;

DROP TABLE async_exec_task_2;
DROP TABLE async_exec_rate;

SET @step = IF(EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'async_exec_schedule' AND column_name = 'search_key'
), 'DO 0', 'ALTER TABLE async_exec_schedule
    MODIFY priority INTEGER, MODIFY limit_key VARBINARY(255), MODIFY is_paused BOOLEAN NOT NULL,
    ADD COLUMN search_key VARBINARY(255), ADD COLUMN context TEXT CHARACTER SET utf8mb4,
    ADD COLUMN overlapped BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN missed BIGINT NOT NULL DEFAULT 0');
PREPARE step FROM @step;
EXECUTE step;
UPDATE async_exec_schedule SET priority = NULLIF(priority, 1000000), limit_key = NULLIF(limit_key, '');

SET @step = IF(EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'async_exec_lock' AND column_name = 'ticks'
), 'ALTER TABLE async_exec_lock CHANGE ticks common_ticks TEXT NOT NULL, DROP COLUMN first_seen', 'DO 0');
PREPARE step FROM @step;
EXECUTE step;
DEALLOCATE PREPARE step;
UPDATE async_exec_lock SET revision = revision + 1, jobs = COALESCE(jobs, ''), common_ticks = IF(
    CAST(JSON_UNQUOTE(JSON_EXTRACT(NULLIF(jobs, ''), '$.last_written')) AS BINARY) = CAST(common_ticks AS BINARY),
    JSON_UNQUOTE(JSON_EXTRACT(jobs, '$.unnamed_ticks')), common_ticks);

-- Stores calls that have a dedup key, all or none, and leaves the tasks that stand for them in
-- `@async_exec_ids`. The protocol is in async-exec-store's `model/ledger.rs`.
DROP PROCEDURE IF EXISTS async_exec_enqueue;
CREATE PROCEDURE async_exec_enqueue(calls LONGTEXT CHARACTER SET utf8mb4) SQL SECURITY INVOKER
BEGIN
    DECLARE now BIGINT DEFAULT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
    DECLARE is_alone, is_own, stops, follows BOOLEAN DEFAULT false;
    DECLARE given_name, given_limit_key, given_search_key, given_key, given_rule, last_state VARBINARY(255);
    DECLARE given_payload, given_context MEDIUMTEXT CHARACTER SET utf8mb4;
    DECLARE given_due_at, given_priority, holder, last_id, is_left_behind, calls_left BIGINT;
    DECLARE given CURSOR FOR
        SELECT name, payload, GREATEST(now + delay, COALESCE(run_at, 0)), priority, limit_key, search_key,
               dedup_key, on_duplicate, is_own_key, context
        FROM JSON_TABLE(calls, '$[*]' COLUMNS (
            name VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.name',
            payload MEDIUMTEXT CHARACTER SET utf8mb4 PATH '$.payload',
            delay BIGINT PATH '$.delay', run_at BIGINT PATH '$.run_at', priority INTEGER PATH '$.priority',
            limit_key VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.limit_key',
            search_key VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.search_key',
            dedup_key VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.dedup_key',
            on_duplicate VARCHAR(16) CHARACTER SET utf8mb4 PATH '$.on_duplicate',
            context TEXT CHARACTER SET utf8mb4 PATH '$.context',
            is_own_key BOOLEAN PATH '$.is_own_key')) AS each_call;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION
    BEGIN
        BEGIN
            -- A deadlock has ended the transaction, and its savepoint with it.
            DECLARE CONTINUE HANDLER FOR 1305 BEGIN END;
            IF is_alone THEN ROLLBACK; ELSE ROLLBACK TO SAVEPOINT async_exec_enqueue; END IF;
        END;
        IF @async_exec_snapshot THEN EXECUTE async_exec_restore; END IF;
        RESIGNAL;
    END;

    SET @async_exec_ids = '', @async_exec_snapshot = false, calls_left = JSON_LENGTH(calls);
    BEGIN
        -- MariaDB would end the caller's transaction for a key that is newer than its snapshot.
        DECLARE EXIT HANDLER FOR 1193 BEGIN END;
        PREPARE async_exec_restore FROM 'SET @async_exec_snapshot = @@innodb_snapshot_isolation, innodb_snapshot_isolation = OFF';
        EXECUTE async_exec_restore;
        PREPARE async_exec_restore FROM 'SET innodb_snapshot_isolation = ON';
    END;
    BEGIN
        -- A savepoint lasts only inside a transaction.
        DECLARE EXIT HANDLER FOR 1305 SET is_alone = true;
        SAVEPOINT async_exec_enqueue;
        RELEASE SAVEPOINT async_exec_enqueue;
        SAVEPOINT async_exec_enqueue;
    END;
    IF is_alone THEN START TRANSACTION; END IF;

    OPEN given;
    WHILE calls_left > 0 DO
        FETCH given INTO given_name, given_payload, given_due_at, given_priority, given_limit_key, given_search_key,
                         given_key, given_rule, is_own, given_context;
        IF given_rule = 'skip' THEN
            -- A shared lock, so that open transactions can all find the same key taken.
            INSERT IGNORE INTO async_exec_key (name, dedup_key) VALUES (given_name, given_key);
            SELECT task_id, task_id, is_stopping INTO holder, last_id, stops FROM async_exec_key
            WHERE name = given_name AND dedup_key = given_key LOCK IN SHARE MODE;
            SET given_rule = IF(stops, 'run_again', 'skip');
        END IF;
        IF given_rule <> 'skip' THEN
            INSERT INTO async_exec_key (name, dedup_key) VALUES (given_name, given_key)
            ON DUPLICATE KEY UPDATE name = name;
            SELECT task_id, COALESCE(next_id, task_id), is_stopping INTO holder, last_id, stops FROM async_exec_key
            WHERE name = given_name AND dedup_key = given_key FOR UPDATE;
            SET given_rule = IF(stops AND is_own, 'skip', given_rule);
        END IF;

        SET follows = false;
        IF last_id IS NOT NULL AND given_rule = 'skip' THEN
            -- A task that was deleted by hand has left its key behind. Only a snapshot shows that without a lock.
            IF /*!80000 @@transaction_isolation */ /*M! @@tx_isolation */ <> 'SERIALIZABLE' THEN
                SELECT COUNT(*) INTO is_left_behind FROM async_exec_key k LEFT JOIN async_exec_task t ON t.id = k.task_id
                WHERE k.name = given_name AND k.dedup_key = given_key AND k.task_id = last_id AND t.id IS NULL;
                SET last_id = IF(is_left_behind, NULL, last_id);
            END IF;
        ELSEIF last_id IS NOT NULL THEN
            -- The lock keeps it from starting before the caller commits.
            SELECT MAX(IF(has_steps, 'running', state)) INTO last_state FROM async_exec_task WHERE id = last_id FOR UPDATE;
            SET follows = last_state <=> 'running', last_id = IF(last_state IS NULL, NULL, last_id);
        END IF;

        IF last_id IS NULL OR follows THEN
            INSERT INTO async_exec_task (name, payload, priority, limit_key, search_key, dedup_key, context, due_at, waits_for)
            VALUES (given_name, given_payload, given_priority, given_limit_key, given_search_key, given_key,
                    given_context, given_due_at, CASE WHEN follows THEN 'task' WHEN given_due_at > now THEN 'time' END);
            SET last_id = LAST_INSERT_ID();
            UPDATE async_exec_key
            SET task_id = IF(follows, holder, last_id), next_id = IF(follows, last_id, NULL), is_stopping = stops AND follows
            WHERE name = given_name AND dedup_key = given_key;
        ELSEIF given_rule = 'replace' THEN
            UPDATE async_exec_task
            SET payload = given_payload, priority = given_priority, limit_key = given_limit_key,
                search_key = given_search_key, due_at = given_due_at, attempts = 0, crashes = 0, misfits = 0,
                needs_slot = false, context = given_context,
                waits_for = CASE WHEN waits_for = 'task' THEN 'task' WHEN given_due_at > now THEN 'time' END
            WHERE id = last_id;
        END IF;
        SET @async_exec_ids = CONCAT(@async_exec_ids, ' ', last_id), calls_left = calls_left - 1;
    END WHILE;
    CLOSE given;

    IF is_alone THEN COMMIT AND NO CHAIN NO RELEASE; END IF;
    IF @async_exec_snapshot THEN EXECUTE async_exec_restore; END IF;
END;

DROP TABLE IF EXISTS async_exec_migration;
START TRANSACTION;
DELETE FROM async_exec_schema;
INSERT INTO async_exec_schema (version) VALUES (3);
COMMIT;
