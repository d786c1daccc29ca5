//! Spans under OpenTelemetry's conventions for messaging, and the W3C headers that join them.

use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::CALLS;
use crate::words::headers::{Header, Headers};
use crate::words::outcome::Outcome;
use crate::words::record::Record;

const PARENT: &str = "traceparent";
const MOST_LINKS: usize = 128;

struct Reading<'a>(Headers<'a>);

impl Extractor for Reading<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get_str(name)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.clone().filter_map(|header| str::from_utf8(header.name).ok()).collect()
    }
}

struct Writing<'a>(&'a mut Vec<u8>);

impl Injector for Writing<'_> {
    fn set(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            Header { name: name.as_bytes(), value: Some(value.as_bytes()) }.write(self.0);
        }
    }
}

fn context_in(headers: Headers<'_>) -> Context {
    TraceContextPropagator::new().extract_with_context(&Context::new(), &Reading(headers))
}

/// Has `headers` name `span` as their parent, unless they name one already.
pub(crate) fn carry(span: &Span, headers: &mut Vec<u8>) {
    if !span.is_none() && Headers(headers).get(PARENT).is_none() {
        TraceContextPropagator::new().inject_context(&span.context(), &mut Writing(headers));
    }
}

/// The span of a call; `None` if nothing makes traces of spans. A record that is in no trace
/// joins the one in `earlier`, its first call's.
pub(crate) fn call(
    consumer: &str,
    group: &str,
    records: &[Record<'_>],
    earlier: &mut Vec<u8>,
) -> Option<Span> {
    let first = records[0];
    let (topic, partition, offset) = (first.topic(), first.partition(), first.offset());
    let name = format!("process {topic}");
    let span = tracing::error_span!(target: CALLS, parent: None, "call", consumer, topic, partition, offset, otel.name = name, otel.kind = "consumer");
    if let [_] = records {
        let own = Some(first.headers()).filter(|headers| headers.get(PARENT).is_some());
        span.set_parent(context_in(own.unwrap_or(Headers(earlier)))).ok()?;
        span.set_attribute("messaging.destination.partition.id", partition.to_string());
        span.set_attribute("messaging.kafka.offset", offset);
    } else {
        span.set_parent(Context::new()).ok()?;
        span.set_attribute("messaging.batch.message_count", records.len() as i64);
        let parents =
            records.iter().map(|record| context_in(record.headers()).span().span_context().clone());
        parents
            .filter(|parent| parent.is_valid())
            .take(MOST_LINKS)
            .for_each(|parent| span.add_link(parent));
    }
    describe(&span, "process", topic);
    span.set_attribute("messaging.consumer.group.name", group.to_owned());
    span.set_attribute("dekaf.attempt", i64::from(first.attempt()));
    carry(&span, earlier);
    Some(span)
}

pub(crate) fn note_outcome(span: &Span, outcome: &Outcome) {
    if let Outcome::Failed(fault) = outcome {
        span.set_attribute("error.type", fault.kind().to_string());
        span.set_status(Status::error(fault.to_string()));
    }
}

/// The span of a copy's write, after the call that `earlier` names.
pub(crate) fn copy(topic: &str, earlier: &[u8]) -> Span {
    if earlier.is_empty() {
        return Span::none();
    }
    let name = format!("send {topic}");
    let span = tracing::error_span!(target: CALLS, parent: None, "copy", otel.name = name, otel.kind = "producer");
    _ = span.set_parent(context_in(Headers(earlier)));
    describe(&span, "send", topic);
    span
}

fn describe(span: &Span, operation: &'static str, topic: &str) {
    span.set_attribute("messaging.system", "kafka");
    span.set_attribute("messaging.operation.name", operation);
    span.set_attribute("messaging.operation.type", operation);
    span.set_attribute("messaging.destination.name", topic.to_owned());
}
