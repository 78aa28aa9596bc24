//! Who may read and control the instance.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use subtle::ConstantTimeEq;

use crate::problem::Problem;
use crate::{Context, LOG_TARGET, Shared};

const COOKIE: &str = "async-exec-token=";

type Rule = Box<dyn Fn(&Parts) -> bool + Send + Sync>;

#[derive(Default)]
pub(crate) struct Access {
    token: Option<String>,
    rule: Option<Rule>,
    pub(crate) has_open_reads: bool,
}

/// What the page offers its visitor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Controls {
    Hidden,
    NeedToken,
    /// The token has let the visitor in.
    SignedIn,
    /// The application's rule has let the visitor in.
    Allowed,
}

impl Access {
    pub(crate) fn set_token(&mut self, token: &str) {
        let token = token.trim();
        let usable = !token.is_empty() && token.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        if !usable {
            tracing::warn!(
                target: LOG_TARGET,
                "the admin token is empty or not printable ASCII, so it allows nothing"
            );
        }
        self.token = usable.then(|| token.to_owned());
    }

    pub(crate) fn set_rule(&mut self, rule: Rule) {
        self.rule = Some(rule);
    }

    fn rule_allows(&self, request: &Parts) -> bool {
        self.rule.as_ref().is_some_and(|allow| allow(request))
    }

    pub(crate) fn controls_for(&self, request: &Parts) -> Controls {
        match (self.rule_allows(request), &self.token) {
            (true, _) => Controls::Allowed,
            (false, Some(_)) if self.check(request, "").is_ok() => Controls::SignedIn,
            (false, Some(_)) => Controls::NeedToken,
            (false, None) => Controls::Hidden,
        }
    }

    pub(crate) fn check_read(&self, request: &Parts) -> Result<(), Problem> {
        let closed = "this router shows nothing: it has no `token`, `authorize` or `open_reads`";
        if self.has_open_reads { Ok(()) } else { self.check(request, closed) }
    }

    fn check_control(&self, request: &Parts) -> Result<(), Problem> {
        if comes_from_another_site(request) {
            let why = "control requests from another origin are refused";
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
        self.check(request, "this router is read-only: it has no `token` or `authorize`")
    }

    /// `closed` is the refusal of a router that has no way to allow anything.
    fn check(&self, request: &Parts, closed: &'static str) -> Result<(), Problem> {
        let forbidden = |why| Err(Problem::new(StatusCode::FORBIDDEN, why));
        let unauthorized = |why| Err(Problem::new(StatusCode::UNAUTHORIZED, why));
        if self.rule_allows(request) {
            return Ok(());
        }
        match (&self.token, given_token(request)) {
            (Some(token), Some(given)) if token.as_bytes().ct_eq(&given).into() => Ok(()),
            (Some(_), Some(_)) => unauthorized("the token is wrong"),
            (Some(_), None) => unauthorized("this needs `Authorization: Bearer <token>`"),
            (None, _) if self.rule.is_some() => forbidden("the application does not allow this"),
            (None, _) => forbidden(closed),
        }
    }
}

/// Returns the token in the header, or else in the page's cookie.
fn given_token(request: &Parts) -> Option<Vec<u8>> {
    let bearer = request.headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii().to_vec())
    });
    bearer.or_else(|| {
        let headers = request.headers.get_all(header::COOKIE).iter();
        let mut cookies = headers.flat_map(|value| value.as_bytes().split(|&byte| byte == b';'));
        let value =
            cookies.find_map(|cookie| cookie.trim_ascii().strip_prefix(COOKIE.as_bytes()))?;
        Some(percent_decode(value).collect())
    })
}

/// Has the browser keep the token until it is closed, where no script can read it. With no `Path`, the cookie
/// belongs to the router's prefix as the browser sees that, whatever a proxy has made of it.
pub(crate) async fn sign_in(Authorized(context): Authorized, request: Parts) -> Response {
    let token = context.access.token.as_deref().filter(|token| {
        given_token(&request).is_some_and(|given| token.as_bytes().ct_eq(&given).into())
    });
    let origin = request.headers.get(header::ORIGIN);
    let secure =
        if origin.is_some_and(|it| it.as_bytes().starts_with(b"https:")) { "; Secure" } else { "" };
    let cookie = token.map(|token| {
        let value = utf8_percent_encode(token, NON_ALPHANUMERIC);
        [(header::SET_COOKIE, format!("{COOKIE}{value}; HttpOnly; SameSite=Strict{secure}"))]
    });
    (StatusCode::NO_CONTENT, cookie, ()).into_response()
}

pub(crate) async fn sign_out(_: Authorized) -> Response {
    (StatusCode::NO_CONTENT, [(header::SET_COOKIE, format!("{COOKIE}; Max-Age=0"))]).into_response()
}

/// A browser attaches cookies to another site's `POST` too, but says where it comes from in headers
/// that no page can set: `Sec-Fetch-Site` on HTTPS and localhost, and `Origin` everywhere. A
/// request with neither is not a browser's.
fn comes_from_another_site(request: &Parts) -> bool {
    if let Some(site) = request.headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let Some(origin) = request.headers.get(header::ORIGIN) else { return false };
    let theirs = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    // HTTP/2 carries the host in the URI.
    let host = request.headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let ours = host.or_else(|| Some(request.uri.authority()?.as_str()));
    !theirs.zip(ours).is_some_and(|((_, theirs), ours)| theirs.eq_ignore_ascii_case(ours))
}

/// Stands before every route but the page and `health`, which each tell a stranger a little.
pub(crate) async fn guard_reads(
    State(context): Shared,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    // The only other method that has routes is `POST`, and each of those checks for itself.
    let is_control = parts.method == Method::POST;
    if !is_control {
        context.access.check_read(&parts)?;
    }
    let response = next.run(Request::from_parts(parts, body)).await;
    if is_control && !matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    {
        context.counter.forget();
    }
    Ok(response)
}

/// The only way for a control route to get at the instance.
pub(crate) struct Authorized(pub(crate) Arc<Context>);

impl FromRequestParts<Arc<Context>> for Authorized {
    type Rejection = Problem;

    async fn from_request_parts(
        request: &mut Parts,
        context: &Arc<Context>,
    ) -> Result<Self, Problem> {
        context.access.check_control(request).map(|()| Self(Arc::clone(context)))
    }
}
