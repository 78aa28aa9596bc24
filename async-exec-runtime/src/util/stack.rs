//! How much of a thread's stack may go to tasks that run inside each other's calls.

use std::cell::Cell;

use super::sync::thread_local;

/// This is an eighth of the stack that Rust and Tokio give a thread.
const USUAL_ALLOWANCE: usize = 256 * 1024;

thread_local! {
    /// Where the outermost task on this thread began, and how far from there another may begin.
    static BASE: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

#[inline(never)]
fn here() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Runs `f`, and measures from here. `size` is the stack's, if it is not the usual one.
pub(crate) fn measured<R>(size: Option<usize>, f: impl FnOnce() -> R) -> R {
    let allowance = size.map_or(USUAL_ALLOWANCE, |size| size / 8);
    let outer = BASE.with(|base| base.replace(base.get().or(Some((here(), allowance)))));
    let output = f();
    BASE.with(|base| base.set(outer));
    output
}

pub(crate) fn has_room() -> bool {
    BASE.with(Cell::get).is_none_or(|(base, allowance)| base.abs_diff(here()) < allowance)
}
