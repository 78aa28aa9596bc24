//! Finds out, where the concrete type is known, which part of what a task returns can be stored.
//!
//! Each tier derefs to the next, so method lookup stops at the first whose bounds hold.

use std::ops::Deref;

use serde::Serialize;

use crate::model::json;

pub fn returned<T>(value: &T) -> OkPart<'_, T> {
    OkPart(Whole(value))
}

pub struct OkPart<'a, T>(Whole<'a, T>);
pub struct Whole<'a, T>(&'a T);
pub struct Nothing;

impl<'a, T> Deref for OkPart<'a, T> {
    type Target = Whole<'a, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> Deref for Whole<'_, T> {
    type Target = Nothing;

    fn deref(&self) -> &Nothing {
        &Nothing
    }
}

impl<V: Serialize, E> OkPart<'_, Result<V, E>> {
    pub fn encode(&self) -> Option<Result<String, String>> {
        Whole(self.0.0.as_ref().ok()?).encode()
    }
}

impl<T: Serialize> Whole<'_, T> {
    /// A value that cannot be stored does not make its task fail. Its handle says why.
    pub fn encode(&self) -> Option<Result<String, String>> {
        Some(json::encode(self.0)).filter(|json| json.as_deref() != Ok("null"))
    }
}

impl Nothing {
    pub fn encode(&self) -> Option<Result<String, String>> {
        None
    }
}
