//! The revisions and the starts that limits count.

use std::collections::HashMap;

use crate::model::Claim;
use crate::model::units::Micros;

#[derive(Default)]
pub(super) struct LimitRows {
    pub(super) revisions: HashMap<String, i64>,
    pub(super) starts: HashMap<Claim, Start>,
}

pub(super) struct Start {
    pub(super) name: String,
    pub(super) limit_key: String,
    pub(super) free_at: Micros,
}
