//! One process's Prometheus metrics. No label holds a submission's id, so their number is bounded.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{MatchedPath, Request, State},
    http::header,
    middleware::{self, Next},
    response::Response,
    routing::{MethodRouter, get},
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::Registry,
};
use tracing::{Instrument, Span};

use super::TraceParent;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Durations = Family<Labels, Histogram>;

#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Registry>,
    attempts: Durations,
    requests: Durations,
    submissions: Family<Labels, Gauge>,
    prompt_tokens: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        // From a millisecond to over an hour.
        let durations = || {
            Durations::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 12)))
        };
        let (attempts, requests, submissions) = (durations(), durations(), Family::default());
        let mut registry = Registry::with_prefix("tiltyard");
        registry.register(
            "build",
            "The version",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        registry.register("attempt_seconds", "Attempts at stages", attempts.clone());
        registry.register(
            "request_seconds",
            "HTTP and gRPC requests, up to their headers",
            requests.clone(),
        );
        registry.register(
            "submissions",
            "Submissions, as of the last check",
            Family::clone(&submissions),
        );
        let prompt_tokens = Family::default();
        registry.register(
            "prompt_tokens",
            "Tokens of answered prompts",
            Family::clone(&prompt_tokens),
        );
        Self { registry: Arc::new(registry), attempts, requests, submissions, prompt_tokens }
    }
}

impl Metrics {
    pub fn observe_attempt(&self, stage: String, outcome: &str, took: Duration) {
        let labels = vec![("stage", stage), ("outcome", outcome.to_owned())];
        self.attempts.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn count_submissions(&self, state: &str, count: usize) {
        self.submissions.get_or_create(&vec![("state", state.to_owned())]).set(count as i64);
    }

    pub fn count_prompt(&self, tokens: usize, reused: usize) {
        for (source, count) in [("read", tokens - reused), ("reused", reused)] {
            self.prompt_tokens
                .get_or_create(&vec![("source", source.to_owned())])
                .inc_by(count as u64);
        }
    }

    /// Answers a scrape.
    pub fn route<S: Clone + Send + Sync + 'static>(&self) -> MethodRouter<S> {
        let registry = Arc::clone(&self.registry);
        get(async move || {
            let mut text = String::new();
            encode(&mut text, &registry).expect("writing to a string cannot fail");
            ([(header::CONTENT_TYPE, CONTENT_TYPE)], text)
        })
    }

    /// Times every request to `routes`, and continues its caller's trace.
    pub fn observe(&self, routes: Router) -> Router {
        routes.layer(middleware::from_fn_with_state(self.requests.clone(), observe_request))
    }
}

async fn observe_request(
    State(requests): State<Durations>,
    request: Request,
    next: Next,
) -> Response {
    let route =
        request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let parent = request.headers().get(TraceParent::HEADER).and_then(|value| value.to_str().ok());
    let span = parent.map_or_else(Span::none, |parent| {
        TraceParent::adopt(
            Some(&TraceParent(parent.to_owned())),
            tracing::info_span!("request", route),
        )
    });
    let started = Instant::now();
    let response = next.run(request).instrument(span).await;
    // A gRPC error is a 200, with its own code in a header.
    let grpc = response.headers().get("grpc-status").and_then(|code| code.to_str().ok());
    let status =
        grpc.map_or_else(|| response.status().as_str().to_owned(), |code| format!("grpc-{code}"));
    requests
        .get_or_create(&vec![("route", route), ("status", status)])
        .observe(started.elapsed().as_secs_f64());
    response
}
