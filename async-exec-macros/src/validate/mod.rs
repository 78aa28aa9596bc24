//! From syntax to the model, with an error for each thing that cannot work.

pub(crate) mod job;
pub(crate) mod options;
pub(crate) mod signature;
