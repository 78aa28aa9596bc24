//! One place that settings come from: a file's document, the environment or the builder.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use super::keys::{self, canonical, squashed};
use crate::report::Faults;

/// Keys and values, as written.
pub(super) type Pairs = Vec<(String, String)>;

pub(super) const UNFILLED: &str =
    "Maven has not filled in this `@…@` placeholder; write the value in its place";

/// A setting displays as its key and place, never as its value.
#[derive(Clone)]
pub(super) struct Setting {
    /// The key is kept as it was written.
    pub(super) key: String,
    pub(super) value: String,
    pub(super) place: Rc<str>,
}

impl Setting {
    /// Compose and Helm leave a variable blank if it was not set. A blank setting hides no other source.
    pub(super) fn is_blank(&self) -> bool {
        self.value.trim().is_empty()
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` in {}", self.key, self.place)
    }
}

/// Returns whether the value is like `@project.version@`, which Maven replaces when it builds.
pub(super) fn is_unfilled(value: &str) -> bool {
    let name = value.trim().strip_prefix('@').and_then(|rest| rest.strip_suffix('@'));
    name.is_some_and(|name| !name.is_empty() && !name.contains([' ', '@']))
}

#[derive(Clone, Default)]
pub(super) struct Source {
    /// The map's key is the canonical key, or the squashed name in the environment.
    settings: BTreeMap<String, Setting>,
    pub(super) is_environment: bool,
}

impl Source {
    pub(super) fn document(place: &str, pairs: Pairs, faults: &mut Faults) -> Self {
        let (mut source, place) = (Self::default(), Rc::<str>::from(place));
        for (key, value) in pairs {
            let (name, new) = (canonical(&key), Setting { key, value, place: Rc::clone(&place) });
            if let Some(old) = source.settings.get(&name).filter(|_| keys::is_ours(&name))
                && (old.key != new.key && old.value != new.value)
                && !(old.is_blank() || new.is_blank())
            {
                let (old, new) = (&old.key, &new.key);
                faults.add(&place, format_args!("`{old}` and `{new}` are one key with two values"));
            }
            source.put(name, new);
        }
        source
    }

    pub(super) fn environment() -> Self {
        let mut variables: Pairs = std::env::vars_os()
            .map(|(key, value)| (key.to_string_lossy().into(), value.to_string_lossy().into()))
            .collect();
        // The variables are sorted so that, as in Boot, `…CORESIZE` wins over the other spellings.
        variables.sort_by(|a, b| b.0.cmp(&a.0));
        Self { is_environment: true, ..Self::of("the environment", variables, squashed) }
    }

    pub(super) fn properties(pairs: Pairs) -> Self {
        Self::of("`builder().property`", pairs, canonical)
    }

    fn of(place: &str, pairs: Pairs, name: fn(&str) -> String) -> Self {
        let (mut source, place) = (Self::default(), Rc::<str>::from(place));
        for (key, value) in pairs {
            source.put(name(&key), Setting { key, value, place: Rc::clone(&place) });
        }
        source
    }

    fn put(&mut self, name: String, setting: Setting) {
        if !(setting.is_blank() && self.settings.contains_key(&name)) {
            self.settings.insert(name, setting);
        }
    }

    /// Returns the names that a canonical key can have here, the strongest first.
    fn names(&self, name: &str) -> Vec<String> {
        match (self.is_environment, keys::is_ours(name)) {
            (false, _) => vec![name.to_owned()],
            (true, false) => vec![squashed(name)],
            (true, true) => vec![format!("spring{}", squashed(name)), squashed(name)],
        }
    }

    /// Returns the settings for a canonical key, blank ones included, the strongest first.
    pub(super) fn get<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Setting> + use<'a> {
        self.names(name).into_iter().filter_map(|name| self.settings.get(&name))
    }

    /// Returns the key itself, and then `key[0]`, `key[1]` and so on.
    pub(super) fn list(&self, name: &str) -> Vec<&Setting> {
        let items = (0..).map_while(|index| self.get(&format!("{name}[{index}]")).next());
        self.get(name).chain(items).collect()
    }

    /// Returns the settings whose canonical key starts with `prefix`.
    pub(super) fn starting_with(&self, prefix: &str) -> impl Iterator<Item = (&str, &Setting)> {
        self.names(prefix).into_iter().flat_map(|prefix| {
            let from = self.settings.range(prefix.clone()..);
            from.take_while(move |(name, _)| name.starts_with(&prefix))
                .map(|(name, setting)| (name.as_str(), setting))
        })
    }

    /// Returns the settings that have a value, each under the name that it has in this source.
    pub(super) fn given(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.starting_with("").filter(|(_, setting)| !setting.is_blank())
    }
}
