//! Keys and variables that were meant for us, and that nothing has read.
//!
//! There is no list of valid keys: start-up asks for every one, and each request is recorded.

use std::collections::HashSet;

use async_exec_core::suggest;

use super::Settings;
use super::keys::{self, OUR_SECTIONS, squashed};
use super::source::Setting;

/// Boot has these, and they mean nothing here.
const WITHOUT_EFFECT: &[&str] = &[
    "task.execution.mode",
    "task.execution.propagate-context",
    "task.execution.pool.shutdown.accept-tasks-after-context-close",
    "task.execution.simple.cancel-remaining-tasks-on-close",
];

/// A key outside our sections counts as a typo if it is within this many edits of one of ours.
const MAX_EDITS: usize = 2;

impl Settings {
    /// Accepts every key of a section that another role of the same service reads.
    pub(crate) fn ignore_section(&self, section: &str) {
        let names = self.sources.iter().flat_map(|source| source.starting_with(section));
        self.used.borrow_mut().extend(names.map(|(name, _)| name.to_owned()));
    }

    /// This must be called last, once every valid key has been asked for.
    pub(crate) fn reject_unknown_keys(&self) {
        for setting in WITHOUT_EFFECT.iter().filter_map(|key| self.find(key)) {
            self.warn(format!("{setting} has no effect here"));
        }
        let (valid, used) = (self.valid_keys.borrow(), self.used.borrow());
        let valid = Vec::from_iter(valid.iter().map(String::as_str));
        let used_variables = HashSet::<String>::from_iter(used.iter().map(|name| squashed(name)));
        for source in &self.sources {
            for (name, setting) in source.given() {
                if !source.is_environment {
                    if !used.contains(name) {
                        self.check_key(name, setting, &valid);
                    }
                } else if ![name, without_spring(name)]
                    .iter()
                    .any(|&name| used_variables.contains(name))
                {
                    self.check_variable(name, setting, &valid);
                }
            }
        }
    }

    fn check_key(&self, name: &str, Setting { key, place, .. }: &Setting, valid: &[&str]) {
        let name = name.strip_prefix("spring.").unwrap_or(name);
        if !name.starts_with("task.") {
            return;
        }
        let nearest = suggest::nearest(name, valid.iter().copied());
        let is_ours = keys::is_ours(name);
        let near = nearest.filter(|&(_, edits)| edits <= MAX_EDITS + usize::from(is_ours));
        if near.is_none() && !is_ours {
            return;
        }
        // The right option may stand in the wrong section.
        let option = |key: &str| suggest::relaxed(key.rsplit('.').next().unwrap_or(key));
        let namesakes = valid.iter().copied().filter(|known| option(known) == option(name));
        let hint = near.or_else(|| suggest::nearest(name, namesakes));
        let hint = hint.map(|(nearest, _)| format!("; the nearest valid key is `{nearest}`"));
        self.fault(place, format_args!("unknown key `{key}`{}", hint.unwrap_or_default()));
    }

    /// The environment is shared with other programs, so a section's name alone claims nothing.
    fn check_variable(&self, name: &str, Setting { key, place, .. }: &Setting, valid: &[&str]) {
        let short = without_spring(name);
        let Some(section) =
            OUR_SECTIONS.iter().find(|section| short.starts_with(&squashed(section)))
        else {
            return;
        };
        let mut is_meant_for_us = short != name;
        let mut slips = Vec::new();
        for known in valid.iter().filter(|known| keys::is_within(known, section)) {
            let (parent, option) = known.rsplit_once('.').unwrap_or_default();
            let (variable, option) = (as_variable(known), squashed(option));
            let edits = suggest::nearest(short, [&*variable]).unwrap_or_default().1;
            if edits <= (option.len() / 4).clamp(1, 3) {
                slips.push((edits, variable));
            }
            is_meant_for_us |= short.ends_with(&option)
                || (parent != *section && short.starts_with(&squashed(parent)));
        }
        if let Some((_, nearest)) = slips.iter().min() {
            self.fault(place, format_args!("unknown variable `{key}`; did you mean `{nearest}`?"));
        } else if is_meant_for_us {
            self.warn(format!("the variable `{key}` is not a setting of async-exec"));
        }
    }
}

fn without_spring(variable: &str) -> &str {
    variable.strip_prefix("spring").unwrap_or(variable)
}

fn as_variable(key: &str) -> String {
    key.to_uppercase().replace('.', "_").replace('-', "")
}
