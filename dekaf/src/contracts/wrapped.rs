//! The hot path for calls that have a timeout, layers or a span around them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::context::{Context, Needs, Surroundings};
use super::handler::{Erased, Handler, checked, guard};
use super::layer::{Call, Layer};
use super::telemetry;
use crate::words::outcome::Outcome;

/// What goes around each call of a pass.
pub(crate) struct Wrapping<'a> {
    pub handler: &'a Erased,
    pub layers: &'a [Arc<dyn Layer>],
    pub timeout: Option<Duration>,
    pub has_spans: bool,
}

impl Wrapping<'_> {
    pub(crate) fn erased(&self) -> Erased {
        let is_bare = self.layers.is_empty() && self.timeout.is_none() && !self.has_spans;
        if is_bare { *self.handler } else { Erased::of::<Wrapped>() }
    }
}

/// Stands in for any handler, so that none is compiled once more.
struct Wrapped;

impl Handler for Wrapped {
    const TAKES_BATCH: bool = false;

    fn needs(_: &mut Needs) {}

    #[expect(clippy::manual_async_fn, reason = "the trait names the lifetime")]
    fn call<'r>(outer: Context<'r>) -> impl Future<Output = Outcome> + Send + 'r {
        async move {
            let &Wrapping { handler, layers, timeout, has_spans } =
                outer.surroundings.wrapping.expect("a pass has one");
            let (deadline, own_cancel) =
                (timeout.map(|timeout| Instant::now() + timeout), OnceLock::new());
            let surroundings =
                &Surroundings { deadline, own_cancel: Some(&own_cancel), ..*outer.surroundings };
            let call =
                Call { context: Context { surroundings, records: outer.records }, layers, handler };
            let span = if has_spans {
                telemetry::span(outer.consumer(), outer.records[0])
            } else {
                Span::none()
            };
            // This guard has no deadline, and is for the layers' own panics.
            checked(guard(outer, async { Ok(call.run().await) }).instrument(span).await, 1)
        }
    }
}
