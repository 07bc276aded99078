//! `/report` and `/debug/pprof`: the routes that render a whole profile.

use axum::{
    extract::{Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;

use super::{Publisher, lock, routes::Refusal};
use crate::{
    model::Memory,
    report::{self, Format, Grouping, NotInProfile, Options, View},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReportQuery {
    format: Option<Format>,
    memory: Option<Memory>,
    view: Option<View>,
    pid: Option<u32>,
    by: Option<Grouping>,
}

/// Scrapers add parameters of Go's, such as `seconds` and `gc`, so unknown ones are let pass.
#[derive(Deserialize)]
pub struct PprofQuery {
    memory: Option<Memory>,
    pid: Option<u32>,
}

pub async fn report(
    State(publisher): State<Publisher>,
    Query(query): Query<ReportQuery>,
) -> Result<Response, Refusal> {
    let options = Options {
        format: query.format.unwrap_or_default(),
        memory: query.memory.unwrap_or(Memory::Heap),
        view: query.view.unwrap_or(View::Live),
        pid: query.pid,
        by: query.by.unwrap_or_default(),
        ..Options::default()
    };
    render(publisher, options).await
}

pub async fn pprof(
    view: View,
    State(publisher): State<Publisher>,
    Query(PprofQuery { memory, pid }): Query<PprofQuery>,
) -> Result<Response, Refusal> {
    let (format, memory) = (Format::Pprof, memory.unwrap_or(Memory::Heap));
    render(publisher, Options { format, memory, view, pid, bounded: true, ..Options::default() })
        .await
}

/// One at a time, which bounds their memory, and off the thread that answers scrapes.
async fn render(publisher: Publisher, options: Options) -> Result<Response, Refusal> {
    let turn = publisher.0.rendering.clone().lock_owned().await;
    let body = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let profile = lock(&publisher.0.profile).clone();
        let mut body = Vec::new();
        report::render(&profile, &options, &mut body).map(|()| body)
    });
    match body.await.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(body) => {
            Ok(([(header::CONTENT_TYPE, options.format.content_type())], body).into_response())
        }
        Err(error) if error.is::<NotInProfile>() => {
            Err((StatusCode::NOT_FOUND, format!("{error}\n")))
        }
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n"))),
    }
}
