//! Finds out, where the concrete type is known, whether a value is a future.
//!
//! As in `probe`, each tier derefs to the next, so method lookup stops at the first whose bounds hold.

use std::future::{Ready, ready};
use std::marker::PhantomData;
use std::ops::Deref;

use tokio::task::{JoinError, JoinHandle};

use crate::report::{ErrorValue, TaskError};
use crate::run::state::Inject;
use crate::task::TaskHandle;

type Finished = Result<(), ErrorValue>;

pub fn shape<T>(_: &T) -> Special<T> {
    Special(Wrapped(Lazy(Nested(Plain(PhantomData)))))
}

pub struct Special<T>(Wrapped<T>);
pub struct Wrapped<T>(Lazy<T>);
pub struct Lazy<T>(Nested<T>);
pub struct Nested<T>(Plain<T>);
pub struct Plain<T>(PhantomData<T>);

macro_rules! falls_back {
    ($($tier:ident => $next:ident),*) => {
        $(impl<T> Deref for $tier<T> {
            type Target = $next<T>;

            fn deref(&self) -> &$next<T> {
                &self.0
            }
        })*
    };
}

falls_back!(Special => Wrapped, Wrapped => Lazy, Lazy => Nested, Nested => Plain);

/// A future whose work goes on whether or not it is awaited, or a value that holds one.
pub trait UnderWay {}
impl<T> UnderWay for TaskHandle<T> {}
impl<T> UnderWay for JoinHandle<T> {}
impl<T> UnderWay for tokio::sync::oneshot::Receiver<T> {}
impl<T: UnderWay> UnderWay for Option<T> {}
impl<T: UnderWay> UnderWay for Vec<T> {}
impl<T: UnderWay, E> UnderWay for Result<T, E> {}

/// The handle of a task, whose value is judged as the body's own would be.
pub trait Handle: Future<Output = Result<Self::Value, Self::Error>> {
    type Value;
    type Error: std::error::Error + Send + 'static;
}

impl<T> Handle for TaskHandle<T> {
    type Value = T;
    type Error = TaskError;
}

impl<T> Handle for JoinHandle<T> {
    type Value = T;
    type Error = JoinError;
}

// `finisher` says how to get from a job's or a durable task's value to its result.

pub struct AwaitHandle;
pub struct AwaitFuture;
pub struct TakeValue;

impl<T: Handle> Special<T> {
    pub fn finisher(&self) -> AwaitHandle {
        AwaitHandle
    }
}

impl AwaitHandle {
    pub async fn finish<T: Handle>(
        self,
        handle: T,
        judge: impl FnOnce(T::Value) -> Finished,
    ) -> Finished {
        judge(handle.await.map_err(ErrorValue::error)?)
    }
}

impl AwaitFuture {
    pub async fn finish<T: IntoFuture>(
        self,
        future: T,
        judge: impl FnOnce(T::Output) -> Finished,
    ) -> Finished {
        judge(future.await)
    }
}

impl TakeValue {
    pub fn finish<T>(self, value: T, judge: impl FnOnce(T) -> Finished) -> Ready<Finished> {
        ready(judge(value))
    }
}

// `verdict` says whether the value is a future that nobody will poll. `deep_verdict` also looks
// inside up to two of `Result`, `Option` and `Vec`, for a body that has no caller to take it out.

pub struct Done;
pub struct UnpolledFuture;

#[diagnostic::on_unimplemented(
    message = "this function returns a future that nothing would await",
    label = "its run would count as done before the future has begun",
    note = "write `async fn`, and `.await` the future inside it"
)]
pub trait IsDone {}
#[diagnostic::do_not_recommend]
impl IsDone for Done {}

#[inline]
pub fn is_done(_: impl IsDone) {}

impl<T: UnderWay> Special<T> {
    pub fn verdict(&self) -> Done {
        Done
    }

    pub fn deep_verdict(&self) -> Done {
        Done
    }
}

/// A type with this trait holds a future directly.
pub trait HoldsFuture {}
impl<T: IntoFuture, E> HoldsFuture for Result<T, E> {}
impl<T: IntoFuture> HoldsFuture for Option<T> {}
impl<T: IntoFuture> HoldsFuture for Vec<T> {}
/// Unless the future is `Unpin`, its box cannot be awaited as it is.
impl<T: ?Sized + Future> HoldsFuture for Box<T> {}

macro_rules! unpolled {
    ($([$($generics:tt)*] $type:ty),*) => {
        $(impl<$($generics)*> $type {
            pub fn deep_verdict(&self) -> UnpolledFuture {
                UnpolledFuture
            }
        })*
    };
}

unpolled!(
    [T: HoldsFuture] Wrapped<T>,
    [T: HoldsFuture, E] Nested<Result<T, E>>,
    [T: HoldsFuture] Nested<Option<T>>
);

impl<T: ?Sized + Future> Nested<Box<T>> {
    pub fn verdict(&self) -> UnpolledFuture {
        UnpolledFuture
    }
}

impl<T: IntoFuture> Lazy<T> {
    pub fn finisher(&self) -> AwaitFuture {
        AwaitFuture
    }

    pub fn verdict(&self) -> UnpolledFuture {
        UnpolledFuture
    }

    pub fn deep_verdict(&self) -> UnpolledFuture {
        UnpolledFuture
    }
}

impl<T> Plain<T> {
    pub fn finisher(&self) -> TakeValue {
        TakeValue
    }

    pub fn verdict(&self) -> Done {
        Done
    }

    pub fn deep_verdict(&self) -> Done {
        Done
    }

    pub fn origin(&self) -> FromCaller {
        FromCaller
    }
}

// `origin` says whether a task's argument is our `Inject`.

pub struct FromCaller;
pub struct FromState;

#[diagnostic::on_unimplemented(
    message = "an `#[async_task]` gets its arguments from its caller, so it cannot take `Inject`",
    label = "nothing would be injected here",
    note = "take the value itself, such as `db: Db`, and pass it in the call"
)]
pub trait IsPassed {}
#[diagnostic::do_not_recommend]
impl IsPassed for FromCaller {}

#[inline]
pub fn is_passed(_: impl IsPassed) {}

impl<T> Special<Inject<T>> {
    pub fn origin(&self) -> FromState {
        FromState
    }
}

/// This answers the same questions about a type, as constants. An inherent constant hides the trait's.
pub struct Returns<T>(PhantomData<T>);

impl<T: IntoFuture> Returns<T> {
    pub const IS_FUTURE: bool = true;
}

impl<T: UnderWay> Returns<T> {
    pub const IS_HANDLE: bool = true;
}

pub trait NotAFuture {
    const IS_FUTURE: bool = false;
    const IS_HANDLE: bool = false;
}

impl<T> NotAFuture for Returns<T> {}
