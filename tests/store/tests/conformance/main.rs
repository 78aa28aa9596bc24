//! Every test here runs on SQLite and, with the `servers` feature, on the other databases. Those that
//! need no SQL, no connection and no second process run in memory too.
#![cfg(unix)]

/// Makes a test of each function for each back end: of those that keep `tasks`, of the `sql` ones, of
/// `all`, or of all `databases`.
#[allow(unused_macro_rules, reason = "some need the `servers` feature")]
macro_rules! conformance {
    (tasks: $($test:ident),+ $(,)?) => {
        $(conformance!(@ $test [memory Memory sqlite Sqlite] postgres Postgres mysql MySql);)+
    };
    (sql: $($test:ident),+ $(,)?) => {
        $(conformance!(@ $test [sqlite Sqlite] postgres Postgres mysql MySql);)+
    };
    (all: $($test:ident),+ $(,)?) => {
        $(conformance!(@ $test [memory Memory sqlite Sqlite] postgres Postgres mysql MySql redis Redis);)+
    };
    (databases: $($test:ident),+ $(,)?) => {
        $(conformance!(@ $test [sqlite Sqlite] postgres Postgres mysql MySql redis Redis);)+
    };
    (sql_servers: $($test:ident),+ $(,)?) => {
        $(mod $test {
            conformance!(@servers $test postgres Postgres mysql MySql);
        })+
    };
    (servers: $($test:ident),+ $(,)?) => {
        $(mod $test {
            conformance!(@servers $test postgres Postgres mysql MySql redis Redis);
        })+
    };
    (@servers $test:ident $($name:ident $kind:ident)+) => {
        $(#[cfg(feature = "servers")]
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            super::$test(async_exec_store_tests::Kind::$kind).await;
        })+
    };
    (@ $test:ident [$($local:ident $local_kind:ident)+] $($name:ident $kind:ident)+) => {
        mod $test {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $local() {
                super::$test(async_exec_store_tests::Kind::$local_kind).await;
            })+
            conformance!(@servers $test $($name $kind)+);
        }
    };
}

mod cancellation;
mod claims;
mod connecting;
#[cfg(feature = "servers")]
mod contention;
mod context;
mod control;
mod crashes;
mod deployments;
#[cfg(feature = "servers")]
mod deployments_on_servers;
mod duplicates;
mod enqueueing;
mod failures;
mod helpers;
mod histories;
mod jobs;
mod kit;
mod kit_on_sqlite;
mod leases;
mod limit_histories;
mod limit_processes;
mod limits;
#[cfg(feature = "servers")]
mod load;
mod migrations;
mod missed;
mod outages;
mod pauses;
#[cfg(feature = "servers")]
mod poolers;
mod prefetch;
mod priorities;
mod probe;
mod releases;
mod replicas;
mod results;
mod retention;
mod runs;
mod schedule_processes;
mod schedules;
mod searching;
mod settings;
mod shared_locks;
mod shedlock;
mod steps;
mod tasks;
mod tiers;
mod transactions;
#[cfg(feature = "servers")]
mod under_load;
#[cfg(feature = "servers")]
mod under_load_costs;
mod values;
mod waiting;
