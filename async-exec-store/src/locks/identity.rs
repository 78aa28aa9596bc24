//! Who this replica says that it is.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::model::About;
use crate::model::units::Micros;

pub(crate) struct Identity {
    pub(crate) name: String,
    description: Mutex<Description>,
}

/// The description is too long to go with every heartbeat, so it is sent only while the store lacks it.
#[derive(Default)]
struct Description {
    about: About,
    revision: u64,
    stored_revision: Option<u64>,
}

impl Identity {
    pub(crate) fn new(name: Option<String>) -> Self {
        let default = || format!("{}:{}", gethostname::gethostname().display(), std::process::id());
        let name = name.unwrap_or_else(default);
        let about = About { name: name.clone(), ..About::default() };
        Self { name, description: Mutex::new(Description { about, ..Description::default() }) }
    }

    fn lock(&self) -> MutexGuard<'_, Description> {
        self.description.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn describe(&self, change: impl FnOnce(&mut About)) {
        let mut description = self.lock();
        change(&mut description.about);
        description.revision += 1;
    }

    /// Returns the current revision, and what the next heartbeat is to say, if anything.
    pub(super) fn about(&self, now: Micros) -> (u64, Option<String>) {
        let Description { about, revision, stored_revision } = &mut *self.lock();
        if about.started_at == 0 {
            about.started_at = now;
        }
        let json = || serde_json::to_string(about).expect("it is all text and numbers");
        (*revision, (*stored_revision != Some(*revision)).then(json))
    }

    pub(super) fn set_stored(&self, revision: Option<u64>) {
        self.lock().stored_revision = revision;
    }
}
