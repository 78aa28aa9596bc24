//! Each module is an example of the manual's, word for word. Each is run here: once for a new order,
//! and once for a duplicate, whose transaction fails after it has stored its task.

mod with_diesel;
mod with_rusqlite;
mod with_sea_orm;
mod with_tokio_postgres;

use async_exec_runtime::{Inject, builder};
use async_exec_store::durable_task;
use async_exec_store_tests::{Bed, Kind, soon};
use tokio::sync::mpsc;

#[durable_task]
async fn send_invoice(order: i64, Inject(sent): Inject<mpsc::UnboundedSender<i64>>) {
    sent.send(order).unwrap();
}

async fn check(kind: Kind, mut place: impl AsyncFnMut(&str, i64) -> anyhow::Result<()>) {
    let (bed, (sender, mut sent)) = (Bed::new(kind).await, mpsc::unbounded_channel::<i64>());
    bed.execute("CREATE TABLE orders (id BIGINT PRIMARY KEY)").await;
    let _runtime = builder().with(bed.store().await).state(sender).enable().unwrap();
    place(&bed.url, 7).await.unwrap();
    place(&bed.url, 7).await.unwrap_err();
    assert_eq!(soon("the invoice", sent.recv()).await, Some(7));
    assert_eq!(bed.count("1 = 1").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn diesel_on_postgres() {
    use diesel::Connection;

    check(Kind::Postgres, async |url, order| {
        with_diesel::place(&mut diesel::PgConnection::establish(url)?, order)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sea_orm_on_mysql() {
    check(Kind::MySql, async |url, order| {
        with_sea_orm::place(&sea_orm::Database::connect(url).await?, order).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tokio_postgres() {
    check(Kind::Postgres, async |url, order| {
        let (mut client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        with_tokio_postgres::place(&mut client, order).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rusqlite() {
    check(Kind::Sqlite, async |url, order| {
        let path = url.trim_start_matches("sqlite://").trim_end_matches("?mode=rwc");
        with_rusqlite::place(&mut rusqlite::Connection::open(path)?, order)
    })
    .await;
}

#[test]
fn the_manual_shows_these_examples() {
    let manual = include_str!("../../../../docs/outbox.md");
    for example in [
        include_str!("with_diesel.rs"),
        include_str!("with_rusqlite.rs"),
        include_str!("with_sea_orm.rs"),
        include_str!("with_tokio_postgres.rs"),
    ] {
        let shown = example.replace("use crate::send_invoice;\n\n", "").replace("pub(crate) ", "");
        assert!(manual.contains(&shown), "{shown}");
    }
}
