//! The three SQL databases, and what they share: connections, transactions, typed rows and migrations.
//!
//! Each request is one `READ COMMITTED` transaction. It depends on no default and on nothing that an
//! earlier request left in the session, so it works through a pooler that knows no prepared
//! statements. Users' data is always bound, a list of it as one JSON array. Numbers and names are
//! written into a statement where that lets several share one round trip.

mod activity;
mod backend;
mod connections;
mod database;
mod enqueue;
mod errors;
mod insert;
mod inspection;
mod locks;
mod migrate;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
mod search;
mod session;
#[cfg(any(feature = "mysql", feature = "sqlite"))]
mod signals;
#[cfg(feature = "sqlite")]
mod sqlite;
mod steps;
mod wire;

pub(crate) use self::backend::SqlBackend;
pub(crate) use self::database::Database;
pub(crate) use self::enqueue::add_in;
#[cfg(all(feature = "sqlite", feature = "test-kit"))]
pub(crate) use self::sqlite::KitDatabase;
pub(crate) use self::steps::store_in;
pub(crate) use self::wire::Wire;
