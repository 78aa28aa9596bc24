//! Hearing of the tasks that other processes commit.

use std::time::Duration;

use sqlx::postgres::PgListener;
use sqlx::{Executor, PgPool};

use crate::backend::{DEADLINE, Hint, within};
use crate::model::Result;

const QUIET: Duration = Duration::from_secs(10);

/// Behind a pooler the store does not listen, since the notifications would go to whichever client has that server
/// connection next. A pooler refuses or drops a start-up parameter that it does not know, which is how we can tell.
async fn connect(pool: &PgPool) -> Result<Option<PgListener>> {
    // The listener has a pool of its own, since a dropped listener keeps its place until the server answers.
    let options = (*pool.connect_options()).clone().extra_float_digits(2);
    let pool = pool.options().clone().max_connections(1).connect_lazy_with(options);
    let mut listener = match PgListener::connect_with(&pool).await {
        Err(error) if error.to_string().contains("startup parameter") => return Ok(None),
        connected => connected?,
    };
    let arrived = "SELECT FROM pg_settings WHERE name = 'extra_float_digits' AND reset_val = '2'";
    if (&mut listener).fetch_all(sqlx::raw_sql(arrived)).await?.is_empty() {
        return Ok(None);
    }
    listener.eager_reconnect(false);
    listener.listen("async_exec_task").await?;
    Ok(Some(listener))
}

pub(super) async fn listen(pool: &PgPool, hint: Hint<'_>) -> Result<()> {
    let Some(mut listener) = within(DEADLINE, connect(pool)).await? else {
        return std::future::pending().await;
    };
    hint(None);
    loop {
        let Ok(heard) = tokio::time::timeout(QUIET, listener.try_recv()).await else {
            // Only writing keeps a firewall from dropping the connection, or finds it dead.
            let ping = (&mut listener).execute(sqlx::raw_sql("SELECT 1"));
            within(DEADLINE, async { Ok(ping.await?) }).await?;
            continue;
        };
        let Some(notification) = heard? else { return Ok(()) };
        hint(Some(notification.payload()).filter(|name| !name.is_empty()));
    }
}
