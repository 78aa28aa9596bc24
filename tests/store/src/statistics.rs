//! What a server says that its clients have cost it.

use sqlx::Row;

use crate::{Bed, Kind, until};

impl Bed {
    /// Migrated, on a server of its own that keeps statistics.
    pub async fn measured(kind: Kind) -> Self {
        if kind != Kind::Postgres {
            return Self::alone(kind).await;
        }
        // A vacuum that came by would change both the plans and the counts.
        let options = "-c shared_preload_libraries=pg_stat_statements -c autovacuum=off";
        let bed = Self::with_options(kind, options).await;
        bed.execute("CREATE EXTENSION pg_stat_statements").await;
        bed
    }

    /// Rows and index entries so far. PostgreSQL hears of a busy connection's each second, and of
    /// an idle one's after ten.
    pub async fn rows_read(&self) -> i64 {
        if self.kind != Kind::Postgres {
            return self.sum_of_status(&["Handler_read%", "Handler_icp_attempts"]).await;
        }
        let read = "SELECT ((SELECT SUM(seq_tup_read) FROM pg_stat_user_tables)
                          + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes))::bigint";
        self.numbers(read).await[0]
    }

    /// The same with none left out, for which it ends PostgreSQL's connections. So shut replicas
    /// down before it, and open a new store after it.
    pub async fn all_rows_read(&self) -> i64 {
        if self.kind == Kind::Postgres {
            let end = "SELECT COUNT(pg_terminate_backend(pid)) FROM pg_stat_activity
                       WHERE datname = current_database() AND pid <> pg_backend_pid()";
            until("connections to end", async || self.numbers(end).await == [0]).await;
        }
        self.rows_read().await
    }

    /// Visits to pages so far, with no delay. They include the work of passing dead rows. On
    /// PostgreSQL they leave out the polls, whose number depends on the time taken and not on the work.
    pub async fn pages_read(&self) -> i64 {
        if self.kind != Kind::Postgres {
            return self.sum_of_status(&["Innodb_buffer_pool_read_requests"]).await;
        }
        let read = "SELECT SUM(shared_blks_hit + shared_blks_read)::bigint FROM pg_stat_statements
                    WHERE query NOT LIKE 'WITH RECURSIVE present%'";
        self.numbers(read).await[0]
    }

    async fn sum_of_status(&self, patterns: &[&str]) -> i64 {
        let (mut connection, mut sum) = (self.connection().await, 0);
        for pattern in patterns {
            let show = sqlx::AssertSqlSafe(format!("SHOW GLOBAL STATUS LIKE '{pattern}'"));
            for row in sqlx::raw_sql(show).fetch_all(&mut connection).await.unwrap() {
                sum += row.get::<String, _>(1).parse::<i64>().unwrap();
            }
        }
        sum
    }
}
