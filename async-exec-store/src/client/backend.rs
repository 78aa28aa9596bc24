//! The store as the runtime sees it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_exec_core::{options, parse_duration};
use async_exec_runtime::__private::{inventory, sorted};
use async_exec_runtime::spi::{self, Backend, Reply, Setup, StoreSettings, Worker};
use async_exec_runtime::{Backlog, DeadTask, Retry};

use super::Store;
use super::tier::Tier;
use crate::locks::Identity;
use crate::model::DeclaredJob;
use crate::model::keys::check_key;
use crate::ticker::Ticker;
use crate::worker::{self, DeclaredEntry, DurableEntry, Task, all_definitions};

const DEFAULT_RETRY: Retry = Retry::times(20)
    .multiplier(2.0)
    .jitter(Duration::from_secs(1))
    .max_delay(Duration::from_secs(3600));

/// Returns the durable tasks that run here. Their faults go to `setup`.
fn tasks(setup: &Setup<'_>, runs_here: impl Fn(&str) -> bool) -> Vec<Task> {
    let mut places = HashMap::new();
    let entries = sorted::<DurableEntry>(|entry| entry.0.signature.location);
    let routes = entries.into_iter().filter_map(|&DurableEntry(definition)| {
        let signature = &definition.signature;
        if !runs_here(signature.name) {
            setup.leave_out(signature);
            return None;
        }
        if let Some(other) = places.insert(signature.name, signature.location) {
            let fault = format_args!("the one at {other} has the same name; give one a `name`");
            setup.fault(signature, fault);
        }
        if let Err(fault) = check_key("its name", signature.name) {
            setup.fault(signature, fault);
        }
        let (route, admission) = setup.route(signature, DEFAULT_RETRY)?;
        Some(Task { definition, route: Arc::new(route), admission })
    });
    routes.collect()
}

/// A declaration must fit its body, if the program has that. If not, the body's settings may still be here.
fn check_declarations(setup: &Setup<'_>) {
    for DeclaredEntry(declared) in sorted::<DeclaredEntry>(|entry| entry.0.signature.location) {
        let mut bodies = inventory::iter::<DurableEntry>().map(|entry| entry.0);
        let Some(body) = bodies.find(|body| body.signature.name == declared.signature.name) else {
            setup.leave_out(&declared.signature);
            setup.retention(&declared.signature);
            continue;
        };
        let [has, promised] = [body, declared].map(|task| (task.shape)().contract());
        if has != promised {
            let place = declared.signature.location;
            setup.fault(
                &body.signature,
                format_args!("it is `{has}`, and is declared at {place} as `{promised}`"),
            );
        }
    }
}

#[doc(hidden)]
impl Backend for Store {
    fn configured(&self, settings: &StoreSettings<'_>) -> Option<Arc<dyn Backend>> {
        fn set<T>(store: Store, setter: fn(Store, T) -> Store, value: Option<T>) -> Store {
            value.into_iter().fold(store, setter)
        }
        let duration = |key| settings.get(key, parse_duration);
        // The application's own clones must find the same keys.
        let prefix = settings.get("redis_key_prefix", options::name);
        prefix.into_iter().for_each(|prefix| self.backend.set_key_prefix(prefix));
        let store = set(self.clone(), Self::lease, duration("lease"));
        let store = set(store, Self::poll_interval, duration("poll_interval"));
        let store = set(store, Self::retention, duration("retention"));
        let store = set(store, Self::dead_retention, duration("dead_retention"));
        let store = set(store, Self::concurrency, settings.get("concurrency", options::count));
        let connections = settings.get("connections", options::limit).map(|count| count as u32);
        let store = set(store, Self::connections, connections);
        let mut store = set(store, Self::replica_name, settings.get("replica_name", options::name));
        store.tier = Tier::new(settings);
        // Clones of one store may serve several instances.
        store.locks.identity = Arc::new(Identity::new(store.replica_name.clone()));
        store.worker = Arc::default();
        Some(Arc::new(store))
    }

    fn prepare(&self, setup: &Setup<'_>) -> Option<Worker> {
        if self.tuning.lease < Duration::from_millis(100) {
            setup.store_fault("its `lease` must be 100 ms or more");
        }
        if self.tuning.poll_interval < Duration::from_millis(1) {
            setup.store_fault("its `poll_interval` must be 1 ms or more");
        }
        if let Err(fault) = check_key("its `replica_name`", &self.locks.identity.name) {
            setup.store_fault(fault);
        }
        if setup.test_clock().is_some_and(|clock| !self.backend.follow(clock)) {
            setup.store_fault(
                "it cannot follow the test kit's clock; use `Store::in_memory()`, or the one that \
                 `Store::sqlite_for_tests` returns",
            );
        }
        check_declarations(setup);
        for decorator in setup.unstored_decorators.iter().filter(|_| self.has_task_functions()) {
            setup.host().warn(format_args!(
                "the decorator `{decorator}` does not reach durable tasks; only `TaskLocal(…).stored_as(…)` does"
            ));
        }
        let (backend, host) = (Arc::clone(&self.backend), setup.host());
        setup.at_start(async move {
            // Whoever needs a store that is unreachable reports that.
            let warnings = backend.warnings().await.unwrap_or_default();
            warnings.into_iter().for_each(|warning| host.warn(warning));
        });
        let runs_tasks = setup.runs_tasks && self.tuning.concurrency > 0;
        let runs_here = |name: &str| {
            runs_tasks
                && self.tier.runs(name)
                && self.filter.as_ref().is_none_or(|filter| filter(name))
        };
        let tasks = tasks(setup, |name| self.keeps_tasks() && runs_here(name));
        let task_names = tasks.iter().map(|task| task.name().to_owned());
        self.locks.identity.describe(|about| {
            about.tasks = task_names.collect();
            about.jobs = setup.jobs.iter().map(|&job| job.to_owned()).collect();
            about.declared_jobs = setup.outlines.iter().cloned().map(DeclaredJob::new).collect();
        });
        for DurableEntry(task) in inventory::iter::<DurableEntry>() {
            if let Some(retention) = setup.retention(&task.signature) {
                self.retentions.set(task.signature.name, retention);
            }
        }
        let backend = Arc::clone(&self.backend);
        if self.keeps_tasks() && setup.runs_tasks && setup.is_ticking {
            setup.at_start(
                Ticker::new(
                    Arc::clone(&backend),
                    Arc::clone(setup.zone_rules),
                    setup.host(),
                    self.writes.clone(),
                )
                .run(),
            );
        }
        let first =
            inventory::iter::<DurableEntry>().find(|entry| runs_here(entry.0.signature.name))?;
        if !self.keeps_tasks() {
            setup.host().warn(format_args!(
                "durable tasks such as `{}` will not run here, since a Redis store keeps only locks",
                first.0.signature.name
            ));
            return None;
        }
        let (retentions, writes) = (self.retentions.clone(), self.writes.clone());
        let worker = Arc::new(worker::Worker::new(
            backend,
            self.tuning,
            self.locks.identity.name.clone(),
            tasks,
            retentions,
            setup.host(),
            writes,
        ));
        self.worker.get_or_init(|| Arc::downgrade(&worker));
        Some(Box::pin(worker::run(worker)))
    }

    fn ping(&self) -> Reply<'_, ()> {
        Box::pin(async { Ok(self.backend.ping().await?) })
    }

    fn locks(&self) -> &dyn spi::Locks {
        &self.locks
    }

    fn tasks(&self) -> Option<&dyn spi::Tasks> {
        self.keeps_tasks().then_some(self)
    }

    fn has_task_functions(&self) -> bool {
        all_definitions().next().is_some()
    }

    fn has_due_tasks(&self) -> Reply<'_, bool> {
        Box::pin(async {
            let names = self.inspect().await?.due_names().await?;
            let worker = self.worker.get().and_then(Weak::upgrade);
            Ok(worker.is_some_and(|worker| names.iter().any(|name| worker.runs(name))))
        })
    }

    fn is_busy(&self) -> bool {
        self.backend.is_busy()
    }

    fn hold_clock(&self) {
        self.backend.hold_clock();
    }
}

#[doc(hidden)]
impl spi::Tasks for Store {
    fn backlog(&self) -> Reply<'_, Backlog> {
        Box::pin(async { Ok(Store::backlog(self).await?) })
    }

    fn dead_tasks(&self, limit: usize) -> Reply<'_, Vec<DeadTask>> {
        Box::pin(async move { Ok(Store::dead_tasks(self, limit).await?) })
    }

    fn retry_dead(&self, id: i64) -> Reply<'_, bool> {
        Box::pin(async move { Ok(Store::retry_dead(self, id).await?) })
    }
}
