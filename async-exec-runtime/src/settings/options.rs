//! Reading options from an attribute or from a section of the settings, in the same way.

use async_exec_core::{ParseError, options, parse_duration};

use super::Settings;
use crate::task::attempts::Attempts;

/// An attribute's options as written, placeholders unresolved.
pub(crate) type Literals = &'static [(&'static str, &'static str)];

pub(crate) enum Options<'a> {
    /// With the function's description, for messages.
    Attribute(&'a Settings, Literals, &'a str),
    /// With the section's key.
    Section(&'a Settings, String),
}

impl Options<'_> {
    /// A bad value is recorded as a fault.
    pub(crate) fn get<T>(
        &self,
        option: &str,
        parse: impl FnOnce(&str) -> Result<T, ParseError>,
    ) -> Option<T> {
        match self {
            Self::Section(settings, section) => {
                settings.get(&format!("{section}.{}", option.replace('_', "-")), parse)
            }
            Self::Attribute(settings, literals, subject) => {
                let (_, text) = literals.iter().find(|(name, _)| *name == option)?;
                let parsed = settings.resolve(text).and_then(|value| parse(&value));
                let fault = |error| {
                    settings.fault(subject, format_args!("`{option} = \"{text}\"`: {error}"))
                };
                parsed.map_err(fault).ok()
            }
        }
    }

    /// Whether the option has a value, good or bad.
    pub(crate) fn is_given(&self, option: &str) -> bool {
        self.get(option, |_| Ok(())).is_some()
    }

    /// Overwrites `target` if the option is given.
    pub(crate) fn set<T, U: From<T>>(
        &self,
        target: &mut U,
        option: &str,
        parse: impl FnOnce(&str) -> Result<T, ParseError>,
    ) {
        if let Some(value) = self.get(option, parse) {
            *target = value.into();
        }
    }

    pub(crate) fn attempts(&self, Attempts { mut timeout, mut retry }: Attempts) -> Attempts {
        self.set(&mut timeout, "timeout", options::period);
        retry = self.get("retries", options::count).map_or(retry, |n| retry.with_retries(n as u32));
        retry = self.get("retry_delay", parse_duration).map_or(retry, |d| retry.delay(d));
        retry = self.get("retry_jitter", parse_duration).map_or(retry, |d| retry.jitter(d));
        retry = self.get("retry_max_delay", parse_duration).map_or(retry, |d| retry.max_delay(d));
        retry = self
            .get("retry_multiplier", options::multiplier)
            .map_or(retry, |m| retry.multiplier(m));
        Attempts { timeout, retry }
    }
}
