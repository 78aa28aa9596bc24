//! One thing that needs a person.

#[derive(Clone)]
pub(crate) struct Finding {
    pub(crate) text: String,
    /// Where the page has more, as a query and a fragment.
    pub(crate) link: String,
    /// It also fails `health`.
    pub(crate) is_fault: bool,
}

impl Finding {
    pub(crate) fn new(text: impl Into<String>, link: impl Into<String>) -> Self {
        Self { text: text.into(), link: link.into(), is_fault: false }
    }
}

/// The address of the page with this one parameter.
pub(crate) fn link(parameter: &str, value: &str) -> String {
    format!("?{}", serde_urlencoded::to_string([(parameter, value)]).expect("both are text"))
}
