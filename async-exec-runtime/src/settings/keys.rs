//! Which keys are ours, and which spellings are one key.

use async_exec_core::suggest;

/// Every key in these sections is ours: it goes with or without `spring.`, and is a fault if
/// start-up does not ask for it. The rest of `task.` is the application's.
pub(super) const OUR_SECTIONS: &[&str] = &[
    "task.durable",
    "task.execution",
    "task.executors",
    "task.jobs",
    "task.metrics",
    "task.scheduling",
    "task.store",
];

/// This key is ours too, though its section is not.
const VIRTUAL_THREADS: &str = "threads.virtual.enabled";

/// Returns the form in which keys compare: relaxed, and for ours without `spring.`.
pub(super) fn canonical(key: &str) -> String {
    let name = suggest::relaxed(&key.replace("::", "-"));
    match name.strip_prefix("spring.") {
        Some(short) if is_ours(short) => short.to_owned(),
        _ => name,
    }
}

/// Returns the form in which a variable compares with a key. It cannot tell a dot from a dash.
pub(super) fn squashed(name: &str) -> String {
    suggest::relaxed(name).replace(['.', '[', ']'], "")
}

/// `name` must be a canonical key.
pub(super) fn is_ours(name: &str) -> bool {
    name == VIRTUAL_THREADS || OUR_SECTIONS.iter().any(|section| is_within(name, section))
}

/// Returns whether the key is `section` itself, a key under it or an item of it.
pub(super) fn is_within(name: &str, section: &str) -> bool {
    name.strip_prefix(section).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
