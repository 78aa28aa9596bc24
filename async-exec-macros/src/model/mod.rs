//! What an attribute says, once it has been understood.

mod job;
mod options;

pub(crate) use self::job::{Job, Trigger};
pub(crate) use self::options::{Given, Options, Value};
