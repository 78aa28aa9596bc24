//! One thing that needs a person.

#[derive(Clone)]
pub(crate) struct Finding {
    pub(crate) text: String,
    /// The page has more at this query and fragment.
    pub(crate) link: String,
    /// A fault also fails `health`.
    pub(crate) is_fault: bool,
}

impl Finding {
    pub(crate) fn new(text: impl Into<String>, link: impl Into<String>) -> Self {
        Self { text: text.into(), link: link.into(), is_fault: false }
    }
}

/// Returns the address of the page with this one parameter.
pub(crate) fn link(parameter: &str, value: &str) -> String {
    format!("?{}", serde_urlencoded::to_string([(parameter, value)]).expect("both are text"))
}
