use async_exec_store::Dialect;
use diesel::sql_types::{BigInt, Text};
use diesel::{Connection, PgConnection, RunQueryDsl, sql_query};

use crate::send_invoice;

pub(crate) fn place(connection: &mut PgConnection, order: i64) -> anyhow::Result<()> {
    let task = send_invoice(order).statement(Dialect::Postgres)?;
    connection.transaction(|tx| {
        sql_query(task.sql()).bind::<Text, _>(task.parameter()).execute(tx)?;
        sql_query("INSERT INTO orders VALUES ($1)").bind::<BigInt, _>(order).execute(tx)?;
        Ok(())
    })
}
