//! Finds out, where the concrete type is known, whether a value is an `Err` and how to show it.
//!
//! Each tier derefs to the next, so method lookup stops at the first whose bounds hold.

use std::any::type_name;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::ops::Deref;
use std::time::Duration;

use crate::report::{ErrorValue, NextTry, with_causes};
use crate::run::Describe;

pub fn probe<T>(value: &T) -> ErrorAndKeep<'_, T> {
    let rest = DebugAndKeep(OnlyDisplay(OnlyDebug(OnlyKeep(OnlyName(NotAResult(value))))));
    ErrorAndKeep(BoxedAndKeep(OnlyError(OnlyBoxed(DisplayAndKeep(rest)))))
}

pub struct NotAResult<'a, T>(&'a T);

impl<T> NotAResult<'_, T> {
    pub fn describer(&self) -> Option<Describe<T>> {
        None
    }
}

macro_rules! tier {
    ($name:ident, $next:ident, [$($bound:tt)*], |$error:ident| $describe:expr) => {
        pub struct $name<'a, T>($next<'a, T>);

        impl<'a, T> Deref for $name<'a, T> {
            type Target = $next<'a, T>;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        impl<V, E: $($bound)*> $name<'_, Result<V, E>> {
            #[inline]
            pub fn describer(&self) -> Option<Describe<Result<V, E>>> {
                let NotAResult(value): &NotAResult<'_, _> = self;
                value.is_err().then_some(|value| match value {
                    Err($error) => $describe,
                    Ok(_) => unreachable!("only an `Err` is described"),
                })
            }
        }
    };
}

fn nameless<E>() -> String {
    format!("an error of type `{}`", type_name::<E>())
}

/// A pointer to an error, such as `Box<dyn Error>`, which is no `Error` itself.
pub trait Boxed: Display {
    fn chain(&self) -> String;
}

impl<P: Deref<Target: Error> + Display> Boxed for P {
    fn chain(&self) -> String {
        with_causes(self, self.source())
    }
}

tier!(ErrorAndKeep, BoxedAndKeep, [Error + Send + 'static], |error| ErrorValue::error(error));
tier!(BoxedAndKeep, OnlyError, [Boxed + Send + 'static], |error| {
    ErrorValue::new::<E>(error.chain(), Some(Box::new(error)))
});
tier!(OnlyError, OnlyBoxed, [Error], |error| {
    ErrorValue::new::<E>(with_causes(&error, error.source()), None)
});
tier!(OnlyBoxed, DisplayAndKeep, [Boxed], |error| ErrorValue::new::<E>(error.chain(), None));
tier!(DisplayAndKeep, DebugAndKeep, [Display + Send + 'static], |error| ErrorValue::display(error));
tier!(DebugAndKeep, OnlyDisplay, [Debug + Send + 'static], |error| {
    ErrorValue::new::<E>(format!("{error:?}"), Some(Box::new(error)))
});
tier!(OnlyDisplay, OnlyDebug, [Display], |error| ErrorValue::new::<E>(format!("{error:#}"), None));
tier!(OnlyDebug, OnlyKeep, [Debug], |error| ErrorValue::new::<E>(format!("{error:?}"), None));
tier!(OnlyKeep, OnlyName, [Send + 'static], |error| {
    ErrorValue::new::<E>(nameless::<E>(), Some(Box::new(error)))
});
tier!(OnlyName, NotAResult, [Sized], |_error| ErrorValue::new::<E>(nameless::<E>(), None));

pub fn to_result<T>(
    describer: Option<Describe<T>>,
    value: T,
    next_try: NextTry,
) -> Result<(), ErrorValue> {
    describer.map_or(Ok(()), |describe| Err(ErrorValue { next_try, ..describe(value) }))
}

pub fn retry_after<V, E>(
    result: &Result<V, E>,
    wait: impl FnOnce(&E) -> Option<Duration>,
) -> NextTry {
    result.as_ref().err().and_then(wait).map_or(NextTry::BackOff, NextTry::After)
}
