//! An error as one line of text.

use std::error::Error;
use std::fmt::Display;

/// A chain can be a circle.
const MOST_CAUSES: usize = 32;
const LONGEST_MESSAGE: usize = 2000;
const CUT: &str = " … ";

/// Formats `error: cause: its cause`. Many errors quote their cause, as anyhow's alternate form
/// does, so one that is already there is not repeated.
pub fn with_causes(error: impl Display, source: Option<&(dyn Error + 'static)>) -> String {
    let mut message = format!("{error:#}");
    for cause in std::iter::successors(source, |&cause| cause.source()).take(MOST_CAUSES) {
        let cause = cause.to_string();
        if !quotes(&message, &cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

/// Returns whether `cause` stands in `message` as a part of its own.
fn quotes(message: &str, cause: &str) -> bool {
    message.match_indices(cause).any(|(at, _)| {
        let (before, after) = (&message[..at], &message[at + cause.len()..]);
        !before.ends_with(char::is_alphanumeric)
            && (after.is_empty() || after.starts_with([':', ')']))
    })
}

/// Cuts from the middle, since the root cause is at the end.
pub(crate) fn shortened(mut message: String) -> String {
    if message.len() > LONGEST_MESSAGE {
        let kept = (LONGEST_MESSAGE - CUT.len()) / 2;
        let middle =
            message.floor_char_boundary(kept)..message.ceil_char_boundary(message.len() - kept);
        message.replace_range(middle, CUT);
    }
    message.shrink_to_fit();
    message
}
