//! What `#[durable_task]` registers.
#![allow(missing_docs, reason = "public only for the macro")]

use std::collections::BTreeMap;
use std::sync::Arc;

use async_exec_runtime::__private::{Body, StateMap, inventory};
use async_exec_runtime::spi::Signature;
use serde_json::value::RawValue;

/// A call whose arguments have been decoded.
pub type Attempt = Box<dyn FnOnce(Arc<StateMap>) -> Body + Send>;

pub struct Payload<'a>(pub(crate) BTreeMap<String, &'a RawValue>);

pub struct DurableDef {
    pub signature: Signature,
    pub decode: fn(&Payload<'_>) -> Result<Attempt, String>,
}

impl DurableDef {
    pub(crate) fn attempt(&self, payload: &str) -> Result<Attempt, String> {
        let arguments = serde_json::from_str(payload).map_err(|error| error.to_string())?;
        let decode = std::panic::AssertUnwindSafe(|| (self.decode)(&Payload(arguments)));
        std::panic::catch_unwind(decode).unwrap_or_else(|_| Err("decoding it panicked".to_owned()))
    }
}

pub struct DurableEntry(pub &'static DurableDef);

inventory::collect!(DurableEntry);
