//! Every test here runs on SQLite and, with the `servers` feature, on the other back ends.
#![cfg(unix)]

/// Makes a test of each function for each SQL database or, with `all`, for Redis too.
#[allow(unused_macro_rules, reason = "some need the `servers` feature")]
macro_rules! conformance {
    (sql: $($test:ident),+ $(,)?) => { $(conformance!(@ $test postgres Postgres mysql MySql);)+ };
    (all: $($test:ident),+ $(,)?) => {
        $(conformance!(@ $test postgres Postgres mysql MySql redis Redis);)+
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
    (@ $test:ident $($name:ident $kind:ident)+) => {
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$test(async_exec_store_tests::Kind::Sqlite).await;
            }
            conformance!(@servers $test $($name $kind)+);
        }
    };
}

mod cancellation;
mod claims;
#[cfg(feature = "servers")]
mod contention;
mod crashes;
mod histories;
mod jobs;
mod leases;
#[cfg(feature = "servers")]
mod load;
mod missed;
mod probe;
mod replicas;
mod schema;
mod shared_locks;
mod shedlock;
mod tasks;
mod transactions;
mod upgrade;
