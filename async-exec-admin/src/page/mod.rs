//! The page. It is rendered here, where maud escapes every value; its script only fetches it again
//! and brings the parts marked `data-live` up to date.
//!
//! Every link is a bare query string, which resolves under any prefix, with or without a trailing
//! slash, and behind a proxy that rewrites the path.

mod chart;
mod executors;
mod facts;
mod failures;
mod job;
mod job_list;
mod job_row;
mod query;
mod replicas;
mod schedules;
mod task_row;
mod tasks;
mod verdict;
mod widgets;
pub(crate) mod words;

use async_exec_runtime::{JobHandle, JobStatus};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use chrono::{DateTime, Utc};
use maud::{DOCTYPE, Markup, html};

use self::facts::Facts;
use self::job::{ListedJob, Show};
use self::job_list::JobList;
use self::query::{Asset, PageQuery};
use self::verdict::Verdict;
use crate::access::Controls;
use crate::problem::Problem;
use crate::{Context, Shared, health};

const PER_PAGE: usize = 25;

/// What all parts of one rendering share.
struct View<'a> {
    context: &'a Context,
    query: &'a PageQuery,
    controls: Controls,
    /// The store answers, and can keep a pause.
    shares_pauses: bool,
    is_signed_in: bool,
    now: DateTime<Utc>,
}

impl View<'_> {
    fn replica_name(&self) -> Option<&str> {
        self.context
            .store
            .as_ref()
            .filter(|_| self.is_signed_in)
            .map(async_exec_store::Store::this_replica)
    }
}

pub(crate) async fn serve(
    State(context): Shared,
    query: Result<Query<PageQuery>, QueryRejection>,
    request: Parts,
) -> Response {
    let (query, complaint) = match query {
        Ok(Query(query)) => (query, None),
        Err(rejection) => (PageQuery::default(), Some(rejection.body_text())),
    };
    let (content_type, text) = match query.asset {
        Some(Asset::Style) => ("text/css; charset=utf-8", include_str!("style.css")),
        Some(Asset::Script) => (
            "text/javascript; charset=utf-8",
            concat!(include_str!("morph.js"), include_str!("script.js")),
        ),
        None => {
            if let Err(refusal) = context.access.check_read(&request) {
                let page = Html(sign_in(&context, &query, &request, &refusal).into_string());
                let challenge = (refusal.status() == StatusCode::UNAUTHORIZED)
                    .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
                return (refusal.status(), challenge, page).into_response();
            }
            let status = if complaint.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
            let page =
                render(&context, &query, context.access.controls_for(&request), complaint).await;
            return (status, Html(page.into_string())).into_response();
        }
    };
    ([(header::CONTENT_TYPE, content_type)], text).into_response()
}

/// The page for a visitor who may not read. Its script brings the rest once a token is entered.
fn sign_in(context: &Context, query: &PageQuery, request: &Parts, refusal: &Problem) -> Markup {
    let controls = context.access.controls_for(request);
    let view = View {
        context,
        query,
        controls,
        shares_pauses: false,
        is_signed_in: false,
        now: Utc::now(),
    };
    let content = html! {
        p #sign-in .banner.warn {
            @if controls == Controls::NeedToken && !request.headers.contains_key(header::AUTHORIZATION) {
                "Enter the token above to see this page."
            } @else {
                "Refused: " (refusal.message()) "."
            }
        }
    };
    document(&view, "Sign in", None, &content)
}

/// `complaint` says what was wrong with the address.
async fn render(
    context: &Context,
    query: &PageQuery,
    controls: Controls,
    complaint: Option<String>,
) -> Markup {
    let (ping, diagnosis) = health::check_store(context).await;
    let here: Vec<JobStatus> = context.handle.jobs().iter().map(JobHandle::status).collect();
    let facts = Facts::read(context, &ping, query, &here).await;
    let shared = facts.jobs.as_ref().and_then(|jobs| jobs.as_ref().ok());
    let replicas = shared.map_or(&[][..], |shared| &shared.replicas);
    let jobs = ListedJob::all(&here, shared, context.overdue_after);
    let verdict = Verdict {
        reasons: health::reasons(context, &here, ping, &diagnosis),
        warnings: health::warnings(context, &here, &diagnosis),
        failing_jobs: jobs.iter().filter(|job| job.is(Show::Failing)).count(),
        dead_tasks: facts.tasks.iter().flatten().map(|tasks| tasks.backlog.dead).sum(),
        paused_names: diagnosis.queues.values().filter(|queue| queue.is_paused).count(),
    };
    let shares_pauses = shared.is_some();
    let view =
        View { context, query, controls, shares_pauses, is_signed_in: true, now: Utc::now() };
    let content = html! {
        (verdict.banner())
        (JobList::new(&view, &jobs).section(facts.jobs.as_ref().and_then(|jobs| jobs.as_ref().err())))
        @if let Some(found) = &facts.tasks { (tasks::section(&view, found, &diagnosis.queues, replicas)) }
        @if let Some(found) = &facts.schedules { (schedules::section(&view, found)) }
        (executors::section(&view))
        div #more .columns {
            @if !replicas.is_empty() { (replicas::section(&view, replicas)) }
            (failures::recent(&view))
        }
    };
    document(&view, verdict.title().0, complaint, &content)
}

fn document(view: &View<'_>, title: &str, complaint: Option<String>, content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · async-exec" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="?asset=style";
                script src="?asset=script" defer {}
                noscript { meta http-equiv="refresh" content="10"; }
            }
            body {
                (masthead(view))
                main {
                    @if let Some(why) = complaint {
                        p #bad-address .banner.warn { "The query in this address was ignored. " (why) }
                    }
                    p #offline .banner.bad role="alert" hidden {}
                    div #live data-live { (content) }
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
            span #clock .dim data-live {
                (view.now.format("%H:%M:%S UTC"))
                @if let Some(name) = view.replica_name() { " on " span .name { (name) } }
            }
            @match view.controls {
                Controls::Hidden => span .tag { "read-only" },
                Controls::NeedToken => input #token type="password" autocomplete="off"
                    placeholder="Token" aria-label="Token";,
                Controls::Allowed => {},
            }
        }
    }
}
