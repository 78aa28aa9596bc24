//! Finds out, where the concrete type is known, the type of a task's value, even behind an alias.
//!
//! An inherent constant hides the trait's, and the constant then picks one of two implementations.

use std::marker::PhantomData;

pub struct IsResult<T>(PhantomData<T>);

impl<T, E> IsResult<Result<T, E>> {
    pub const IS_RESULT: bool = true;
}

pub trait NotAResult {
    const IS_RESULT: bool = false;
}

impl<T> NotAResult for IsResult<T> {}

/// The output of `T` if it is a future, or the `Ok` of `T` if it is a result, or else `T`.
pub struct Inner<T, const IS_FUTURE: bool, const IS_RESULT: bool>(PhantomData<T>);

pub trait Unwrap {
    type Value;
}

impl<T> Unwrap for Inner<T, false, false> {
    type Value = T;
}

impl<T: IntoFuture> Unwrap for Inner<T, true, false> {
    type Value = T::Output;
}

impl<T, E> Unwrap for Inner<Result<T, E>, false, true> {
    type Value = T;
}
