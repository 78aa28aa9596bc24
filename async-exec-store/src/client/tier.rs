//! Which durable tasks the settings give to this replica.

use async_exec_core::suggest;
use async_exec_runtime::spi::StoreSettings;

use crate::worker::all_definitions;

/// Each item is a stored name, or the start of some and a `*`.
#[derive(Clone, Default)]
pub(super) struct Tier {
    only: Option<Vec<String>>,
    except: Option<Vec<String>>,
}

fn matches(item: &str, name: &str) -> bool {
    item.strip_suffix('*').map_or(item == name, |start| name.starts_with(start))
}

/// A misspelt item would leave tasks waiting for ever, or run them in the wrong place.
fn known(item: &str) -> Result<String, String> {
    let mut names = Vec::from_iter(all_definitions().map(|task| task.signature.name));
    if item == "*" || names.iter().any(|name| matches(item, name)) {
        return Ok(item.to_owned());
    }
    names.sort_unstable();
    names.dedup();
    Err(format!("there is no durable task `{item}`{}", suggest::hint(item, &names)))
}

impl Tier {
    pub(super) fn new(settings: &StoreSettings<'_>) -> Self {
        Self {
            only: settings.list("only_tasks", known),
            except: settings.list("except_tasks", known),
        }
    }

    pub(super) fn runs(&self, name: &str) -> bool {
        let names_it = |items: &Vec<String>| items.iter().any(|item| matches(item, name));
        self.only.as_ref().is_none_or(names_it) && !self.except.as_ref().is_some_and(names_it)
    }
}
