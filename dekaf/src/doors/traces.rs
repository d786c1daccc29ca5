//! Exports spans over OTLP, for a program that has no subscriber of its own.

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

use crate::words::error::Error;
use crate::words::text::Escaped;

const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
/// What is left of the time that a shutdown may take.
const FLUSH_LIMIT: Duration = Duration::from_millis(400);

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

/// `None` unless the environment names a receiver.
pub(super) fn exporting<S: Subscriber + for<'a> LookupSpan<'a>>()
-> Result<Option<impl Layer<S> + use<S>>, Error> {
    if ENDPOINTS.iter().all(|name| std::env::var_os(name).is_none()) {
        return Ok(None);
    }
    let exporter = SpanExporter::builder().with_http().build();
    let exporter = exporter
        .map_err(|error| Error::config(format!("traces cannot be exported: {}", Escaped(error))))?;
    let provider =
        PROVIDER.get_or_init(|| SdkTracerProvider::builder().with_batch_exporter(exporter).build());
    let layer =
        tracing_opentelemetry::layer().with_tracer(provider.tracer("dekaf")).with_location(false);
    Ok(Some(layer.with_filter(LevelFilter::INFO)))
}

pub(super) fn flush() {
    let Some(provider) = PROVIDER.get() else { return };
    let (done, flushed) = std::sync::mpsc::channel();
    _ = std::thread::Builder::new().spawn(move || done.send(provider.force_flush()));
    _ = flushed.recv_timeout(FLUSH_LIMIT);
}
