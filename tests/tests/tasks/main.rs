//! `#[async_task]`: signatures, handles, options, context and errors.

mod after_commit;
mod attempts;
mod cancelling;
mod context;
mod failures;
mod instances;
mod limits;
mod signatures;
