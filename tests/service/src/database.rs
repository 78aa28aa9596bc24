use async_exec_store::Store;
use async_exec_store_tests::{Bed, Kind};
use tokio::runtime::Runtime;

/// A migrated database behind a blocking interface.
pub struct Database {
    pub bed: Bed,
    /// An application's, apart from any replica's.
    pub store: Store,
    pub tokio: Runtime,
}

impl Database {
    pub fn new(kind: Kind) -> Self {
        Self::of(Bed::new(kind))
    }

    /// On a server that the test may change.
    pub fn alone(kind: Kind) -> Self {
        Self::of(Bed::alone(kind))
    }

    fn of(bed: impl Future<Output = Bed>) -> Self {
        let tokio = Runtime::new().unwrap();
        let bed = tokio.block_on(bed);
        Self { store: tokio.block_on(bed.store()), bed, tokio }
    }

    /// For a replica of this name, which runs no durable task unless it is given some concurrency.
    pub fn replica(&self, name: &str) -> Store {
        self.tokio.block_on(self.bed.store()).replica_name(name).concurrency(0)
    }

    pub fn execute(&self, sql: impl Into<String>) {
        self.tokio.block_on(self.bed.execute(sql));
    }

    pub fn count(&self, condition: &str) -> i64 {
        self.tokio.block_on(self.bed.count(condition))
    }

    /// Neither text may hold `'` or `\`.
    pub fn add_dead(&self, ids: impl IntoIterator<Item = i64>, name: &str, error: &str) {
        let now = async_exec_store::chrono::Utc::now().timestamp_micros();
        let ids = Vec::from_iter(ids);
        let rows = |rest: String| {
            Vec::from_iter(ids.iter().map(|id| format!("({id}, {rest})"))).join(", ")
        };
        self.execute(format!(
            "INSERT INTO async_exec_ended (id, name, payload, state, ended_at, attempts, failures, crashes) VALUES {};
             INSERT INTO async_exec_failure (task_id, number, attempt, failed_at, error) VALUES {}",
            rows(format!("'{name}', '{{}}', 'dead', {now}, 21, 21, 0")),
            rows(format!("21, 21, {now}, '{error}'")),
        ));
    }
}
