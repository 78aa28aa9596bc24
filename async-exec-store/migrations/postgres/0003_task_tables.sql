-- Format 3: unfinished and ended tasks in a table each, with their failures, keys and steps as rows.
-- Stop the replicas of earlier releases first. Every BIGINT time is in microseconds since the Unix
-- epoch. The file is one transaction.

LOCK TABLE async_exec_task, async_exec_lock;

-- Tasks that are done, dead or cancelled, until they are pruned.
-- value        the JSON that it returned, unless that is `null`
-- value_error  why its value could not be stored
-- kept_until   when it may be pruned, if its task has a `retention` of its own
CREATE TABLE async_exec_ended (
    id          BIGINT PRIMARY KEY,
    stored_at   BIGINT,
    started_at  BIGINT,
    ended_at    BIGINT NOT NULL,
    kept_until  BIGINT,
    attempts    INTEGER NOT NULL,
    crashes     INTEGER NOT NULL,
    failures    INTEGER NOT NULL,
    priority    INTEGER,
    state       TEXT COLLATE "C" NOT NULL,
    name        TEXT COLLATE "C" NOT NULL,
    limit_key   TEXT COLLATE "C",
    dedup_key   TEXT COLLATE "C",
    search_key  TEXT COLLATE "C",
    payload     TEXT NOT NULL,
    value       TEXT,
    value_error TEXT,
    parent_id   BIGINT,
    has_steps   BOOLEAN NOT NULL DEFAULT false,
    signals     INTEGER NOT NULL DEFAULT 0,
    progress_done  BIGINT,
    progress_total BIGINT,
    context     TEXT,
    replica     TEXT
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- The latest failed attempts of each task. `number` goes on counting when `attempt` starts anew.
CREATE TABLE async_exec_failure (
    task_id   BIGINT NOT NULL,
    number    INTEGER NOT NULL,
    attempt   INTEGER NOT NULL,
    failed_at BIGINT NOT NULL,
    error     TEXT NOT NULL,
    replica   TEXT,
    PRIMARY KEY (task_id, number)
);

-- The unfinished task that has each dedup key, and the one that is to follow it.
-- task_id      null only inside the transaction that takes the key
-- is_stopping  that task is running, and has been cancelled
CREATE TABLE async_exec_key (
    name        TEXT COLLATE "C" NOT NULL,
    dedup_key   TEXT COLLATE "C" NOT NULL,
    task_id     BIGINT,
    next_id     BIGINT,
    is_stopping BOOLEAN NOT NULL DEFAULT false,
    PRIMARY KEY (name, dedup_key)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- The steps of each task, in the order in which it came to them. They stay until the task is pruned.
-- kind       `run`, `cursor`, `sleep`, `wait`, `children` or `changed`
-- state      `begun`, `waiting`, `done` or `undone`
-- value      JSON: what it returned, its cursor, its signal or the number of its children
-- undo_call  the call that undoes it, as `statement()` would send it, until that is enqueued
-- wake_at    when a sleep ends or a wait times out
CREATE TABLE async_exec_step (
    task_id   BIGINT NOT NULL,
    wake_at   BIGINT,
    stored_at BIGINT NOT NULL,
    number    INTEGER NOT NULL,
    kind      TEXT COLLATE "C" NOT NULL,
    state     TEXT COLLATE "C" NOT NULL,
    name      TEXT COLLATE "C" NOT NULL,
    value     TEXT,
    undo_call TEXT,
    PRIMARY KEY (task_id, number)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- What each parent keeps of its children, whatever becomes of their own rows.
-- step, place  the number of the step that called it, and its place among that step's calls
-- digest       of its name and payload
-- outcome      `done`, `dead`, `cancelled` or `deleted`, once it has ended
-- error        why it died, or why its value could not be stored
CREATE TABLE async_exec_child (
    task_id  BIGINT NOT NULL,
    child_id BIGINT NOT NULL,
    digest   BIGINT NOT NULL,
    step     INTEGER NOT NULL,
    place    INTEGER NOT NULL,
    is_undo  BOOLEAN NOT NULL,
    outcome  TEXT COLLATE "C",
    value    TEXT,
    error    TEXT,
    PRIMARY KEY (task_id, child_id)
) WITH (fillfactor = 45, autovacuum_vacuum_scale_factor = 0.02);

-- The signals that no wait has taken yet.
CREATE TABLE async_exec_signal (
    task_id BIGINT NOT NULL,
    sent_at BIGINT NOT NULL,
    number  INTEGER NOT NULL,
    name    TEXT COLLATE "C" NOT NULL,
    value   TEXT NOT NULL,
    PRIMARY KEY (task_id, number)
);

-- What each worker has done with each name in the five minutes from `since` on, for the last hours.
CREATE TABLE async_exec_activity (
    since        BIGINT NOT NULL,
    worker       BIGINT NOT NULL,
    done         BIGINT NOT NULL,
    failed       BIGINT NOT NULL,
    longest_wait BIGINT NOT NULL,
    name         TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (since, worker, name)
);

-- One row, which makes this store's idempotency keys its own.
CREATE TABLE async_exec_store (id TEXT COLLATE "C" PRIMARY KEY);
INSERT INTO async_exec_store VALUES (md5(random()::text || clock_timestamp()::text));

-- The tasks of each claim, some of which may have ended. This stands in for an index on `state`,
-- with which a claim would have to add an entry to every index for each task.
-- remaining  no more than this many are still running
CREATE TABLE async_exec_claim (
    token     BIGINT NOT NULL,
    name      TEXT COLLATE "C" NOT NULL,
    ids       BIGINT[] NOT NULL,
    remaining INTEGER NOT NULL
);
ALTER TABLE async_exec_claim ALTER COLUMN ids SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;
-- With no token in it, this has a name's claims in the table's order, where dead ones are quickly passed.
CREATE INDEX async_exec_claim_name ON async_exec_claim (name);

-- `errors` has a line for each failure, the last first, and may be cut off. Format 1 has only `error`.
INSERT INTO async_exec_failure (task_id, number, attempt, failed_at, error)
SELECT id, cardinality(lines) - place, (entry ->> 0)::integer, split_part(line, ' ', 1)::bigint, entry ->> 1
FROM async_exec_task, string_to_array(errors, E'\n') AS lines,
     unnest(lines[:cardinality(lines) - 1]) WITH ORDINALITY AS whole (line, place),
     CAST(substr(line, strpos(line, ' ')) AS json) AS entry
WHERE errors IS NOT NULL;
INSERT INTO async_exec_failure (task_id, number, attempt, failed_at, error)
SELECT id, 1, attempts, least(due_at, (date_part('epoch', now()) * 1000000)::bigint), error
FROM async_exec_task WHERE error IS NOT NULL AND strpos(coalesce(errors, ''), E'\n') = 0;

INSERT INTO async_exec_ended
    (id, started_at, ended_at, attempts, crashes, failures, priority, state, name, limit_key, dedup_key,
     payload, value, value_error)
SELECT id, started_at, due_at, attempts, crashes,
       coalesce((SELECT max(number) FROM async_exec_failure WHERE task_id = id AND t.error IS NOT NULL), 0),
       nullif(priority, 1000000),
       CASE WHEN state = 'done' AND cancelled_at IS NOT NULL THEN 'cancelled' ELSE state END,
       name, nullif(limit_key, ''), former_key, payload,
       CASE WHEN result NOT LIKE '!%' THEN result END, CASE WHEN result LIKE '!%' THEN substr(result, 2) END
FROM async_exec_task t WHERE state IN ('done', 'dead');
DELETE FROM async_exec_task WHERE state IN ('done', 'dead');

DROP TRIGGER async_exec_notify ON async_exec_task;
DROP TRIGGER async_exec_notify_again ON async_exec_task;
DROP INDEX async_exec_task_queue, async_exec_task_age, async_exec_task_dedup, async_exec_task_lane;

-- From here on `async_exec_task` holds the tasks that have not ended. It stays the same table, so
-- that its ids and the rights on it stay too.
-- state                `ready` or `running`
-- waits_for            what keeps a ready task out of its queue: its `time`, the `task` before it, its
--                      `children`, or the next step of its `undo`
-- priority             higher first; null stands for that of its function
-- limit_key            the value under which limits count it
-- search_key           its `search_by` argument, in lower case
-- stored_at            when it was enqueued, unless that was before this format
-- due_at               when it may start, which is also its place in its queue
-- started_at           when it was last claimed
-- replica              by which replica
-- claim_token          new with each claim, and named by every statement of the worker
-- lease_until          when it loses that claim
-- is_prefetched        it was claimed before a slot was free, and is not known to have begun
-- needs_slot           it has lost a claim, and is not prefetched again
-- is_cancel_requested  it is running, and should stop
-- attempts             how many have failed since it was stored, replaced or retried by hand
-- failures             how many have failed in all
-- crashes              how many times in a row its worker has died while running it
-- misfits              how many times in a row a worker could not decode it
-- awaits               the ids of tasks whose handles its run has long been waiting for, with commas between
-- parent_id            the task whose child or undo call it is
-- has_steps            it has begun to store steps, so its arguments can no longer be replaced
-- has_undo             some step may have an undo call
-- is_pinned            it is in a step with an undo call, which a cancellation lets it finish
-- is_suspended         its last run stopped to wait; while it has `waits_for`, its state shows as waiting
-- children             how many of its children have not ended
-- signals              how many it has been sent
-- wakes_on, wakes_step the signal that it waits for, and the number of that step
-- fate                 `dead` or `cancelled`: how it ends once it has been unwound
-- on_dead              the call to store then
-- progress_done, progress_total  as it has last reported them
-- context              a JSON object of texts: its caller's W3C trace headers and task-locals
ALTER TABLE async_exec_task
    ADD COLUMN waits_for TEXT COLLATE "C",
    ADD COLUMN context TEXT,
    ADD COLUMN replica TEXT,
    ADD COLUMN search_key TEXT COLLATE "C",
    ADD COLUMN stored_at BIGINT,
    ADD COLUMN claim_token BIGINT,
    ADD COLUMN lease_until BIGINT,
    ADD COLUMN failures INTEGER NOT NULL DEFAULT 0,
    ADD COLUMN misfits INTEGER NOT NULL DEFAULT 0,
    ADD COLUMN awaits TEXT,
    ADD COLUMN is_prefetched BOOLEAN NOT NULL DEFAULT false,
    ADD COLUMN needs_slot BOOLEAN NOT NULL DEFAULT false,
    ADD COLUMN is_cancel_requested BOOLEAN NOT NULL DEFAULT false,
    ADD COLUMN parent_id BIGINT,
    ADD COLUMN has_steps BOOLEAN NOT NULL DEFAULT false,
    ADD COLUMN has_undo BOOLEAN NOT NULL DEFAULT false,
    ADD COLUMN is_pinned BOOLEAN NOT NULL DEFAULT false,
    ADD COLUMN is_suspended BOOLEAN NOT NULL DEFAULT false,
    ADD COLUMN children INTEGER NOT NULL DEFAULT 0,
    ADD COLUMN signals INTEGER NOT NULL DEFAULT 0,
    ADD COLUMN wakes_on TEXT COLLATE "C",
    ADD COLUMN wakes_step INTEGER,
    ADD COLUMN fate TEXT COLLATE "C",
    ADD COLUMN on_dead TEXT,
    ADD COLUMN progress_done BIGINT,
    ADD COLUMN progress_total BIGINT,
    ALTER COLUMN priority DROP NOT NULL, ALTER COLUMN priority DROP DEFAULT,
    ALTER COLUMN limit_key DROP NOT NULL, ALTER COLUMN limit_key DROP DEFAULT;

INSERT INTO async_exec_task (name, payload, priority, limit_key, dedup_key, due_at, waits_for)
SELECT name, next_payload, priority, next_limit_key, dedup_key, next_due_at, 'task'
FROM async_exec_task WHERE next_payload IS NOT NULL ORDER BY id;

INSERT INTO async_exec_key (name, dedup_key, task_id, next_id)
SELECT name, dedup_key, min(id) FILTER (WHERE waits_for IS NULL), min(id) FILTER (WHERE waits_for = 'task')
FROM async_exec_task WHERE dedup_key IS NOT NULL GROUP BY name, dedup_key;

INSERT INTO async_exec_claim (token, name, ids, remaining)
SELECT coalesce(abs(claim), id), name, array_agg(id), count(*) FROM async_exec_task WHERE state = 'running' GROUP BY 1, 2;

UPDATE async_exec_task SET failures = latest.number
FROM (SELECT task_id, max(number) AS number FROM async_exec_failure GROUP BY task_id) AS latest
WHERE id = task_id;

-- Each row has room for its next version on its own page, so that a claim touches no index.
ALTER TABLE async_exec_task SET (fillfactor = 45);

-- One pass rewrites the table. Each expression reads the row as it was.
ALTER TABLE async_exec_task
    ALTER COLUMN state TYPE TEXT COLLATE "C" USING CASE WHEN state = 'running' THEN state ELSE 'ready' END,
    ALTER COLUMN waits_for TYPE TEXT COLLATE "C" USING coalesce(
        waits_for, CASE WHEN state <> 'running' AND due_at > date_part('epoch', now()) * 1000000 THEN 'time' END),
    ALTER COLUMN due_at TYPE BIGINT USING CASE WHEN state = 'running' THEN coalesce(came_due_at, 0) ELSE due_at END,
    ALTER COLUMN claim_token TYPE BIGINT USING CASE WHEN state = 'running' THEN coalesce(abs(claim), id) END,
    ALTER COLUMN lease_until TYPE BIGINT USING CASE WHEN state = 'running' THEN due_at END,
    ALTER COLUMN is_prefetched TYPE BOOLEAN USING coalesce(claim < 0, false),
    ALTER COLUMN needs_slot TYPE BOOLEAN USING coalesce(claim = 0, false) OR crashes > 0,
    ALTER COLUMN is_cancel_requested TYPE BOOLEAN USING cancelled_at IS NOT NULL,
    ALTER COLUMN priority TYPE INTEGER USING nullif(priority, 1000000),
    ALTER COLUMN limit_key TYPE TEXT COLLATE "C" USING nullif(limit_key, ''),
    ALTER COLUMN attempts TYPE INTEGER,
    ALTER COLUMN crashes TYPE INTEGER;

-- Every statement of an earlier release's worker names `claim`, and so fails from here on.
ALTER TABLE async_exec_task
    DROP COLUMN claim, DROP COLUMN error, DROP COLUMN errors, DROP COLUMN came_due_at, DROP COLUMN cancelled_at,
    DROP COLUMN result, DROP COLUMN former_key,
    DROP COLUMN next_payload, DROP COLUMN next_limit_key, DROP COLUMN next_due_at,
    ALTER COLUMN stored_at SET DEFAULT (date_part('epoch', statement_timestamp()) * 1000000)::bigint;

-- A task without keys is in one of the first two. Running tasks stay in their queues.
CREATE INDEX async_exec_task_queue ON async_exec_task (name, num_nonnulls(limit_key), (-priority), due_at, id)
    WHERE waits_for IS NULL;
CREATE INDEX async_exec_task_waiting ON async_exec_task (waits_for, name, due_at) WHERE waits_for IS NOT NULL;
CREATE INDEX async_exec_task_limit_key ON async_exec_task (name, limit_key, (-priority), due_at, id)
    WHERE waits_for IS NULL AND limit_key IS NOT NULL;
CREATE INDEX async_exec_task_search ON async_exec_task (search_key, id) WHERE search_key IS NOT NULL;

-- An ended task is in one of the first three.
CREATE INDEX async_exec_ended_age ON async_exec_ended (ended_at) WHERE state <> 'dead' AND kept_until IS NULL;
CREATE INDEX async_exec_ended_kept ON async_exec_ended (kept_until) WHERE kept_until IS NOT NULL;
CREATE INDEX async_exec_ended_dead ON async_exec_ended (ended_at, id) WHERE state = 'dead';
CREATE INDEX async_exec_ended_dead_id ON async_exec_ended (id) WHERE state = 'dead';
CREATE INDEX async_exec_ended_search ON async_exec_ended (search_key, id) WHERE search_key IS NOT NULL;

CREATE VIEW async_exec_running AS
SELECT c.name, t.id, t.limit_key, t.priority, t.due_at, t.lease_until, t.needs_slot, t.crashes
FROM async_exec_claim c, LATERAL (
    SELECT * FROM async_exec_task WHERE id = ANY (c.ids) AND claim_token = c.token OFFSET 0) AS t;

-- Transactions that notify commit one at a time. So this runs at the commit, and notifies only if no
-- other transaction is doing so. A worker that is woken polls again soon, for those that kept quiet.
-- The key is "asyncnot" in ASCII. With no name, a worker polls every queue.
CREATE OR REPLACE FUNCTION async_exec_notify() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock(7022089759022280564) THEN
        PERFORM pg_notify('async_exec_task', CASE WHEN NEW.waits_for IS NULL AND NEW.priority IS NULL THEN NEW.name ELSE '' END);
    END IF;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER async_exec_notify AFTER INSERT ON async_exec_task
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION async_exec_notify();

-- Stores calls that have a dedup key. For each it returns the task that stands for it, and whether
-- anything was written. The protocol is in async-exec-store's `model/ledger.rs`.
CREATE FUNCTION async_exec_enqueue(calls json) RETURNS TABLE (task bigint, is_stored boolean)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now bigint := (date_part('epoch', statement_timestamp()) * 1000000)::bigint;
    given record;
    key_row tid;
    last_id bigint;
    stops boolean;
    follows boolean;
BEGIN
    FOR given IN
        SELECT *, greatest(now + delay, run_at) AS due_at FROM json_to_recordset(calls) AS (
            name text, payload text, delay bigint, run_at bigint, priority integer,
            limit_key text, search_key text, context text, dedup_key text, on_duplicate text, is_own_key boolean)
    LOOP
        LOOP
            -- This comes first, since a snapshot may show a key that has been freed.
            INSERT INTO async_exec_key (name, dedup_key) VALUES (given.name, given.dedup_key)
            ON CONFLICT DO NOTHING RETURNING ctid, NULL, false INTO key_row, last_id, stops;
            EXIT WHEN FOUND;
            IF given.on_duplicate = 'skip' THEN
                SELECT task_id INTO last_id FROM async_exec_key JOIN async_exec_task ON id = task_id
                WHERE (async_exec_key.name, async_exec_key.dedup_key) = (given.name, given.dedup_key) AND NOT is_stopping;
                EXIT WHEN FOUND;
            END IF;
            SELECT ctid, coalesce(next_id, task_id), is_stopping INTO key_row, last_id, stops FROM async_exec_key
            WHERE (name, dedup_key) = (given.name, given.dedup_key) FOR UPDATE;
            IF FOUND THEN
                -- A task that was deleted by hand has left its key behind.
                SELECT id INTO last_id FROM async_exec_task WHERE id = last_id;
                EXIT;
            END IF;
        END LOOP;

        task := last_id;
        is_stored := false;
        follows := false;
        IF stops AND given.is_own_key THEN
            given.on_duplicate := 'skip';
        ELSIF stops AND given.on_duplicate = 'skip' THEN
            given.on_duplicate := 'run_again';
        END IF;
        IF last_id IS NOT NULL AND given.on_duplicate <> 'skip' THEN
            -- The lock keeps it from starting before the caller commits.
            PERFORM FROM async_exec_task WHERE id = last_id AND state = 'ready' AND NOT has_steps FOR UPDATE;
            follows := NOT FOUND;
        END IF;
        IF last_id IS NULL OR follows THEN
            INSERT INTO async_exec_task (name, payload, priority, limit_key, search_key, dedup_key, context, due_at, waits_for)
            VALUES (given.name, given.payload, given.priority, given.limit_key, given.search_key, given.dedup_key,
                    given.context, given.due_at, CASE WHEN follows THEN 'task' WHEN given.due_at > now THEN 'time' END)
            RETURNING id, true INTO task, is_stored;
            UPDATE async_exec_key
            SET task_id = CASE WHEN follows THEN task_id ELSE task END, next_id = CASE WHEN follows THEN task END,
                is_stopping = is_stopping AND follows
            WHERE ctid = key_row;
        ELSIF given.on_duplicate = 'replace' THEN
            UPDATE async_exec_task
            SET payload = given.payload, priority = given.priority, limit_key = given.limit_key,
                search_key = given.search_key, due_at = given.due_at, attempts = 0, crashes = 0, misfits = 0,
                needs_slot = false, context = given.context,
                waits_for = CASE WHEN waits_for = 'task' THEN 'task' WHEN given.due_at > now THEN 'time' END
            WHERE id = last_id;
            PERFORM pg_notify('async_exec_task', '');
            is_stored := true;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- Gives a signal to the wait that it ends, or keeps it. It is for the task with this id, or else with
-- this key. The protocol is in async-exec-store's `backend/steps.rs`.
CREATE FUNCTION async_exec_send(
    to_id bigint, to_name text, to_key text, signal_name text, signal_value text, most_signals bigint
) RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now bigint := (date_part('epoch', statement_timestamp()) * 1000000)::bigint;
    task record;
BEGIN
    IF to_id IS NULL THEN
        SELECT coalesce(CASE WHEN is_stopping THEN next_id END, task_id) INTO to_id FROM async_exec_key
        WHERE (name, dedup_key) = (to_name, to_key) FOR KEY SHARE;
    END IF;
    UPDATE async_exec_task SET signals = signals + 1
    WHERE id = to_id AND fate IS NULL AND NOT is_cancel_requested AND signals < most_signals
    RETURNING name, priority, signals, wakes_on, wakes_step, is_suspended AND waits_for IS NOT NULL AS is_waiting
    INTO task;
    IF NOT FOUND THEN
        PERFORM FROM async_exec_task WHERE id = to_id AND signals >= most_signals;
        RETURN CASE WHEN FOUND THEN 'too_many' ELSE 'no_task' END;
    END IF;

    UPDATE async_exec_step SET state = 'done', value = signal_value, stored_at = now
    WHERE task.wakes_on = signal_name AND (task_id, number) = (to_id, task.wakes_step) AND wake_at >= now;
    IF NOT FOUND THEN
        INSERT INTO async_exec_signal (task_id, number, name, value, sent_at)
        VALUES (to_id, task.signals, signal_name, signal_value, now);
    ELSIF task.is_waiting THEN
        UPDATE async_exec_task SET wakes_on = NULL, wakes_step = NULL, waits_for = NULL, due_at = now WHERE id = to_id;
        PERFORM pg_notify('async_exec_task', CASE WHEN task.priority IS NULL THEN task.name ELSE '' END);
    ELSE
        UPDATE async_exec_task SET wakes_on = NULL, wakes_step = NULL WHERE id = to_id;
    END IF;
    RETURN 'stored';
END $$;

-- Each start counts against its task's rate limit until `free_at`.
CREATE TABLE async_exec_start (
    claim_token BIGINT NOT NULL,
    task_id     BIGINT NOT NULL,
    name        TEXT COLLATE "C" NOT NULL,
    limit_key   TEXT COLLATE "C" NOT NULL,
    free_at     BIGINT NOT NULL,
    PRIMARY KEY (claim_token, task_id)
);
INSERT INTO async_exec_start SELECT claim, 0, name, limit_key, free_at FROM async_exec_rate;
CREATE INDEX async_exec_start_key ON async_exec_start (name, limit_key, free_at);
-- The expression keeps the planner from counting one key's starts along this index.
CREATE INDEX async_exec_start_age ON async_exec_start ((name || ''), free_at);
DROP TABLE async_exec_rate;

-- overlapped, missed  how many ticks it has skipped for either reason
ALTER TABLE async_exec_schedule
    ADD COLUMN search_key TEXT COLLATE "C",
    ADD COLUMN context TEXT,
    ADD COLUMN overlapped BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN missed BIGINT NOT NULL DEFAULT 0,
    ALTER COLUMN priority DROP NOT NULL,
    ALTER COLUMN limit_key DROP NOT NULL,
    ALTER COLUMN is_paused TYPE BOOLEAN USING is_paused <> 0;
UPDATE async_exec_schedule SET priority = nullif(priority, 1000000), limit_key = nullif(limit_key, '');

-- Each job has its ticks in `jobs`. `common_ticks` were claimed for no job by name, and count for all.
ALTER TABLE async_exec_lock RENAME COLUMN ticks TO common_ticks;
UPDATE async_exec_lock SET revision = revision + 1, jobs = coalesce(jobs, ''), common_ticks = CASE
    WHEN nullif(jobs, '')::json ->> 'last_written' = common_ticks THEN jobs::json ->> 'unnamed_ticks'
    ELSE common_ticks END;
ALTER TABLE async_exec_lock DROP COLUMN first_seen, ALTER COLUMN jobs SET NOT NULL;

DROP TABLE async_exec_migration;
DELETE FROM async_exec_schema;
INSERT INTO async_exec_schema (version) VALUES (3);
