//! One call: its allocation, its handle, and what becomes of its failure.

pub(crate) mod attempts;
pub(crate) mod call;
pub(crate) mod current;
pub(crate) mod decorator;
pub(crate) mod error;
pub(crate) mod failure;
pub(crate) mod frame;
pub(crate) mod handle;
pub(crate) mod label;
pub(crate) mod outcome;
pub(crate) mod overrun;
pub(crate) mod reporter;
pub(crate) mod shell;
