use async_exec_store::{durable_task, sqlx};

#[durable_task]
async fn with_a_pool(order: u64, pool: sqlx::SqlitePool) {
    drop((order, pool));
}

#[durable_task]
fn future_in_a_result() -> std::io::Result<std::future::Ready<()>> {
    Ok(std::future::ready(()))
}

#[durable_task(retry_after = |_: &String| None)]
async fn other_error_type() -> Result<(), u8> {
    Ok(())
}

fn main() {}
