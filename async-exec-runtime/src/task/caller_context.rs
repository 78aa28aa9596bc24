//! What a task takes along from its caller: the span, and whatever the decorators capture.

use std::cell::Cell;

use tracing::Span;

use super::decorator::{self, Decoration, Decorators};
use crate::run::Surroundings;
use crate::util::unwind;

/// A span keeps its parent alive, and closing the last of a chain closes them all, recursively. So
/// where tasks call each other from spans of their own, the chain starts afresh at this length.
const LONGEST_SPAN_CHAIN: u8 = 128;

thread_local! {
    /// The span that the task on this thread took along, and its place in such a chain.
    static INHERITED: Cell<Option<(u64, u8)>> = const { Cell::new(None) };
}

pub(super) struct CallerContext {
    span: Span,
    place_in_chain: u8,
    extras: Option<Box<Extras>>,
}

struct Extras {
    /// The error is a decorator's panic. The body must not run without its context.
    decorations: Result<Vec<Box<dyn Decoration>>, String>,
    arguments: Option<String>,
}

impl Default for CallerContext {
    #[inline]
    fn default() -> Self {
        Self { span: Span::none(), place_in_chain: 0, extras: None }
    }
}

impl CallerContext {
    /// Returns `None` if there is nothing to take along, which makes the task smaller.
    #[inline(always)]
    pub(super) fn capture(
        decorators: Option<Decorators>,
        arguments: Option<String>,
    ) -> Option<Self> {
        let span = Span::current();
        (!span.is_none() || decorators.is_some() || arguments.is_some())
            .then(|| Self::of(span, decorators, arguments))
    }

    #[inline]
    fn of(span: Span, decorators: Option<Decorators>, arguments: Option<String>) -> Self {
        let extras = (arguments.is_some() || decorators.is_some()).then(|| {
            let capture = || decorator::capture(decorators.as_deref().unwrap_or_default());
            Box::new(Extras { decorations: unwind::catch(capture), arguments })
        });
        let place_in_chain = match span.id().zip(INHERITED.get()) {
            Some((id, (inherited, place))) => place + u8::from(id.into_u64() != inherited),
            None => 0,
        };
        let span = if place_in_chain < LONGEST_SPAN_CHAIN { span } else { Span::none() };
        Self { span, place_in_chain, extras }
    }
}

impl Surroundings for CallerContext {
    #[inline]
    fn around<R>(&mut self, poll: impl FnOnce() -> R) -> Result<R, String> {
        let id = self.span.id();
        let outer = INHERITED.replace(id.map(|id| (id.into_u64(), self.place_in_chain)));
        let polled = unwind::catch(|| {
            let _entered = self.span.enter();
            match self.extras.as_mut().map(|extras| &mut extras.decorations) {
                None => Ok(poll()),
                Some(Ok(decorations)) => decorator::run_inside(decorations, poll),
                Some(Err(panic)) => Err(std::mem::take(panic)),
            }
        });
        INHERITED.set(outer);
        polled.flatten()
    }

    fn take_arguments(&mut self) -> Option<String> {
        self.extras.as_mut()?.arguments.take()
    }
}
