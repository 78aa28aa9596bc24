//! Settings from files, the environment and the builder, under Boot's relaxed names.

mod condition;
#[cfg(feature = "settings-files")]
mod formats;
mod keys;
mod load;
mod locations;
mod options;
mod platform;
mod profiles;
mod source;
mod unknown;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use async_exec_core::{ParseError, placeholder};

use self::keys::canonical;
pub(crate) use self::load::Inputs;
pub use self::options::Written;
pub(crate) use self::options::{Literals, Options};
use self::source::{Setting, Source, UNFILLED, is_unfilled};
use crate::report::{Faults, log};

#[derive(Default)]
pub(crate) struct Settings {
    /// The sources are in rising order of precedence, as are the profiles and the files.
    sources: Vec<Source>,
    profiles: Vec<String>,
    files: Vec<String>,
    /// Start-up has asked for these keys, in this spelling.
    valid_keys: RefCell<BTreeSet<String>>,
    /// The canonical form of the valid keys, and of the keys that placeholders have named.
    used: RefCell<HashSet<String>>,
    warned: RefCell<HashSet<String>>,
    pub(crate) faults: RefCell<Faults>,
}

impl Settings {
    pub(crate) fn fault(&self, subject: impl std::fmt::Display, fault: impl std::fmt::Display) {
        self.faults.borrow_mut().add(subject, fault);
    }

    /// Logs the message once, however often a key is read.
    fn warn(&self, message: String) {
        if self.warned.borrow_mut().insert(message.clone()) {
            log::warn(message);
        }
    }

    fn strongest_first(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().rev()
    }

    /// Returns every setting for the key, blank ones included, the strongest first.
    fn candidates(&self, key: &str) -> Vec<&Setting> {
        let name = canonical(key);
        let fallback = (!keys::is_ours(&name)).then(|| format!("spring.{name}"));
        let mut found = Vec::new();
        for name in std::iter::once(name).chain(fallback) {
            found.extend(self.strongest_first().flat_map(|source| source.get(&name)));
            self.used.borrow_mut().insert(name);
        }
        found
    }

    fn find(&self, key: &str) -> Option<&Setting> {
        let setting = self.candidates(key).into_iter().find(|setting| !setting.is_blank())?;
        if setting.value.contains(char::REPLACEMENT_CHARACTER) {
            self.fault(setting, "its value is not valid UTF-8");
        } else if is_unfilled(&setting.value) {
            self.fault(setting, UNFILLED);
        }
        Some(setting)
    }

    /// Returns whether any source may have a key under this one.
    pub(crate) fn mentions(&self, section: &str) -> bool {
        let name = canonical(section);
        self.sources.iter().any(|source| source.starting_with(&name).next().is_some())
    }

    pub(crate) fn resolve(&self, text: &str) -> Result<String, ParseError> {
        let mut blanks = Vec::new();
        let resolved = placeholder::resolve(text, &mut |key| {
            let value = self.find(key).map(|setting| setting.value.clone());
            if value.is_none() {
                blanks.extend(self.candidates(key).into_iter().next());
            }
            value
        })?;
        for setting in blanks {
            self.warn(format!("{setting} is empty, so the placeholder's default was taken"));
        }
        Ok(resolved)
    }

    /// A bad value is recorded as a fault. An empty one counts as unset.
    pub(crate) fn get<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, ParseError>,
    ) -> Option<T> {
        self.valid_keys.borrow_mut().insert(key.replace("::", "-"));
        let setting = self.find(key)?;
        let parsed = self.resolve(&setting.value).and_then(|value| {
            Some(value.trim()).filter(|value| !value.is_empty()).map(parse).transpose()
        });
        parsed.unwrap_or_else(|error| {
            self.fault(setting, error);
            None
        })
    }

    /// Reads one of our keys that has items, with commas between them or as a list. As in Boot, the
    /// strongest source replaces the whole.
    pub(crate) fn list<T>(
        &self,
        key: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Option<Vec<T>> {
        self.valid_keys.borrow_mut().insert(key.to_owned());
        let name = canonical(key);
        let lists = Vec::from_iter(self.strongest_first().map(|source| source.list(&name)));
        let longest = lists.iter().map(Vec::len).max().unwrap_or(0);
        let items = (0..longest).map(|index| format!("{name}[{index}]"));
        self.used.borrow_mut().extend(items.chain([name.clone()]));
        let mut all = Vec::new();
        for setting in lists.into_iter().find(|list| list.iter().any(|item| !item.is_blank()))? {
            let parsed =
                self.resolve(&setting.value).map_err(|why| why.to_string()).and_then(|value| {
                    let items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
                    items.map(parse).collect::<Result<Vec<_>, _>>()
                });
            all.extend(parsed.map_err(|error| self.fault(setting, error)).into_iter().flatten());
        }
        Some(all).filter(|all| !all.is_empty())
    }

    /// Returns the canonical form of each key in a file or a property, with its spelling there.
    pub(crate) fn written_keys(&self) -> impl Iterator<Item = (&str, &str)> {
        let written = self.strongest_first().filter(|source| !source.is_environment);
        written
            .flat_map(|source| source.starting_with(""))
            .map(|(name, setting)| (name, &*setting.key))
    }
}
