//! One trace through two processes, with OpenTelemetry's SDK.

use std::process::{Child, Command, Stdio};

use async_exec_service_tests::{Client, wait_for};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

struct Replica {
    child: Child,
    output: NamedTempFile,
}

impl Replica {
    fn start(url: &str, only_tasks: &str, spans: &str) -> Self {
        let output = NamedTempFile::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_traced"));
        command.envs([("TASK_STORE_ONLYTASKS", only_tasks), ("TASK_STORE_POLLINTERVAL", "20ms")]);
        command.env("SPANS", spans);
        let child = command.arg(url).stdin(Stdio::piped()).stdout(output.reopen().unwrap()).spawn();
        Self { child: child.unwrap(), output }
    }

    fn lines(&self, count: usize, is_wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        wait_for("its lines", || {
            let text = std::fs::read_to_string(&self.output).unwrap();
            let lines = text.lines().filter_map(|line| serde_json::from_str(line).ok());
            Some(Vec::from_iter(lines.filter(&is_wanted))).filter(|lines| lines.len() >= count)
        })
    }

    fn order(&self) {
        let port = self.lines(1, |line| line["port"].is_u64())[0]["port"].as_u64().unwrap();
        assert_eq!(Client::new(port as u16).post("/orders", &[]).status, 200);
    }

    fn spans(&self, count: usize, name: &str) -> Vec<Value> {
        self.lines(count, |line| line["span"] == name)
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}

#[test]
fn a_trace_leads_from_a_request_through_the_outbox_to_a_retried_task_and_its_child() {
    let folder = TempDir::new().unwrap();
    let url = format!("sqlite:{}?mode=rwc", folder.path().join("shop.db").display());
    let web = Replica::start(&url, "ship", "info");
    web.order();
    let worker = Replica::start(&url, "fulfil", "info");

    let request = &web.spans(1, "order")[0];
    // It fails, goes on until it waits for its child, and ends.
    let runs = worker.spans(3, "process fulfil");
    for run in &runs {
        assert_eq!([&run["trace"], &run["parent"]], [&request["trace"], &request["id"]]);
        assert_eq!([&run["links"], &run["kind"]], [&json!([request["id"]]), &json!("Consumer")]);
        let attribute = |name| &run["attributes"][format!("messaging.{name}")];
        let attributes =
            ["system", "operation.type", "destination.name", "message.id"].map(attribute);
        assert_eq!(attributes, ["async_exec", "process", "fulfil", "1"]);
    }
    assert_eq!(Vec::from_iter(runs.iter().map(|run| &run["hasFailed"])), [true, false, false]);
    assert_eq!(runs[0]["attributes"]["error.type"], "anyhow::Error");
    assert_eq!(worker.spans(1, "durable_step")[0]["parent"], runs[0]["id"]);
    let child = &web.spans(1, "process ship")[0];
    assert_eq!([&child["trace"], &child["parent"]], [&request["trace"], &runs[1]["id"]]);

    let failure = worker.lines(1, |line| line["failure"].is_string())[0]["failure"].to_string();
    assert!(
        failure.contains(&format!("trace {}", request["trace"].as_str().unwrap())),
        "{failure}"
    );
}

#[test]
fn the_trace_holds_where_a_filter_drops_the_spans_of_attempts() {
    let folder = TempDir::new().unwrap();
    let url = format!("sqlite:{}?mode=rwc", folder.path().join("shop.db").display());
    let replica = Replica::start(&url, "*", "warn,traced=info");
    replica.order();
    let (request, child) = (&replica.spans(1, "order")[0], &replica.spans(1, "ship")[0]);
    assert_eq!([&child["trace"], &child["parent"]], [&request["trace"], &request["id"]]);
}
