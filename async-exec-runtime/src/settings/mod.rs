//! Settings from files, the environment and the builder, under Boot's relaxed names.
//!
//! There is no list of valid keys. Every key that start-up asks for is recorded, and a key under
//! `task.` that nobody asked for is a misspelling of the nearest one that somebody did.

mod files;
mod options;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use async_exec_core::{ParseError, placeholder, suggest};

pub(crate) use self::options::{Literals, Options};
use crate::report::{Faults, log};

/// Boot has these, and they mean nothing here.
const WITHOUT_EFFECT: &[&str] = &[
    "task.execution.mode",
    "task.execution.propagate-context",
    "task.execution.pool.shutdown.accept-tasks-after-context-close",
    "task.execution.simple.cancel-remaining-tasks-on-close",
];

/// The environment is shared with other programs, so only these prefixes are taken to mean us.
const OUR_VARIABLES: &[&str] = &["taskexecution", "taskscheduling", "taskexecutors", "taskjobs"];

struct Setting {
    /// As it was written.
    key: String,
    value: String,
    source: String,
}

impl Setting {
    /// As Compose and Helm leave a variable that was not set. It hides no other source.
    fn is_blank(&self) -> bool {
        self.value.trim().is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Settings {
    files: BTreeMap<String, Setting>,
    environment: BTreeMap<String, Setting>,
    properties: BTreeMap<String, Setting>,
    /// By canonical form.
    asked: RefCell<HashMap<String, String>>,
    pub(crate) faults: RefCell<Faults>,
}

fn put(source: &mut BTreeMap<String, Setting>, name: String, setting: Setting) {
    if !(setting.is_blank() && source.contains_key(&name)) {
        source.insert(name, setting);
    }
}

fn canonical(key: &str) -> String {
    let key = suggest::relaxed(&key.replace("::", "-"));
    key.strip_prefix("spring.").unwrap_or(&key).to_owned()
}

/// A variable cannot tell a dot from a dash, so both are dropped.
fn squashed(variable: &str) -> String {
    let variable = variable.to_lowercase();
    suggest::relaxed(variable.strip_prefix("spring_").unwrap_or(&variable)).replace('.', "")
}

impl Settings {
    /// With no `files` named, those in the working directory are read. The test kit is `isolated`.
    pub(crate) fn load(files: &[PathBuf], properties: &[(String, String)], isolated: bool) -> Self {
        let mut settings = Self::default();
        let found =
            if files.is_empty() && !isolated { files::in_working_directory() } else { Vec::new() };
        for path in found.iter().chain(files) {
            let source = path.display().to_string();
            match files::read(path) {
                Ok(pairs) => settings.add_file(&source, pairs),
                Err(fault) => settings.fault(source, fault),
            }
        }
        // Sorted so that, as in Boot, `SPRING_…CORESIZE` wins over the other spellings.
        let mut variables: Vec<(String, String)> = (std::env::vars_os().filter(|_| !isolated))
            .map(|(key, value)| (key.to_string_lossy().into(), value.to_string_lossy().into()))
            .collect();
        variables.sort_by(|a, b| b.0.cmp(&a.0));
        for (key, value) in variables {
            let setting = Setting { key, value, source: "the environment".to_owned() };
            put(&mut settings.environment, squashed(&setting.key), setting);
        }
        for (key, value) in properties.iter().cloned() {
            let setting = Setting { key, value, source: "`builder().property`".to_owned() };
            put(&mut settings.properties, canonical(&setting.key), setting);
        }
        settings
    }

    fn add_file(&mut self, source: &str, pairs: Vec<(String, String)>) {
        for (key, value) in pairs {
            let (name, source) = (canonical(&key), source.to_owned());
            if let Some(earlier) = self.files.get(&name)
                && name.starts_with("task.")
                && (earlier.source == source && earlier.key != key && earlier.value != value)
            {
                let other = &earlier.key;
                self.fault(
                    &source,
                    format_args!("`{other}` and `{key}` are one key with two values"),
                );
            }
            put(&mut self.files, name, Setting { key, value, source });
        }
    }

    pub(crate) fn fault(&self, subject: impl std::fmt::Display, fault: impl std::fmt::Display) {
        self.faults.borrow_mut().add(subject, fault);
    }

    fn find(&self, key: &str) -> Option<&Setting> {
        let name = canonical(key);
        let by_rank = [
            self.properties.get(&name),
            self.environment.get(&squashed(&name)),
            self.files.get(&name),
        ];
        let setting = by_rank.into_iter().flatten().find(|setting| !setting.is_blank());
        self.asked.borrow_mut().insert(name, key.replace("::", "-"));
        if let Some(Setting { key, value, source }) = setting
            && value.contains(char::REPLACEMENT_CHARACTER)
        {
            self.fault(format_args!("`{key}` in {source}"), "its value is not valid UTF-8");
        }
        setting
    }

    /// Whether any source may have a key under this one.
    pub(crate) fn mentions(&self, section: &str) -> bool {
        let has = |source: &BTreeMap<String, Setting>, prefix: String| {
            source.range(prefix.clone()..).next().is_some_and(|(key, _)| key.starts_with(&prefix))
        };
        let name = canonical(section);
        has(&self.environment, squashed(&name))
            || has(&self.files, name.clone())
            || has(&self.properties, name)
    }

    pub(crate) fn resolve(&self, text: &str) -> Result<String, ParseError> {
        placeholder::resolve(text, &mut |key| self.find(key).map(|setting| setting.value.clone()))
    }

    /// A bad value is recorded as a fault. An empty one counts as unset.
    pub(crate) fn get<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, ParseError>,
    ) -> Option<T> {
        let Setting { key, value, source } = self.find(key)?;
        let parsed = self.resolve(value).and_then(|value| {
            Some(value.trim()).filter(|value| !value.is_empty()).map(parse).transpose()
        });
        parsed.unwrap_or_else(|error| {
            self.fault(format_args!("`{key}` in {source}"), error);
            None
        })
    }

    /// The canonical form of each key in a file or a property, with its spelling there.
    pub(crate) fn written_keys(&self) -> impl Iterator<Item = (&str, &str)> {
        self.written().map(|(name, setting)| (&**name, &*setting.key))
    }

    fn written(&self) -> impl Iterator<Item = (&String, &Setting)> {
        self.files.iter().chain(&self.properties)
    }

    /// Call last.
    pub(crate) fn reject_unknown_keys(&self) {
        for setting in WITHOUT_EFFECT.iter().filter_map(|key| self.find(key)) {
            log::warn(format_args!("`{}` in {} has no effect here", setting.key, setting.source));
        }
        let asked = self.asked.borrow();
        let mut valid: Vec<&str> = asked.values().map(String::as_str).collect();
        valid.sort_unstable();
        for (name, Setting { key, source, .. }) in self.written() {
            if name.starts_with("task.") && !asked.contains_key(name) {
                let nearest = suggest::nearest(name, valid.iter().copied()).unwrap_or_default().0;
                self.fault(
                    source,
                    format_args!("unknown key `{key}`; the nearest valid key is `{nearest}`"),
                );
            }
        }
        let variables: Vec<String> =
            valid.iter().map(|key| key.to_uppercase().replace('.', "_").replace('-', "")).collect();
        for (name, Setting { key, source, .. }) in &self.environment {
            if !OUR_VARIABLES.iter().any(|prefix| name.starts_with(prefix)) {
                continue;
            }
            match suggest::nearest(name, variables.iter().map(String::as_str)) {
                Some((_, 0)) => {}
                // Kubernetes sets `TASK_EXECUTION_PORT` for a service of that name.
                Some((nearest, 1..=3)) if !key.ends_with("_PORT") => {
                    self.fault(
                        source,
                        format_args!("unknown variable `{key}`; did you mean `{nearest}`?"),
                    );
                }
                _ => log::warn(format_args!("the variable `{key}` is not a setting of async-exec")),
            }
        }
    }
}
