//! Spans and decorators.

use std::cell::RefCell;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use async_exec_runtime::{
    ExecutorConfig, Step, TaskDecorator, TaskLocal, ThreadLocal, async_task, builder,
};
use async_exec_tests::{Gate, Record, assert_mentions, subscriber};
use tracing::{Span, info, info_span, instrument};

/// Workers are other threads, so the subscriber has to be the global one.
static LINES: LazyLock<Record<String>> = LazyLock::new(|| {
    let (subscriber, lines) = subscriber();
    tracing::subscriber::set_global_default(subscriber).unwrap();
    lines
});

fn line_with(text: &str) -> String {
    LINES.all().into_iter().find(|line| line.contains(text)).unwrap()
}

fn one_at_a_time() -> async_exec_runtime::Builder {
    builder()
        .executor("blocking", ExecutorConfig::thread_pool().core_size(1))
        .executor("tokio", ExecutorConfig::tokio().concurrency_limit(1))
}

#[tokio::test]
async fn the_span_follows_its_task_and_no_other() {
    #[async_task]
    fn plain(text: &str) {
        info!("plain {text}");
    }
    #[async_task]
    async fn asynchronous(text: &str) {
        tokio::task::yield_now().await;
        info!("async {text}");
    }
    LazyLock::force(&LINES);
    let runtime = one_at_a_time().enable().unwrap();
    info_span!("request", id = 7).in_scope(|| (plain("inside"), asynchronous("inside")));
    plain("outside");
    asynchronous("outside");
    runtime.shutdown().await;
    for kind in ["plain", "async"] {
        assert_mentions!(line_with(&format!("{kind} inside")), "request{id=7}");
        assert!(!line_with(&format!("{kind} outside")).contains("request"));
    }
}

#[tokio::test]
async fn instrument_wraps_the_body_in_either_order() {
    #[async_task]
    #[instrument(skip_all)]
    async fn below(gate: Gate) -> Option<&'static str> {
        gate.opened().await;
        Span::current().metadata().map(|span| span.name())
    }
    #[instrument(ret)]
    #[async_task]
    fn above(word: &str) -> usize {
        word.len()
    }
    #[instrument(ret)]
    #[async_task]
    async fn above_async(word: &str) -> usize {
        word.len()
    }
    LazyLock::force(&LINES);
    let _runtime = builder().enable().unwrap();
    let gate = Gate::default();
    let handle = below(gate.clone());
    gate.open();
    assert_eq!(handle.await.unwrap(), Some("below"));
    above("first").await.unwrap();
    above_async("second").await.unwrap();
    assert_mentions!(line_with("above{word=\"first\"}"), "return=5");
    assert_mentions!(line_with("above_async{word=\"second\"}"), "return=6");
}

tokio::task_local!(static TENANT: u32);
thread_local!(static USER: RefCell<Option<u32>> = const { RefCell::new(None) });

fn locals() -> (Option<u32>, Option<u32>) {
    (TENANT.try_get().ok(), USER.with_borrow(|user| *user))
}

#[tokio::test]
async fn locals_follow_their_task_and_leak_to_no_other() {
    #[async_task]
    fn plain(panics: bool) -> (Option<u32>, Option<u32>) {
        assert!(!panics);
        locals()
    }
    #[async_task]
    async fn asynchronous(gate: Gate) -> (Option<u32>, Option<u32>) {
        gate.opened().await;
        locals()
    }
    let builder = one_at_a_time().decorator(TaskLocal(&TENANT)).decorator(ThreadLocal(&USER));
    let (_runtime, gate) = (builder.enable().unwrap(), Gate::default());
    USER.set(Some(2));
    let inside = TENANT.sync_scope(1, || [plain(false), asynchronous(gate.clone())]);
    let panicked = TENANT.sync_scope(1, || plain(true));
    USER.set(None);
    let outside = [plain(false), asynchronous(gate.clone())];
    tokio::task::yield_now().await;
    assert_eq!(locals(), (None, None), "a suspended task leaves nothing on its thread");
    gate.open();
    assert!(panicked.await.unwrap_err().is_panic());
    for (inside, outside) in inside.into_iter().zip(outside) {
        assert_eq!(inside.await.unwrap(), (Some(1), Some(2)));
        assert_eq!(outside.await.unwrap(), (None, None));
    }
}

struct Tracer(&'static str, Record<String>);

impl TaskDecorator for Tracer {
    type Context = ();

    fn capture(&self) {
        self.1.push(format!("capture {}", self.0));
    }

    fn around(&self, (): &mut (), step: Step<'_>) {
        self.1.push(format!("enter {}", self.0));
        step.run();
        self.1.push(format!("leave {}", self.0));
    }
}

#[tokio::test]
async fn the_first_decorator_is_outermost() {
    let record = Record::default();
    let builder = builder().decorator(Tracer("a", record.clone()));
    let runtime = builder.decorator(Tracer("b", record.clone())).enable().unwrap();
    let body = record.clone();
    runtime.executor("blocking").unwrap().submit(move || body.push("body".into())).await.unwrap();
    let expected = ["capture a", "capture b", "enter a", "enter b", "body", "leave b", "leave a"];
    assert_eq!(record.all(), expected);
}

#[tokio::test]
async fn a_faulty_decorator_fails_only_its_own_task() {
    struct Faulty(Mutex<Vec<&'static str>>);
    impl TaskDecorator for Faulty {
        type Context = &'static str;

        fn capture(&self) -> &'static str {
            let fault = self.0.lock().unwrap().remove(0);
            assert_ne!(fault, "capture");
            fault
        }

        fn around(&self, fault: &mut &'static str, step: Step<'_>) {
            assert_ne!(*fault, "before");
            if *fault != "forget" {
                step.run();
            }
            assert_ne!(*fault, "after");
        }
    }
    let faults = vec!["capture", "before", "forget", "after", "none"];
    let runtime = one_at_a_time().decorator(Faulty(Mutex::new(faults))).enable().unwrap();
    let pool = runtime.executor("blocking").unwrap();
    for _ in 0..4 {
        assert!(pool.submit(|| 1).await.unwrap_err().is_panic());
    }
    assert_eq!(pool.submit(|| 1).await.unwrap(), 1);
}

#[tokio::test]
async fn a_decorated_task_that_outlasts_the_drain_is_cancelled() {
    let record = Record::default();
    let builder = one_at_a_time().decorator(Tracer("a", record.clone()));
    let runtime = builder.drain_timeout(Duration::ZERO).enable().unwrap();
    let (tokio, started) = (runtime.executor("tokio").unwrap(), Gate::default());
    let opener = started.clone();
    tokio.spawn(async move {
        opener.open();
        std::future::pending::<()>().await;
    });
    let queued = tokio.spawn(async {});
    started.opened().await;
    assert_eq!(runtime.shutdown().await.cancelled.len(), 2);
    assert!(queued.await.unwrap_err().is_cancelled());
    assert_eq!(record.all(), ["capture a", "capture a", "enter a", "leave a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endless_chain_of_spans_starts_afresh_before_it_overflows_a_stack() {
    #[async_task]
    #[instrument(skip_all)]
    async fn again(left: u32, done: Gate) {
        if left == 0 { done.open() } else { drop(again(left - 1, done)) }
    }
    #[async_task]
    async fn uninstrumented(left: u32) -> Option<&'static str> {
        match left {
            0 => Span::current().metadata().map(|span| span.name()),
            _ => uninstrumented(left - 1).await.unwrap(),
        }
    }
    LazyLock::force(&LINES);
    let (runtime, done) = (builder().enable().unwrap(), Gate::default());
    again(50_000, done.clone());
    done.opened().await;
    let deep = info_span!("request").in_scope(|| uninstrumented(500));
    assert_eq!(deep.await.unwrap(), Some("request"));
    assert!(runtime.shutdown().await.is_clean());
}
