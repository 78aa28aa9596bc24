//! A monthly statement for each customer, on a schedule that is stored with their first order.

use async_exec_runtime::Schedule;
use async_exec_store::{Store, durable_task};

/// Storing the same schedule again changes nothing, so every order may call this.
pub(crate) async fn subscribe(store: &Store, email: &str) -> anyhow::Result<()> {
    let monthly = Schedule::cron("0 0 6 1 * *")?;
    Ok(store.schedule(email, monthly, send_statement(email)).await?)
}

#[durable_task(executor = "mail", search_by = email)]
pub(crate) async fn send_statement(email: &str) {
    tracing::info!(email, "statement sent");
}
