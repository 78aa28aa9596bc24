use std::error::Error;
use std::fmt;

/// The store's own error, in a form that does not name the store's crate.
#[derive(Debug)]
pub struct StoreFailure(Box<dyn Error + Send + Sync>);

impl StoreFailure {
    #[doc(hidden)]
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(error.into())
    }

    /// Returns the error as the store gave it, such as a `StoreError`.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

impl fmt::Display for StoreFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for StoreFailure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}
