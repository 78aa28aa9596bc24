//! The store as the runtime sees it.

use std::collections::HashMap;
use std::time::Duration;

use async_exec_runtime::__private::sorted;
use async_exec_runtime::Retry;
use async_exec_runtime::backend::{
    Backend, Backlog, DeadTask, DurableRoute, Grant, LockRequest, Reply, Setup, Worker,
};

use crate::__private::{DurableDef, DurableEntry};
use crate::error::Result;
use crate::{Store, locks};

const DEFAULT_RETRY: Retry = Retry::times(20)
    .multiplier(2.0)
    .jitter(Duration::from_secs(1))
    .max_delay(Duration::from_secs(3600));

fn reply<'a, T>(answer: impl Future<Output = Result<T>> + Send + 'a) -> Reply<'a, T> {
    Box::pin(async { answer.await.map_err(|error| error.to_string()) })
}

/// This program's durable tasks. Their faults go to `setup`.
fn routes(setup: &Setup<'_>) -> Vec<(&'static DurableDef, DurableRoute)> {
    let mut places = HashMap::new();
    let entries = sorted::<DurableEntry>(|entry| entry.0.signature.location);
    let routes = entries.into_iter().filter_map(|&DurableEntry(task)| {
        let signature = &task.signature;
        if let Some(other) = places.insert(signature.name, signature.location) {
            let fault = format_args!("the one at {other} has the same name; give one a `name`");
            setup.fault(signature, fault);
        }
        if let Err(fault) = crate::call::check_key("its name", signature.name) {
            setup.fault(signature, fault);
        }
        Some((task, setup.route(signature, DEFAULT_RETRY)?))
    });
    routes.collect()
}

#[doc(hidden)]
impl Backend for Store {
    fn prepare(&self, setup: &Setup<'_>) -> Option<Worker> {
        if self.tuning.lease < Duration::from_millis(100) {
            setup.store_fault("its `lease` must be 100 ms or more");
        }
        if self.tuning.poll_interval < Duration::from_millis(1) {
            setup.store_fault("its `poll_interval` must be 1 ms or more");
        }
        let first = async_exec_runtime::__private::inventory::iter::<DurableEntry>().next();
        let first = first.filter(|_| self.tuning.concurrency > 0)?;
        #[cfg(feature = "_sql")]
        if let Some(database) = self.database.clone() {
            let worker = crate::worker::run(database, self.tuning, routes(setup), setup.host());
            return Some(Box::pin(worker));
        }
        setup.host().warn(format_args!(
            "durable tasks such as `{}` will not run here, since a Redis store keeps only locks",
            first.0.signature.name
        ));
        None
    }

    fn acquire<'a>(&'a self, request: &'a LockRequest) -> Reply<'a, Grant> {
        reply(locks::acquire(&*self.ledger, request))
    }

    fn renew<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, bool> {
        reply(self.ledger.renew(request, token))
    }

    fn release<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, ()> {
        reply(self.ledger.release(request, token))
    }

    fn last_tick<'a>(&'a self, lock: &'a str) -> Reply<'a, Duration> {
        reply(locks::last_tick(&*self.ledger, lock))
    }

    fn ping(&self) -> Reply<'_, ()> {
        reply(self.ledger.ping())
    }

    fn backlog(&self) -> Reply<'_, Option<Backlog>> {
        reply(async {
            if self.keeps_tasks() { Store::backlog(self).await.map(Some) } else { Ok(None) }
        })
    }

    fn dead_tasks(&self, limit: usize) -> Reply<'_, Vec<DeadTask>> {
        reply(async move {
            if self.keeps_tasks() { Store::dead_tasks(self, limit).await } else { Ok(Vec::new()) }
        })
    }

    fn retry_dead(&self, id: i64) -> Reply<'_, bool> {
        reply(async move { Ok(self.keeps_tasks() && Store::retry_dead(self, id).await?) })
    }
}
