use syn::Meta;

use super::Options;

/// All the `#[scheduled]` attributes of one function.
#[derive(Default)]
pub(crate) struct Job {
    pub(crate) options: Options,
    pub(crate) triggers: Vec<Trigger>,
}

pub(crate) struct Trigger {
    pub(crate) options: Options,
    /// The condition of a `cfg_attr` around the trigger's attribute.
    pub(crate) condition: Option<Meta>,
}
