//! Carries a trace from one process to another.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The value of a W3C `traceparent` header.
#[derive(Debug, Clone)]
pub struct TraceParent(pub String);

impl TraceParent {
    pub const HEADER: &str = "traceparent";

    /// Of the span that is running; `None` when traces are not exported.
    pub fn current() -> Option<Self> {
        let mut headers = HashMap::new();
        TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
        headers.remove(Self::HEADER).map(Self)
    }

    /// Puts a span that has not been entered yet under `parent`, if there is one.
    pub fn adopt(parent: Option<&Self>, span: Span) -> Span {
        if let Some(Self(header)) = parent {
            let headers = HashMap::from([(Self::HEADER.to_owned(), header.clone())]);
            span.set_parent(TraceContextPropagator::new().extract(&headers)).ok();
        }
        span
    }
}
