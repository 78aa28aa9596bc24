//! What the page's address says, and links that change a part of that.

use serde::{Deserialize, Serialize};

use super::job::Show;
use crate::json::tasks::Filter;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct PageQuery {
    #[serde(skip_serializing)]
    pub(super) asset: Option<Asset>,
    /// The search among jobs, which of those to show, and their page.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) q: String,
    pub(super) show: Option<Show>,
    pub(super) page: Option<usize>,
    /// The same for durable tasks.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) name: String,
    pub(super) state: Option<Filter>,
    pub(super) before: Option<i64>,
    /// The task that is open.
    pub(super) task: Option<i64>,
    /// How the names of stored schedules begin, and the first of their page.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) schedule: String,
    pub(super) from: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Asset {
    Style,
    Script,
}

impl PageQuery {
    pub(super) fn link(&self, change: impl FnOnce(&mut Self)) -> String {
        let mut changed = self.clone();
        change(&mut changed);
        format!("?{}", serde_urlencoded::to_string(changed).expect("its fields are plain values"))
    }
}
