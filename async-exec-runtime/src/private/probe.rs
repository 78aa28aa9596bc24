//! Finds out, where the concrete type is known, whether a value is an `Err` and how to show it.
//!
//! Each tier derefs to the next, so method lookup stops at the first whose bounds hold.

use std::any::type_name;
use std::fmt::{Debug, Display};
use std::ops::Deref;

use crate::report::ErrorValue;
use crate::run::Describe;

pub fn probe<T>(value: &T) -> DisplayAndKeep<'_, T> {
    DisplayAndKeep(DebugAndKeep(OnlyDisplay(OnlyDebug(OnlyKeep(OnlyName(NotAResult(value)))))))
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

pub fn to_result<T>(describer: Option<Describe<T>>, value: T) -> Result<(), ErrorValue> {
    describer.map_or(Ok(()), |describe| Err(describe(value)))
}

pub fn permanent_unless(retry: bool, result: Result<(), ErrorValue>) -> Result<(), ErrorValue> {
    result.map_err(|error| ErrorValue { permanent: !retry, ..error })
}
