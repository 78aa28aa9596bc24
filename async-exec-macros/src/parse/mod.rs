//! From tokens to syntax. Nothing here knows what an option means.

mod errors;
mod function;
pub(crate) mod grouping;
mod occurrences;
mod options;
pub(crate) mod types;

pub(crate) use self::errors::Errors;
pub(crate) use self::function::Function;
pub(crate) use self::occurrences::{Occurrence, take_occurrences};
pub(crate) use self::options::{Written, each_option, literal_text, options_of};
