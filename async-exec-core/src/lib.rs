//! The pure decisions of async-exec. Nothing here reads a clock or starts a thread: time is an
//! argument. Its only I/O is to read the host's time zones.
//!
//! Applications depend on `async-exec-runtime`, which re-exports the items at this crate's root.
//! The hidden modules serve the other async-exec crates and may change in any release.
#![forbid(unsafe_code)]

mod cron;
mod duration;
mod error;
mod policy;
mod retry;
mod zone;

#[doc(hidden)]
pub mod agenda;
#[doc(hidden)]
pub mod growth;
#[doc(hidden)]
pub mod job;
#[doc(hidden)]
pub mod options;
#[doc(hidden)]
pub mod placeholder;
#[doc(hidden)]
pub mod suggest;

pub use crate::cron::{Cron, Dst};
#[doc(hidden)]
pub use crate::duration::format_duration;
pub use crate::duration::parse_duration;
pub use crate::error::ParseError;
pub use crate::policy::{Misfire, Overlap, SkipReason};
pub use crate::retry::Retry;
pub use crate::zone::Zone;
#[cfg(feature = "zone-rules")]
#[doc(hidden)]
pub use crate::zone::rules::ZoneRules;
