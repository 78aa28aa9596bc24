//! The page. It is rendered here, where maud escapes every value; its script only fetches it again
//! and brings the parts marked `data-live` up to date.
//!
//! Every link is a bare query string, which resolves under any prefix, with or without a trailing
//! slash, and behind a proxy that rewrites the path.

mod activity;
mod chart;
mod executors;
mod failures;
mod job_list;
mod job_page;
mod job_row;
mod query;
mod replicas;
mod schedules;
mod task_actions;
mod task_list;
mod task_names;
mod task_page;
mod tasks;
mod timeline;
mod verdict;
mod widgets;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use chrono::{DateTime, Utc};
use maud::{DOCTYPE, Markup, html};

use self::job_list::JobList;
use self::query::{Asset, PageQuery};
use crate::access::Controls;
use crate::attention::Situation;
use crate::jobs::ListedJob;
use crate::problem::Problem;
use crate::{Context, Shared};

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
            concat!(include_str!("morph.js"), include_str!("view.js"), include_str!("controls.js")),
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
            @if controls == Controls::NeedToken {
                "Sign in with the token to see this page."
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
    let situation = Situation::read(context, query.job.as_deref()).await;
    let jobs = situation.jobs(context);
    let findings = situation.findings(context, &jobs);
    let shares_pauses = situation.shared_jobs().is_some();
    let view =
        View { context, query, controls, shares_pauses, is_signed_in: true, now: Utc::now() };
    let (subject, body) = match (query.task, &query.job) {
        (Some(id), _) => (format!(" · task #{id}"), task_page::render(&view, &situation, id).await),
        (None, Some(name)) => {
            (format!(" · {name}"), job_page::render(&view, &situation, &jobs, name))
        }
        (None, None) => (String::new(), overview(&view, &situation, &jobs).await),
    };
    let content = html! { (verdict::banner(&findings, &jobs, &situation.diagnosis)) (body) };
    document(&view, &(verdict::title(&findings) + &subject), complaint, &content)
}

async fn overview(view: &View<'_>, situation: &Situation, jobs: &[ListedJob<'_>]) -> Markup {
    let (tasks, schedules) =
        tokio::join!(tasks::section(view, situation), schedules::section(view, situation));
    let unshared = situation.shared.as_ref().and_then(|shared| shared.as_ref().err());
    html! {
        (JobList::new(view, jobs).section(unshared))
        (tasks)
        (schedules)
        (executors::section(view))
        div #more .columns {
            @if let Some(shared) = &situation.shared { (replicas::section(view, shared)) }
            (failures::recent(view))
        }
    }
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
                p #offline .banner.bad role="alert" hidden {}
                (masthead(view))
                main {
                    @if let Some(why) = complaint {
                        p #bad-address .banner.warn { "The query in this address was ignored. " (why) }
                    }
                    div #live data-live { (content) }
                }
                p #notice role="status" {}
            }
        }
    }
}

fn masthead(view: &View<'_>) -> Markup {
    html! {
        header #masthead .masthead data-live {
            h1 { a href="?" { "async-exec" } }
            @if view.is_signed_in {
                nav .filters aria-label="Sections" {
                    a href="?#jobs" { "Jobs" }
                    @if view.context.task_store().is_some() { a href="?#durable" { "Tasks" } }
                    a href="?#executors" { "Executors" }
                }
            }
            span #clock .dim {
                (view.now.format("%H:%M:%S UTC"))
                @if let Some(name) = view.replica_name() { " on " span .name { (name) } }
            }
            @match view.controls {
                Controls::Hidden => span .tag { "read-only" },
                // The field has no name, so that not even a browser without scripts puts it in an address.
                Controls::NeedToken => form #token-form .inline {
                    input #token type="password" autocomplete="current-password" placeholder="Token" aria-label="Token";
                    button { "Sign in" }
                },
                Controls::SignedIn => (view.button("Sign out", "of this page", "sign-out").saying("Signed out.")),
                Controls::Allowed => {},
            }
        }
    }
}
