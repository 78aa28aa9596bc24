//! The shop as a child process.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use async_exec_service_tests::{Client, TOKEN, wait_for};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

const SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/shop/shop.toml");

/// A working directory, and so a database, that outlives the processes started in it.
pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_shop-under-test"));
        command.current_dir(&self.0).env_remove("DATABASE_URL");
        command.envs([("PORT", "0"), ("ADMIN_TOKEN", TOKEN), ("SHOP_SETTINGS", SETTINGS)]);
        command
    }

    /// Runs a statement on the shop's database, behind its back.
    pub(crate) fn execute(&self, statement: &'static str) {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        tokio.block_on(async {
            let options = sqlx::sqlite::SqliteConnectOptions::new().filename(self.path("shop.db"));
            let pool = sqlx::SqlitePool::connect_with(options).await.unwrap();
            sqlx::query(statement).execute(&pool).await.unwrap();
            pool.close().await;
        });
    }
}

pub(crate) struct Shop {
    pub(crate) http: Client,
    child: Child,
    log: NamedTempFile,
}

impl Shop {
    pub(crate) fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = File::options().append(true).open(&log).unwrap();
        let child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        let mut shop = Self { http: Client::new(0), child, log };
        let line = wait_for("the shop to listen", || {
            assert_eq!(shop.child.try_wait().unwrap(), None, "the shop ended");
            shop.lines("listening on").pop()
        });
        shop.http = Client::new(line.rsplit(':').next().unwrap().parse().unwrap());
        shop
    }

    /// The complete log lines that hold `text`.
    pub(crate) fn lines(&self, text: &str) -> Vec<String> {
        let log = std::fs::read_to_string(&self.log).unwrap();
        let complete = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        complete.filter(|line| line.contains(text)).map(str::to_owned).collect()
    }

    #[track_caller]
    pub(crate) fn wait_for_line(&self, text: &str) -> String {
        wait_for(&format!("`{text}` in the log"), || self.lines(text).pop())
    }

    pub(crate) fn order(&self, request_id: &str) -> i64 {
        let headers = [("content-type", "application/json"), ("x-request-id", request_id)];
        let body = r#"{"email": "ada@shop.example", "item": "teapot"}"#;
        let answer = self.http.send("POST", "/orders", &headers, body);
        assert_eq!(answer.status, 201, "{answer:?}");
        answer.json()["id"].as_i64().unwrap()
    }

    pub(crate) fn has_receipt(&self, order: i64) -> bool {
        self.http.get(&format!("/orders/{order}")).json()["receiptSent"] == true
    }

    pub(crate) fn stop(&mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        wait_for("the shop to exit", || self.child.try_wait().unwrap())
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.lines("").join("\n"));
        }
    }
}
