use std::fmt;
use std::panic::Location;

/// Everything that is wrong with the configuration, in one message.
#[derive(Clone)]
pub struct EnableError(Vec<String>);

impl EnableError {
    pub(crate) fn one(fault: impl Into<String>) -> Self {
        Self(vec![fault.into()])
    }
}

impl fmt::Display for EnableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("async-exec could not be enabled:")?;
        self.0.iter().try_for_each(|fault| write!(f, "\n  - {fault}"))
    }
}

/// This prints the same as `Display`, since `main` and `unwrap` show the `Debug` form.
impl fmt::Debug for EnableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for EnableError {}

/// Collects faults, so that one start-up shows them all.
#[derive(Default)]
pub(crate) struct Faults(pub(crate) Vec<String>);

impl Faults {
    pub(crate) fn add(&mut self, subject: impl fmt::Display, fault: impl fmt::Display) {
        let fault = format!("{subject}: {fault}");
        if !self.0.contains(&fault) {
            self.0.push(fault);
        }
    }

    pub(crate) fn check(&mut self) -> Result<(), EnableError> {
        if self.0.is_empty() { Ok(()) } else { Err(EnableError(std::mem::take(&mut self.0))) }
    }
}

pub(crate) fn subject(kind: &str, name: &str, location: &Location<'_>) -> String {
    format!("{kind} `{name}` ({location})")
}

/// Why a change to a running instance was refused. Nothing has changed.
#[derive(Clone, Debug)]
pub struct ControlError {
    message: String,
}

impl ControlError {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }
}

impl fmt::Display for ControlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ControlError {}
