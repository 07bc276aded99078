//! The routes, and the token that guards them.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Query, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::{Deserialize, Serialize};

use super::{Publication, Publisher, index, metrics, reports};
use crate::{
    model::{Memory, Overview, Process, SiteRow, format_duration},
    report::View,
};

/// Pages carry their own scripts and styles, and load nothing.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; \
                              script-src 'unsafe-inline'; img-src data:";

pub type Refusal = (StatusCode, String);

pub fn router(publisher: Publisher) -> Router {
    Router::new()
        .route("/", get(home))
        .route("/metrics", get(scrape))
        .route("/processes", get(processes))
        .route("/sites", get(sites))
        .route("/report", get(reports::report))
        .route("/debug/pprof/heap", get(|state, query| reports::pprof(View::Live, state, query)))
        .route(
            "/debug/pprof/allocs",
            get(|state, query| reports::pprof(View::Allocated, state, query)),
        )
        .fallback(async || (StatusCode::NOT_FOUND, "no such page: start at /\n"))
        .layer(middleware::from_fn_with_state(publisher.clone(), guard))
        // Supervisors probe it without credentials, and it tells nothing about the processes.
        .route("/healthz", get(health))
        .with_state(publisher)
}

async fn guard(State(publisher): State<Publisher>, request: Request, next: Next) -> Response {
    if let Some(token) = &publisher.settings().token {
        let offered = request.headers().get(header::AUTHORIZATION).and_then(bearer_token);
        if !offered.is_some_and(|offered| is_same_secret(offered, token)) {
            let advice = "send the header 'Authorization: Bearer TOKEN'\n";
            return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], advice)
                .into_response();
        }
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, next.run(request).await).into_response()
}

fn bearer_token(value: &HeaderValue) -> Option<&str> {
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Takes as long for a wrong first byte as for a wrong last one.
fn is_same_secret(offered: &str, secret: &str) -> bool {
    let pairs = offered.bytes().zip(secret.bytes());
    let difference = pairs.fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b)));
    offered.len() == secret.len() && difference == 0
}

async fn health(State(publisher): State<Publisher>) -> Result<&'static str, Refusal> {
    let latest = publisher.latest();
    let patience = latest.status.as_ref().map_or(Duration::MAX, |status| status.stalled_after);
    match latest.at.elapsed() {
        age if age > patience => Err((
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the last snapshot is {} old\n", format_duration(age)),
        )),
        _ => Ok("ok\n"),
    }
}

async fn scrape(State(publisher): State<Publisher>) -> impl IntoResponse {
    let latest = publisher.latest();
    let text = latest.metrics.get_or_init(|| {
        metrics::render(&latest.snapshot, latest.status.as_ref(), &publisher.settings()).into()
    });
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.clone())
}

async fn home(State(publisher): State<Publisher>) -> impl IntoResponse {
    let latest = publisher.latest();
    axum::response::Html(index::render(&latest.overview(), latest.status.as_ref()))
}

async fn processes(State(publisher): State<Publisher>) -> Response {
    json(&publisher.latest().overview())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SitesQuery {
    pid: u32,
    memory: Option<Memory>,
}

async fn sites(
    State(publisher): State<Publisher>,
    Query(query): Query<SitesQuery>,
) -> Result<Response, Refusal> {
    let latest = publisher.latest();
    Ok(json(&SiteRow::all(latest.process(query.pid)?, query.memory.unwrap_or(Memory::Heap))))
}

fn json(value: &impl Serialize) -> Response {
    let body = serde_json::to_vec(value).expect("the rows have only text keys");
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

impl Publication {
    fn overview(&self) -> Overview {
        Overview::new(&self.snapshot, self.status.as_ref())
    }

    /// The newest image that has this pid.
    fn process(&self, pid: u32) -> Result<&Arc<Process>, Refusal> {
        let images = self.snapshot.processes.iter().filter(|process| process.info.pid == pid);
        images.max_by_key(|process| process.info.id).ok_or_else(|| {
            (StatusCode::NOT_FOUND, format!("no traced process has pid {pid}: / lists them\n"))
        })
    }
}
