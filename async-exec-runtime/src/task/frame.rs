//! The thread-local through which a task and whoever polls it talk to each other.
//!
//! A frame is installed for exactly one poll, so nothing in it outlives its task on a thread.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::error::{Cause, TaskError};
use super::label::Label;
use super::shell::Runnable;
use crate::executor::{Executor, Lineage, Slot};
use crate::signal::Signal;
use crate::sync::thread_local;

thread_local! {
    // Always `None` at thread exit. Having no destructor keeps it usable from other destructors.
    static CURRENT: RefCell<ManuallyDrop<Option<Box<Frame>>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

pub(crate) struct Frame {
    pub(crate) executor: Arc<Executor>,
    /// Absent while a task is polled only to be refused.
    pub(crate) slot: Option<Arc<Slot>>,
    pub(crate) on_worker: bool,
    pub(crate) ticket: u64,
    pub(crate) label: Label,
    pub(crate) blocking: bool,
    pub(crate) lineage: Lineage,
    /// The waker of whoever polls the task, which the body is given directly.
    pub(crate) waker: Option<Waker>,
    /// To the task: end like this without polling the body.
    pub(crate) refusal: Option<Cause>,
    pub(crate) attempt: u32,
    /// Raised by this attempt's timeout.
    pub(crate) expiry: Option<Arc<Signal>>,
    /// Raised when this run's lease is lost.
    pub(crate) revocation: Option<Arc<Signal>>,
    /// From the task: poll me again after this back-off, and not before.
    pub(crate) rest: Option<Duration>,
    /// From the task: it awaits handles of its own executor.
    pub(crate) lending: bool,
    /// From the task: it is not finished.
    pub(crate) pending: Option<Runnable>,
}

impl Frame {
    pub(crate) fn new(executor: Arc<Executor>, slot: Option<Arc<Slot>>) -> Box<Self> {
        Box::new(Self {
            executor,
            slot,
            on_worker: false,
            ticket: 0,
            label: Label::Submitted(Location::caller()),
            blocking: false,
            lineage: Lineage::default(),
            waker: None,
            refusal: None,
            attempt: 1,
            expiry: None,
            revocation: None,
            rest: None,
            lending: false,
            pending: None,
        })
    }

    /// Polls the task once with this frame installed.
    #[inline]
    pub(crate) fn run(self: Box<Self>, task: Runnable) -> Box<Self> {
        let swap = |frame| access(|current| std::mem::replace(current, frame));
        let outer = swap(Some(self));
        task.run();
        swap(outer).expect("frames nest")
    }

    pub(crate) fn error(&self, cause: Cause) -> TaskError {
        self.executor.error(self.label.clone(), cause)
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.is_halted())
    }

    pub(crate) fn runs_on(&self, executor: &Executor) -> bool {
        self.slot.is_some() && std::ptr::eq(&*self.executor, executor)
    }
}

/// `f` must not run user code, which could start a task of its own.
#[inline]
pub(crate) fn try_with<R>(f: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    access(|current| current.as_deref_mut().map(f))
}

/// `LocalKey::try_with` is inlined, and `with` is not.
#[inline]
fn access<R>(f: impl FnOnce(&mut Option<Box<Frame>>) -> R) -> R {
    CURRENT.try_with(|current| f(&mut current.borrow_mut())).expect("it has no destructor")
}

#[inline]
pub(crate) fn with<R>(f: impl FnOnce(&mut Frame) -> R) -> R {
    try_with(f).expect("a task is polled inside a frame")
}
