//! The values given to `Builder::state`, and how a job asks for one.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

/// An argument of a job or durable task that receives a clone of the `T` given to
/// [`Builder::state`](crate::Builder::state). If there is none, `enable()` fails.
#[derive(Clone, Copy, Debug)]
pub struct Inject<T>(pub T);

impl<T> Deref for Inject<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[doc(hidden)]
#[derive(Default)]
pub struct StateMap(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

#[doc(hidden)]
impl StateMap {
    /// Returns whether the value is the first of its type.
    pub(crate) fn insert<T: Send + Sync + 'static>(&mut self, value: T) -> bool {
        self.0.insert(TypeId::of::<T>(), Arc::new(value)).is_none()
    }

    /// Takes from `defaults` the values of the types that this map lacks.
    pub(crate) fn fall_back_on(&mut self, defaults: Self) {
        self.0 = defaults.0.into_iter().chain(self.0.drain()).collect();
    }

    /// Returns a `T`, or an `Arc<T>` that the application shares with other code.
    fn find<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        match self.0.get(&TypeId::of::<T>()) {
            Some(value) => Arc::clone(value).downcast().ok(),
            None => self.0.get(&TypeId::of::<Arc<T>>())?.downcast_ref().cloned(),
        }
    }

    pub fn shared<T: Send + Sync + 'static>(&self) -> Arc<T> {
        self.find().expect("`enable()` has checked the state")
    }

    pub fn inject<T: Clone + Send + Sync + 'static>(&self) -> Inject<T> {
        Inject(T::clone(&self.shared()))
    }
}

/// Checks for one value. The error is the name of its type.
pub type Need = fn(&StateMap) -> Result<(), &'static str>;

#[doc(hidden)]
pub fn need<T: Send + Sync + 'static>(state: &StateMap) -> Result<(), &'static str> {
    state.find::<T>().map(drop).ok_or(type_name::<T>())
}

pub(crate) fn unmet(needs: &[Need], state: &StateMap) -> Vec<String> {
    let missing = needs.iter().filter_map(|need| need(state).err());
    missing.map(|name| format!("it needs a `{name}`; pass one to `builder().state(…)`")).collect()
}
