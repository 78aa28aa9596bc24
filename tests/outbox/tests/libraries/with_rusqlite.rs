use async_exec_store::Dialect;
use rusqlite::{Connection, TransactionBehavior};

use crate::send_invoice;

pub(crate) fn place(connection: &mut Connection, order: i64) -> anyhow::Result<()> {
    let task = send_invoice(order).statement(Dialect::Sqlite)?;
    // One that reads first fails with "database is locked" if a worker writes in between.
    let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    tx.execute(task.sql(), [task.parameter()])?;
    tx.execute("INSERT INTO orders VALUES (?)", [order])?;
    Ok(tx.commit()?)
}
