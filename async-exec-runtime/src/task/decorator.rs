use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use crate::util::unwind;

/// Carries context, such as a request id, from a caller into its task.
///
/// Decorators capture in the order in which they were added, and the first is outermost around the
/// body. The caller's `tracing` span is entered outside them all. If either method panics, the
/// task fails as if its body had.
///
/// [`TaskLocal`] and [`ThreadLocal`] cover the common cases. Only [`TaskLocal::stored_as`] also
/// reaches durable tasks.
pub trait TaskDecorator: Send + Sync + 'static {
    /// What travels inside the task.
    type Context: Send + 'static;

    /// Runs on the calling thread, during the call.
    fn capture(&self) -> Self::Context;

    /// Installs the context, calls [`Step::run`], and takes the context away again. A plain `fn`
    /// is one step; an `async fn` is one for each poll, since other tasks share its thread.
    fn around(&self, context: &mut Self::Context, step: Step<'_>);

    #[doc(hidden)]
    fn is_stored(&self) -> bool {
        false
    }
}

/// A stretch of a task's body, for a [`TaskDecorator`] to run.
#[must_use = "the task fails unless its step is run"]
pub struct Step<'a>(&'a mut dyn FnMut());

impl Step<'_> {
    /// Runs the step. A panic inside is held back until every decorator has cleaned up.
    pub fn run(self) {
        (self.0)();
    }
}

impl fmt::Debug for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").finish_non_exhaustive()
    }
}

/// Gives each task a clone of the caller's value of a `tokio::task_local!`, if it has one.
#[derive(Debug)]
pub struct TaskLocal<T: 'static>(pub &'static tokio::task::LocalKey<T>);

impl<T: Clone + Send + 'static> TaskDecorator for TaskLocal<T> {
    type Context = Option<T>;

    fn capture(&self) -> Option<T> {
        self.0.try_with(T::clone).ok()
    }

    fn around(&self, context: &mut Option<T>, step: Step<'_>) {
        let Some(value) = context.take() else { return step.run() };
        // A scope that is a future gives its value back, with any change that the body made.
        let mut scope = std::pin::pin!(self.0.scope(value, async { step.run() }));
        let _ = scope.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        *context = scope.take_value();
    }
}

/// Gives each task a clone of the caller's value of a `thread_local!` that holds a `RefCell`.
#[derive(Debug)]
pub struct ThreadLocal<T: 'static>(pub &'static std::thread::LocalKey<RefCell<T>>);

impl<T: Clone + Send + 'static> TaskDecorator for ThreadLocal<T> {
    type Context = T;

    fn capture(&self) -> T {
        self.0.with_borrow(T::clone)
    }

    fn around(&self, context: &mut T, step: Step<'_>) {
        self.0.with_borrow_mut(|value| std::mem::swap(value, context));
        step.run();
        self.0.with_borrow_mut(|value| std::mem::swap(value, context));
    }
}

/// The list is never empty.
pub(crate) type Decorators = Arc<[Arc<dyn Decorator>]>;

pub(crate) trait Decorator: Send + Sync {
    fn decorate(self: Arc<Self>) -> Box<dyn Decoration>;
    /// Returns the name of the decorator's type, unless the decorator reaches durable tasks.
    fn unstored_name(&self) -> Option<&'static str>;
}

pub(crate) trait Decoration: Send {
    fn around(&mut self, step: Step<'_>);
}

impl<D: TaskDecorator> Decorator for D {
    fn decorate(self: Arc<Self>) -> Box<dyn Decoration> {
        Box::new((self.capture(), self))
    }

    fn unstored_name(&self) -> Option<&'static str> {
        (!self.is_stored()).then(std::any::type_name::<D>)
    }
}

impl<D: TaskDecorator> Decoration for (D::Context, Arc<D>) {
    fn around(&mut self, step: Step<'_>) {
        self.1.around(&mut self.0, step);
    }
}

pub(super) fn capture(decorators: &[Arc<dyn Decorator>]) -> Vec<Box<dyn Decoration>> {
    decorators.iter().map(|decorator| Arc::clone(decorator).decorate()).collect()
}

/// Each layer catches the panics of those within, so that it always gets to clean up.
pub(super) fn run_inside<R>(
    decorations: &mut [Box<dyn Decoration>],
    body: impl FnOnce() -> R,
) -> Result<R, String> {
    let Some((outermost, inner)) = decorations.split_first_mut() else {
        return unwind::catch(body);
    };
    let mut body = Some(body);
    let mut result = None;
    let mut step = || result = body.take().map(|body| run_inside(inner, body));
    unwind::catch(|| outermost.around(Step(&mut step)))?;
    result.unwrap_or_else(|| Err("a decorator did not run its step".to_owned()))
}
