use std::fmt;

/// Text that is not a valid cron expression, zone, duration or option value. The message names
/// the faulty part and what would be valid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError(Box<str>);

impl ParseError {
    pub(crate) fn new(message: impl Into<Box<str>>) -> Self {
        Self(message.into())
    }

    #[doc(hidden)]
    pub fn with_hint(self, hint: &str) -> Self {
        Self::new(format!("{self}; {hint}"))
    }

    pub(crate) fn check_length(what: &str, text: &str, limit: usize) -> Result<(), Self> {
        let length = text.len();
        if length > limit {
            return Err(Self::new(format!("{what} is {length} bytes long; the limit is {limit}")));
        }
        Ok(())
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ParseError {}
