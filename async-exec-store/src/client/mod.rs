//! What an application uses: the store, calls and transactions.

mod backend;
mod call;
mod connect;
mod control;
mod definition;
mod handle;
mod schedules;
mod service;
mod signal;
mod statement;
mod step;
mod step_value;
mod steps;
mod store;
#[cfg(feature = "test-kit")]
mod testing;
mod tier;
#[cfg(feature = "_sql")]
mod transaction;
#[cfg(feature = "_sql")]
mod tx;

pub use self::call::DurableCall;
pub use self::definition::{TaskDefinition, task_name};
pub use self::handle::{DurableError, DurableHandle};
pub use self::signal::{Signal, SignalCall};
pub use self::statement::{Dialect, Statement};
pub use self::step::Step;
pub use self::step_value::StepValue;
pub use self::steps::Steps;
pub use self::store::Store;
#[cfg(feature = "_sql")]
pub use self::tx::{Outbox, SqlDatabase, Tx};
