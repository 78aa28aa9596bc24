use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

/// A name, and where in the source it was defined.
#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) name: Cow<'static, str>,
    pub(crate) location: &'static Location<'static>,
}

/// Says which task this is. The common kinds are copied without touching a reference count.
#[derive(Clone, Debug)]
pub(crate) enum Label {
    Function(&'static Site),
    Submitted(&'static Location<'static>),
    Shared(Arc<Site>),
}

impl Label {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Function(site) => &site.name,
            Self::Submitted(_) => "submitted",
            Self::Shared(site) => &site.name,
        }
    }

    pub(crate) fn is_job_or_durable(&self) -> bool {
        matches!(self, Self::Shared(_))
    }

    pub(crate) fn location(&self) -> &'static Location<'static> {
        match self {
            Self::Function(site) => site.location,
            Self::Submitted(location) => location,
            Self::Shared(site) => site.location,
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({})", self.name(), self.location())
    }
}

/// Returns all that an attribute has registered. The linker's order is arbitrary; messages and ties
/// follow the source instead.
#[doc(hidden)]
pub fn sorted<T: inventory::Collect>(location: fn(&T) -> &Location<'static>) -> Vec<&'static T> {
    let mut all: Vec<&T> = inventory::iter::<T>().collect();
    all.sort_by_key(|item| location(item));
    all
}
