//! Logs, traces and metrics.

mod metrics;
mod trace;

use std::{
    env,
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, bail};
use clap::Arg;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::Level;
use tracing_subscriber::{
    EnvFilter,
    filter::{FilterExt, Targets},
    prelude::*,
};

pub use self::{metrics::Metrics, trace::TraceParent};
use crate::net::{CA_VARIABLE, Trust};

const FILTER_VARIABLE: &str = "TILTYARD_LOG";
const FORMAT_VARIABLE: &str = "TILTYARD_LOG_FORMAT";
const COLLECTOR_VARIABLE: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const EXPORT_LIMIT: Duration = Duration::from_secs(2);

/// Settings of every program, which have no flags.
pub(crate) fn variables() -> [Arg; 3] {
    let variable = |name: &'static str| Arg::new(name).env(name);
    [
        variable(FILTER_VARIABLE),
        variable(FORMAT_VARIABLE).value_parser(["text", "json"]),
        variable(COLLECTOR_VARIABLE),
    ]
}

/// Sends the last spans when it is dropped.
pub(crate) struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Must be called inside the runtime, which carries the exporter's connection.
    pub(crate) fn start() -> anyhow::Result<Self> {
        let filter = EnvFilter::try_from_env(FILTER_VARIABLE)
            .unwrap_or_else(|_| "warn,tiltyard=info".into());
        // Reporting that a line could not be written, as on a full disk, would panic.
        let lines =
            tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        let lines = match env::var(FORMAT_VARIABLE).as_deref().unwrap_or("text") {
            "text" => lines.with_ansi(io::stderr().is_terminal()).boxed(),
            "json" => lines.json().flatten_event(true).with_span_list(false).boxed(),
            other => bail!("{FORMAT_VARIABLE} is {other:?}; use text or json"),
        };
        let collector = env::var(COLLECTOR_VARIABLE).ok().filter(|url| !url.is_empty());
        let provider = collector.as_deref().map(exporting_to).transpose()?;
        let spans = provider.as_ref().map(|provider| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("tiltyard"))
                .with_filter(Targets::new().with_target("tiltyard", Level::INFO))
        });
        // Below that level, other crates log whole messages, with the tokens in them.
        let discreet =
            Targets::new().with_target("tiltyard", Level::TRACE).with_default(Level::INFO);
        tracing_subscriber::registry()
            .with(lines.with_filter(filter.and(discreet)))
            .with(spans)
            .init();
        Ok(Self(provider))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.0 {
            provider.shutdown_with_timeout(EXPORT_LIMIT).ok();
        }
    }
}

fn exporting_to(collector: &str) -> anyhow::Result<SdkTracerProvider> {
    let trust = Trust { tls_ca: env::var_os(CA_VARIABLE).map(Into::into) };
    let channel = trust.endpoint(collector).context(COLLECTOR_VARIABLE)?.timeout(EXPORT_LIMIT);
    let exporter =
        SpanExporter::builder().with_tonic().with_channel(channel.connect_lazy()).build()?;
    let program =
        env::current_exe()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let resource = Resource::builder().with_service_name(program).build();
    Ok(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build())
}
