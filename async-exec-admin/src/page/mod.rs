//! The page. It is rendered here, where maud escapes every value; its script only fetches it again
//! and swaps the parts marked `data-live`.
//!
//! Every link is a bare query string, which resolves under any prefix, with or without a trailing
//! slash, and behind a proxy that rewrites the path.

mod chart;
mod executors;
mod failures;
mod job_list;
mod job_row;
pub(crate) mod words;

use async_exec_runtime::{JobHandle, JobStatus};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Response};
use chrono::{DateTime, Utc};
use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;

use self::job_list::{JobList, Show};
use crate::access::Controls;
use crate::problem::Problem;
use crate::{Context, Shared, health, store};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PageQuery {
    asset: Option<Asset>,
    q: String,
    show: Show,
    page: usize,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Asset {
    Style,
    Script,
}

/// What all parts of one rendering share.
struct View<'a> {
    context: &'a Context,
    controls: Controls,
    now: DateTime<Utc>,
}

pub(crate) async fn serve(
    State(context): Shared,
    query: Result<Query<PageQuery>, QueryRejection>,
    request: Parts,
) -> Result<Response, Problem> {
    let Query(query) = query?;
    let (content_type, text) = match query.asset {
        Some(Asset::Style) => ("text/css; charset=utf-8", include_str!("style.css")),
        Some(Asset::Script) => ("text/javascript; charset=utf-8", include_str!("script.js")),
        None => {
            let page = render(&context, &query, context.access.controls_for(&request)).await;
            return Ok(Html(page.into_string()).into_response());
        }
    };
    Ok(([(header::CONTENT_TYPE, content_type)], text).into_response())
}

async fn render(context: &Context, query: &PageQuery, controls: Controls) -> Markup {
    let ping = store::ping(&context.handle).await;
    let durable = match &ping {
        Ok(()) => store::durable(&context.handle, failures::DEAD_TASKS).await,
        Err(why) => Err(why.clone()),
    };
    let jobs: Vec<JobStatus> = context.handle.jobs().iter().map(JobHandle::status).collect();
    let reasons = health::reasons(context, &jobs, ping);
    let warnings = health::warnings(context, &jobs);
    let view = View { context, controls, now: Utc::now() };
    let list = JobList::new(&view, &jobs, query);
    let dead = durable.as_ref().ok().and_then(Option::as_ref).map_or(0, |found| found.backlog.dead);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (if reasons.is_empty() { "Healthy" } else { "Unhealthy" }) " · async-exec" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="?asset=style";
                script src="?asset=script" defer {}
                noscript { meta http-equiv="refresh" content="10"; }
            }
            body {
                (masthead(&view))
                main {
                    p #offline .banner.bad role="alert" hidden {}
                    (verdict(&reasons, &warnings, list.failing(), dead))
                    (executors::section(&view))
                    (list.section())
                    div #trouble .columns data-live {
                        (failures::durable(&view, durable))
                        (failures::recent(&view))
                    }
                }
                p #notice role="status" {}
            }
        }
    }
}

fn masthead(view: &View<'_>) -> Markup {
    html! {
        header .masthead {
            h1 { "async-exec" }
            span #clock .dim data-live { (view.now.format("%H:%M:%S UTC")) }
            @match view.controls {
                Controls::Hidden => span .tag { "read-only" },
                Controls::NeedToken => input #token type="password" autocomplete="off"
                    placeholder="Token for controls" aria-label="Token for controls";,
                Controls::Allowed => {},
            }
        }
    }
}

/// Failing jobs and dead tasks do not fail `health`, but an operator should see them first too.
fn verdict(reasons: &[String], warnings: &[String], failing: usize, dead: u64) -> Markup {
    let failing_jobs = words::counted(failing as u64, "failing job");
    let dead_tasks = words::counted(dead, "dead task");
    html! {
        div #health data-live {
            div .banner.good[reasons.is_empty()].bad[!reasons.is_empty()] {
                @if reasons.is_empty() {
                    strong { "Healthy" }
                    span { "The scheduler is running and no job is overdue." }
                } @else {
                    strong { "Unhealthy" }
                    ul { @for reason in reasons { li { (reason) } } }
                }
                span .pointers {
                    @for warning in warnings { span .tag.warning { (warning) } }
                    @if failing > 0 {
                        a .tag.bad href="?show=failing#jobs" { (failing_jobs) }
                    }
                    @if dead > 0 { a .tag.bad href="#durable" { (dead_tasks) } }
                }
            }
        }
    }
}

impl View<'_> {
    /// `path` is from the router's root, and `done` is what the page says on success.
    fn button(&self, label: &str, subject: &str, path: &str, done: &str) -> Markup {
        html! {
            @if self.controls != Controls::Hidden {
                button type="button" data-post=(path) data-done={ (subject) ": " (done) }
                    aria-label={ (label) " " (subject) } { (label) }
            }
        }
    }

    /// "in 5m" or "5m ago", with the exact time as a tooltip.
    fn time(&self, time: DateTime<Utc>) -> Markup {
        html! {
            time datetime=(time.to_rfc3339()) title=(time.format("%F %T UTC")) {
                (words::relative(time, self.now))
            }
        }
    }
}
