//! The banner and the tab's title.

use maud::{Markup, html};

use super::query::Show;
use crate::diagnosis::Diagnosis;
use crate::finding::Finding;
use crate::jobs::ListedJob;
use crate::words::counted;

/// Returns the verdict with its CSS class.
fn verdict(findings: &[Finding]) -> (&'static str, &'static str) {
    match findings.first() {
        Some(gravest) if gravest.is_fault => ("Unhealthy", "bad"),
        Some(_) => ("Needs attention", "warn"),
        None => ("Healthy", "good"),
    }
}

pub(super) fn title(findings: &[Finding]) -> String {
    let verdict = verdict(findings).0;
    match findings {
        [] => verdict.to_owned(),
        [only] => format!("{verdict}: {}", only.text),
        [first, others @ ..] => format!("{verdict}: {}, and {} more", first.text, others.len()),
    }
    .replace('`', "")
}

/// A pause is somebody's decision, so it is pointed to and needs no attention.
pub(super) fn banner(findings: &[Finding], jobs: &[ListedJob<'_>], store: &Diagnosis) -> Markup {
    let (verdict, class) = verdict(findings);
    let paused_jobs = jobs.iter().filter(|job| Show::Paused.admits(job)).count() as u64;
    let paused_names = store.queues.values().filter(|queue| queue.is_paused).count() as u64;
    html! {
        div #health .banner.(class) {
            strong { (verdict) }
            @if findings.is_empty() {
                span { "Nothing that this replica can see needs a person." }
            } @else {
                ul { @for finding in findings { li data-key=(finding.link) { a href=(finding.link) { @for (part, at) in finding.text.split('`').zip(0..) { @if at % 2 == 1 { b { (part) } } @else { (part) } } } } } }
            }
            span .pointers {
                @if paused_jobs > 0 {
                    a .tag.warn href="?show=paused#jobs" data-key="paused jobs" { (counted(paused_jobs, "paused job")) }
                }
                @if paused_names > 0 {
                    a .tag.warn href="?#task-names" data-key="paused names" { (counted(paused_names, "paused task name")) }
                }
            }
        }
    }
}
