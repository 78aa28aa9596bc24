//! The banner: this replica's health, and what else needs an operator.

use maud::{Markup, html};

use super::words::counted;

pub(super) struct Verdict {
    pub(super) reasons: Vec<String>,
    pub(super) warnings: Vec<String>,
    /// These do not count against `health`, but an operator should see them first too.
    pub(super) failing_jobs: usize,
    pub(super) dead_tasks: u64,
    pub(super) paused_names: usize,
}

impl Verdict {
    /// With its class.
    pub(super) fn title(&self) -> (&'static str, &'static str) {
        match (self.reasons.is_empty(), self.warnings.is_empty()) {
            (false, _) => ("Unhealthy", "bad"),
            (true, false) => ("Needs attention", "warn"),
            (true, true) => ("Healthy", "good"),
        }
    }

    pub(super) fn banner(&self) -> Markup {
        let (title, class) = self.title();
        html! {
            div #health .banner.(class) {
                strong { (title) }
                @if class == "good" {
                    span { "The scheduler is running and no job is overdue." }
                } @else {
                    ul { @for finding in self.reasons.iter().chain(&self.warnings) { li { (finding) } } }
                }
                span .pointers {
                    @if self.failing_jobs > 0 {
                        a .tag.bad href="?show=failing#jobs" data-key="failing jobs" { (counted(self.failing_jobs as u64, "failing job")) }
                    }
                    @if self.dead_tasks > 0 {
                        a .tag.bad href="?state=dead#durable" data-key="dead tasks" { (counted(self.dead_tasks, "dead task")) }
                    }
                    @if self.paused_names > 0 {
                        a .tag.warn href="?#task-names" data-key="paused names" { (counted(self.paused_names as u64, "paused task name")) }
                    }
                }
            }
        }
    }
}
