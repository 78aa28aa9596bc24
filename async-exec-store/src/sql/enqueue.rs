//! Storing a task. No outcome but a database's own failure spoils the caller's transaction.

use super::{Connection, Database, Dialect, Statement, schema, sql};
use crate::call::{NewTask, Start};
use crate::error::{FORMAT, Result, StoreError};

const INSERT: &str = "INSERT INTO async_exec_task (name, dedup_key, payload, due_at)";
/// The task that has the key can end between the insert and the look-up.
const MAX_RACES: usize = 16;

pub(crate) async fn insert_alone(database: &Database, task: &NewTask) -> Result<i64> {
    let (mut loan, mut races) = (database.shared().await?, 0);
    loop {
        let id = insert(&mut loan.connection(), task).await;
        match id {
            Err(error) if error.is_lost_race() && races < MAX_RACES => races += 1,
            id => return id.inspect(|_| loan.give_back()),
        }
    }
}

/// Returns the id of the new task, or of the one that has its key.
pub(crate) async fn insert(connection: &mut Connection<'_>, task: &NewTask) -> Result<i64> {
    let dialect = connection.dialect();
    let mut current = "";
    if dialect == Dialect::MySql {
        schema::check(connection).await?;
        // A refused insert would lock the key until the transaction ends, and so hold up the worker
        // that finishes its task. Only a race comes to that, and then needs a read past the snapshot.
        if task.dedup_key.is_some()
            && let Some(id) = holder_of_key(connection, task, "").await?
        {
            return Ok(id);
        }
        current = "LOCK IN SHARE MODE";
    }
    for _ in 0..MAX_RACES {
        let inserted = match dialect {
            Dialect::MySql => insert_mysql(connection, task).await?,
            Dialect::Postgres | Dialect::Sqlite => insert_returning(connection, task).await?,
        };
        if let Some(id) = inserted {
            return Ok(id);
        }
        if let Some(id) = holder_of_key(connection, task, current).await? {
            return Ok(id);
        }
    }
    Err(StoreError::new(format_args!(
        "durable task `{}` was not enqueued: its `dedup_key` is taken by a task that cannot be read",
        task.name
    )))
}

async fn holder_of_key(
    connection: &mut Connection<'_>,
    task: &NewTask,
    locking: &str,
) -> Result<Option<i64>> {
    let find =
        format!("SELECT id FROM async_exec_task WHERE name = $1 AND dedup_key = $2 {locking}");
    let find = sql(find).bind(task.name).bind(task.dedup_key.as_deref()).uncached();
    connection.fetch(find).await?.first().map(|row| row.int(0)).transpose()
}

fn values(dialect: Dialect, task: &NewTask) -> String {
    let now = dialect.now();
    match task.start {
        Start::After(_) => format!("$1, $2, $3, {now} + $4"),
        // A time long past would jump the queue, and read as a backlog of that age.
        Start::At(_) => format!("$1, $2, $3, CASE WHEN $4 > {now} THEN $4 ELSE {now} END"),
    }
}

fn bound(text: String, task: &NewTask) -> Statement<'_> {
    let (Start::After(time) | Start::At(time)) = task.start;
    sql(text).bind(task.name).bind(task.dedup_key.as_deref()).bind(&*task.payload).bind(time)
}

async fn insert_returning(connection: &mut Connection<'_>, task: &NewTask) -> Result<Option<i64>> {
    let (values, version) = (values(connection.dialect(), task), schema::VERSION);
    let insert = format!(
        "{INSERT} SELECT {values} WHERE ({version}) = {FORMAT} \
         ON CONFLICT (name, dedup_key) WHERE dedup_key IS NOT NULL DO NOTHING RETURNING id"
    );
    match connection.fetch(bound(insert, task)).await?.first() {
        Some(row) => row.int(0).map(Some),
        None => schema::check(connection).await.map(|()| None),
    }
}

async fn insert_mysql(connection: &mut Connection<'_>, task: &NewTask) -> Result<Option<i64>> {
    let insert = format!("{INSERT} VALUES ({})", values(Dialect::MySql, task));
    let is_duplicate = |error: &StoreError| {
        let error = error.as_sqlx().and_then(sqlx::Error::as_database_error);
        error.is_some_and(|error| error.is_unique_violation())
    };
    match connection.change(bound(insert, task)).await {
        Err(error) if is_duplicate(&error) => return Ok(None),
        inserted => inserted?,
    };
    connection.fetch(sql("SELECT CAST(LAST_INSERT_ID() AS SIGNED)")).await?[0].int(0).map(Some)
}
