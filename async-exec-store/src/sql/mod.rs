//! The three SQL databases behind one small interface, so that a statement is written once.

mod connection;
mod dialect;
pub(crate) mod enqueue;
pub(crate) mod inspect;
mod pools;
pub(crate) mod queue;
pub(crate) mod schema;

pub(crate) use self::connection::{Connection, Row, Statement, sql};
pub(crate) use self::dialect::Dialect;
pub(crate) use self::pools::Database;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use self::pools::Pools;
