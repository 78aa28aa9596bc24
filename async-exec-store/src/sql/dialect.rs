//! Where the databases spell the same thing differently.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "each is made only with its feature")]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

impl Dialect {
    /// The server's time in UTC, as ShedLock stores it.
    pub(crate) fn timestamp(self) -> &'static str {
        match self {
            Self::Sqlite => "strftime('%Y-%m-%d %H:%M:%f', 'now')",
            Self::Postgres => "timezone('utc', statement_timestamp())",
            Self::MySql => "UTC_TIMESTAMP(3)",
        }
    }

    /// The server's time in microseconds since the Unix epoch.
    pub(crate) fn now(self) -> String {
        self.micros(self.timestamp())
    }

    pub(crate) fn micros(self, timestamp: &str) -> String {
        match self {
            Self::Sqlite => format!(
                "(CAST(round((julianday({timestamp}) - 2440587.5) * 86400000) AS INTEGER) * 1000)"
            ),
            Self::Postgres => format!("(extract(epoch FROM {timestamp}) * 1000000)::bigint"),
            Self::MySql => format!("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {timestamp})"),
        }
    }

    pub(crate) fn later(self, timestamp: &str, micros: &str) -> String {
        match self {
            Self::Sqlite => format!(
                "strftime('%Y-%m-%d %H:%M:%f', julianday({timestamp}) + {micros} / 86400000000.0)"
            ),
            Self::Postgres => format!("({timestamp} + {micros} * interval '1 microsecond')"),
            Self::MySql => format!("TIMESTAMPADD(MICROSECOND, {micros}, {timestamp})"),
        }
    }

    /// The task table, for a statement that names its rows by id. On any other path MySQL would
    /// lock the rows that it passes, and so wait for the application's open transactions.
    pub(crate) fn tasks_by_id(self) -> &'static str {
        match self {
            Self::Sqlite => "async_exec_task NOT INDEXED",
            Self::Postgres => "async_exec_task",
            Self::MySql => "async_exec_task FORCE INDEX (PRIMARY)",
        }
    }

    /// The task table, for reading the head of one queue.
    pub(crate) fn tasks_by_queue(self) -> &'static str {
        match self {
            Self::Sqlite => "async_exec_task INDEXED BY async_exec_task_queue",
            Self::Postgres => "async_exec_task",
            Self::MySql => "async_exec_task FORCE INDEX (async_exec_task_queue)",
        }
    }
}
