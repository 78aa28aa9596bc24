use async_exec_store::Dialect;

use crate::send_invoice;

pub(crate) async fn place(client: &mut tokio_postgres::Client, order: i64) -> anyhow::Result<()> {
    let task = send_invoice(order).statement(Dialect::Postgres)?;
    let tx = client.transaction().await?;
    tx.execute(task.sql(), &[&task.parameter()]).await?;
    tx.execute("INSERT INTO orders VALUES ($1)", &[&order]).await?;
    Ok(tx.commit().await?)
}
