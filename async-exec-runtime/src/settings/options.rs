//! Reading options from an attribute or from a section of the settings, in the same way.

use async_exec_core::ParseError;

use super::Settings;

/// An attribute's options as written, placeholders unresolved.
pub(crate) type Literals = &'static [(&'static str, Written)];

#[doc(hidden)]
#[derive(Debug)]
pub enum Written {
    Text(&'static str),
    /// Gives the constant's value as it would be written in a literal.
    Constant(fn() -> String),
}

pub(crate) enum Options<'a> {
    /// The options come from an attribute. The text describes its function, for messages.
    Attribute(&'a Settings, Literals, &'a str),
    /// The options come from the section with this key.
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
                let text = &match literals.iter().find(|(name, _)| *name == option)?.1 {
                    Written::Text(text) => text.to_owned(),
                    Written::Constant(text) => text(),
                };
                let parsed = settings.resolve(text).and_then(|value| parse(&value));
                let fault = |error| {
                    settings.fault(subject, format_args!("`{option} = \"{text}\"`: {error}"))
                };
                parsed.map_err(fault).ok()
            }
        }
    }

    /// Returns whether the option's value is a constant's, with nothing of the settings in it.
    pub(crate) fn is_constant(&self, option: &str) -> bool {
        let Self::Attribute(_, literals, _) = self else { return false };
        literals.iter().any(|(name, value)| {
            *name == option && matches!(value, Written::Constant(text) if !text().contains("${"))
        })
    }

    /// Returns whether the option has a value, good or bad.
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
}
