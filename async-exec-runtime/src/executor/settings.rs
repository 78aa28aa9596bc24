//! The keys that shape executors and the drain.

use std::time::Duration;

use async_exec_core::{ParseError, options, parse_duration, suggest};

use super::config::{ExecutorConfig, Kind, MAX_THREADS};
use super::named::{BLOCKING, Configs, SCHEDULING, TOKIO};
use super::rejection::Rejection;
use crate::settings::{Options, Settings};

fn text(value: &str) -> Result<String, ParseError> {
    Ok(value.to_owned())
}

/// Java's `Integer.MAX_VALUE`, which is Boot's default for a pool's size and its queue.
const BOOTS_MOST: &str = "2147483647";

/// Boot's ways to say that there is no limit give the `most` that an executor can have.
fn limit_up_to(most: usize) -> impl Fn(&str) -> Result<usize, ParseError> {
    move |value| if [BOOTS_MOST, "-1"].contains(&value) { Ok(most) } else { options::limit(value) }
}

fn capacity(value: &str) -> Result<usize, ParseError> {
    if value.eq_ignore_ascii_case("unbounded") || value == BOOTS_MOST {
        return Ok(usize::MAX);
    }
    options::count(value)
        .map_err(|error| error.with_hint("write `unbounded` for no bound, or 0 for no queue"))
}

fn kind(value: &str) -> Result<Kind, ParseError> {
    let kinds = [Kind::ThreadPool, Kind::Tokio, Kind::ThreadPerTask, Kind::Inline];
    options::choice(value, &kinds.map(|kind| (kind.name(), kind)))
}

fn rejection(value: &str) -> Result<Rejection, ParseError> {
    use Rejection::{Abort, CallerRuns, Discard, DiscardOldest, Wait};
    let policies = [
        ("abort", Abort),
        ("caller-runs", CallerRuns),
        ("discard", Discard),
        ("discard-oldest", DiscardOldest),
        ("wait", Wait),
    ];
    options::choice(value, &policies)
}

impl Settings {
    fn section(&self, key: impl Into<String>) -> Options<'_> {
        Options::Section(self, key.into())
    }

    pub(crate) fn uses_virtual_threads(&self) -> bool {
        self.get("threads.virtual.enabled", options::flag).unwrap_or(false)
    }

    /// `configs` holds the built-in executors, and those from code.
    pub(crate) fn configure_executors(&self, configs: &mut Configs) {
        for (name, as_written) in self.written_keys() {
            let parts: Vec<&str> = name.split('.').collect();
            if let ["task", "executors", new, "kind"] = parts[..]
                && !configs.keys().any(|known| suggest::relaxed(known) == new)
            {
                let new = as_written.rsplit('.').nth(1).unwrap_or(new);
                configs.insert(new.to_owned(), ExecutorConfig::thread_pool());
            }
        }
        for (name, config) in &mut *configs {
            let section = self.section(format!("task.executors.{name}"));
            if let Some(kind) = section.get("kind", kind).filter(|&kind| kind != config.kind) {
                change_kind(config, kind);
            }
        }
        self.apply_boot_keys(configs);
        for (name, config) in configs {
            let section = self.section(format!("task.executors.{name}"));
            apply_pool(&section, config);
            apply_limit(&section, config);
            section.set(&mut config.thread_name_prefix, "thread_name_prefix", text);
        }
    }

    fn apply_boot_keys(&self, configs: &mut Configs) {
        let (pool, simple) =
            (self.section("task.execution.pool"), self.section("task.execution.simple"));
        let (mut given_pool, mut given_simple) =
            (ExecutorConfig::thread_pool(), ExecutorConfig::tokio());
        apply_pool(&pool, &mut given_pool);
        apply_limit(&simple, &mut given_simple);
        let pool_counts = !self.uses_virtual_threads();
        let pool_bounds_tokio =
            pool_counts && given_simple.concurrency_limit.or(given_simple.queue_capacity).is_none();
        let prefix = self.get("task.execution.thread-name-prefix", text);
        let reject = simple.get("reject_tasks_when_limit_reached", options::flag);

        let mut pool_size = given_pool.usual_size();
        if let Some(blocking) = configs.get_mut(BLOCKING) {
            blocking.thread_name_prefix = prefix.clone().or(blocking.thread_name_prefix.take());
            if pool_counts && blocking.kind == Kind::ThreadPool {
                apply_pool(&pool, blocking);
                pool_size = blocking.usual_size();
            }
        }
        if let Some(tokio) = configs.get_mut(TOKIO).filter(|tokio| tokio.kind == Kind::Tokio) {
            if pool_bounds_tokio {
                let sized = given_pool.core_size.or(given_pool.max_size).map(|_| pool_size.max(1));
                tokio.concurrency_limit = sized.or(tokio.concurrency_limit);
                tokio.queue_capacity = given_pool.queue_capacity.or(tokio.queue_capacity);
            }
            apply_limit(&simple, tokio);
            if reject == Some(true) {
                tokio.queue_capacity = given_simple.queue_capacity.or(Some(0));
            }
            if !pool_counts {
                tokio.thread_name_prefix = prefix.or(tokio.thread_name_prefix.take());
            }
        }
        if let Some(scheduling) = configs.get_mut(SCHEDULING) {
            let section = self.section("task.scheduling");
            section.set(&mut scheduling.thread_name_prefix, "thread_name_prefix", text);
            let size = section.get("pool.size", options::limit).filter(|_| pool_counts);
            match section.get("simple.concurrency_limit", limit_up_to(MAX_THREADS)).or(size) {
                None => {}
                size if scheduling.kind == Kind::ThreadPool => {
                    (scheduling.core_size, scheduling.max_size) = (size, size)
                }
                size => scheduling.concurrency_limit = size,
            }
        }
    }

    /// Returns how long the drain waits for `execution` or for `scheduling`, if the settings say.
    /// `usual` is how long if they only say that it waits.
    pub(crate) fn drain_period(&self, area: &str, usual: Duration) -> Option<Duration> {
        let section = self.section(format!("task.{area}.shutdown"));
        let waits = section.get("await_termination", options::flag);
        let period = section.get("await_termination_period", parse_duration);
        period.or(waits.map(|waits| if waits { usual } else { Duration::ZERO }))
    }
}

/// Keeps every option from code that the new kind has too.
fn change_kind(config: &mut ExecutorConfig, kind: Kind) {
    (config.kind, config.spawn) = (kind, None);
    (config.core_size, config.max_size) = (None, None);
    (config.prestart, config.core_timeout) = (false, false);
    if matches!(kind, Kind::ThreadPool | Kind::Inline) {
        config.concurrency_limit = None;
    }
    if kind == Kind::Inline {
        config.queue_capacity = None;
    }
}

fn apply_pool(section: &Options<'_>, config: &mut ExecutorConfig) {
    section.set(&mut config.core_size, "core_size", options::count);
    section.set(&mut config.max_size, "max_size", limit_up_to(MAX_THREADS));
    section.set(&mut config.keep_alive, "keep_alive", parse_duration);
    section.set(&mut config.core_timeout, "allow_core_thread_timeout", options::flag);
    section.set(&mut config.prestart, "prestart", options::flag);
    section.set(&mut config.stack_size, "stack_size", options::count);
    apply_queue(section, config);
}

fn apply_limit(section: &Options<'_>, config: &mut ExecutorConfig) {
    let most = if config.kind == Kind::ThreadPerTask { MAX_THREADS } else { options::MAX_COUNT };
    section.set(&mut config.concurrency_limit, "concurrency_limit", limit_up_to(most));
    apply_queue(section, config);
}

fn apply_queue(section: &Options<'_>, config: &mut ExecutorConfig) {
    section.set(&mut config.queue_capacity, "queue_capacity", capacity);
    let policy = section.get("rejection", rejection);
    let wait = section.get("wait_timeout", options::period).map(Rejection::WaitFor);
    let policy = match policy {
        None | Some(Rejection::Wait) => wait.or(policy),
        other => other,
    };
    if let Some(policy) = policy {
        *config = config.clone().rejection(policy);
    }
}
