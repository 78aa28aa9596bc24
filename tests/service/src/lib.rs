//! What the tests share: a served instance, an HTTP client, a database, and a store that does as it is told.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "test support")]

#[cfg(unix)]
mod database;
mod fake_store;
mod http;
mod service;

use std::time::{Duration, Instant};

#[cfg(unix)]
pub use crate::database::Database;
pub use crate::fake_store::{FakeStore, Link};
pub use crate::http::{Answer, Client};
pub use crate::service::{Gate, Service, TOKEN, manual};

/// Polls until `probe` finds something, and fails the test after a minute.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/operations.md")]
struct OperationsManual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/admin.md")]
struct AdminManual;
