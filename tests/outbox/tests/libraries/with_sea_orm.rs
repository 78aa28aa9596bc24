use async_exec_store::Dialect;
use sea_orm::{ConnectionTrait, DatabaseConnection, DbBackend, Statement, TransactionTrait};

use crate::send_invoice;

pub(crate) async fn place(database: &DatabaseConnection, order: i64) -> anyhow::Result<()> {
    let task = send_invoice(order).statement(Dialect::MySql)?;
    let sql = |text, value| Statement::from_sql_and_values(DbBackend::MySql, text, [value]);
    let tx = database.begin().await?;
    tx.execute_raw(sql(task.sql(), task.parameter().into())).await?;
    tx.execute_raw(sql("INSERT INTO orders VALUES (?)", order.into())).await?;
    Ok(tx.commit().await?)
}
