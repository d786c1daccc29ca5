use std::pin::Pin;
use std::sync::Arc;

use super::context::Context;
use super::handler::Erased;
use crate::words::outcome::Outcome;
use crate::words::record::Record;

/// A boxed future, as a [`Layer`] returns it.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Wraps every call of every consumer. The layer added first is the outermost.
///
/// What a layer returns decides the record's fate, so return the outcome of
/// [`Call::run`] unless you mean to overrule it.
///
/// ```
/// use dekaf::{BoxFuture, Call, Layer, Outcome};
///
/// struct Stopwatch;
///
/// impl Layer for Stopwatch {
///     fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Outcome> {
///         Box::pin(async move {
///             let (name, start) = (call.consumer(), std::time::Instant::now());
///             let outcome = call.run().await;
///             println!("{name}: {outcome:?} after {:?}", start.elapsed());
///             outcome
///         })
///     }
/// }
/// # let _ = dekaf::run().layer(Stopwatch);
/// ```
pub trait Layer: Send + Sync + 'static {
    /// Runs around one attempt.
    fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Outcome>;
}

/// One attempt, on its way through the layers to the handler.
pub struct Call<'a> {
    pub(crate) context: Context<'a>,
    pub(crate) layers: &'a [Arc<dyn Layer>],
    pub(crate) handler: &'a Erased,
}

impl<'a> Call<'a> {
    /// The name of the consumer.
    pub fn consumer(&self) -> &'a str {
        self.context.consumer()
    }

    /// The records of the call: one, unless the handler takes a batch.
    pub fn records(&self) -> &'a [Record<'a>] {
        self.context.records()
    }

    /// Runs the inner layers and the handler.
    pub fn run(self) -> BoxFuture<'a, Outcome> {
        match self.layers.split_first() {
            Some((layer, layers)) => layer.call(Self { layers, ..self }),
            None => (self.handler.call)(self.context),
        }
    }
}
