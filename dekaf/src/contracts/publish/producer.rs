//! The producer that handlers and the handle give out.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::message::{Blame, Confirmation, Message, Receipt, Refusal};
use crate::contracts::context::{Context, Needs};
use crate::contracts::extract::{FromRecord, Rejection, Shape};
use crate::contracts::layer::BoxFuture;
use crate::words::error::{Error, ErrorKind};
use crate::words::record::{OwnedRecord, Record};
use crate::words::topic::check_name;

/// Where a producer's records go.
pub(crate) trait Sink: Send + Sync {
    /// Never blocks. With `is_watched`, somebody is sure to look at a refusal.
    fn send(&self, message: &Message, is_watched: bool) -> Confirmation;

    fn request(
        &self,
        message: Message,
        reply_to: String,
    ) -> BoxFuture<'_, Result<OwnedRecord, Error>>;
}

/// What one call has published.
#[derive(Default)]
pub(crate) struct Ledger {
    pub sent: Vec<(Message, Confirmation)>,
    /// They wait until the call is accepted, scopes and layers included.
    pub replies: Vec<Message>,
}

/// Publishes records, with `acks=all`, idempotence and Java's partitioner.
///
/// As a handler's argument it belongs to the call: the record counts as accepted only once
/// everything that the call sent is confirmed, whether it awaited that or not.
///
/// ```
/// # use dekaf::prelude::*;
/// #[consumer(topics = ["words"], group = "shouter")]
/// async fn shout(word: &str, producer: Producer) {
///     producer.send(Message::new("shouts", word.to_uppercase()).key(word));
/// }
/// ```
#[derive(Clone)]
pub struct Producer {
    sink: Arc<dyn Sink>,
    /// A call's, which is `None` inside once the call has ended.
    ledger: Option<Arc<Mutex<Option<Ledger>>>>,
}

impl Producer {
    pub(crate) fn new(sink: Arc<dyn Sink>) -> Self {
        Self { sink, ledger: None }
    }

    pub(crate) fn for_call(sink: Arc<dyn Sink>) -> Self {
        Self { sink, ledger: Some(Arc::new(Mutex::new(Some(Ledger::default())))) }
    }

    /// Clones that outlive the call go on without a ledger.
    pub(crate) fn end_call(&self) -> Ledger {
        self.ledger.as_ref().and_then(|ledger| ledger.lock().take()).unwrap_or_default()
    }

    pub(crate) fn hold_reply(&self, reply: Message) {
        if let Some(ledger) = &self.ledger
            && let Some(ledger) = &mut *ledger.lock()
        {
            ledger.replies.push(reply);
        }
    }

    /// Begins to write `message` at once. Await the result only if you need the receipt, or must
    /// not go on before it: not waiting is many times faster.
    pub fn send(&self, message: Message) -> Delivery {
        let mut ledger = self.ledger.as_ref().map(|ledger| ledger.lock());
        let ledger = ledger.as_mut().and_then(|ledger| ledger.as_mut());
        let confirmation = self.sink.send(&message, ledger.is_some());
        if let Some(ledger) = ledger {
            ledger.sent.push((message, confirmation.clone()));
        }
        Delivery(confirmation)
    }

    /// Sends `message` with a new `correlation-id` and with `reply_to` as its `reply-to` header,
    /// and gives the first record in that topic which has the same id.
    ///
    /// Every process reads all of `reply_to`, outside any group, so instances can share one topic.
    ///
    /// # Errors
    /// [`ErrorKind::Timeout`] without a reply in time, [`ErrorKind::Rejected`] if the reply has
    /// a `reply.error` header, or why the request could not be sent.
    pub async fn request(
        &self,
        message: Message,
        reply_to: &str,
        timeout: Duration,
    ) -> Result<OwnedRecord, Error> {
        check_name(reply_to).map_err(Error::config)?;
        let asking = tokio::time::timeout(timeout, self.sink.request(message, reply_to.into()));
        let late = |_| {
            Error::new(
                ErrorKind::Timeout,
                format!("no reply came in {reply_to} within {timeout:?}"),
            )
        };
        asking.await.map_err(late)?
    }
}

impl Message {
    /// Refuses what no broker could take.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let flaw = check_name(&self.topic).err().or_else(|| self.flaw.clone());
        let refuse = |flaw| Refusal {
            error: Error::new(ErrorKind::Rejected, format!("a record cannot be published: {flaw}")),
            blame: Blame::Record,
        };
        flaw.map_or(Ok(()), |flaw| Err(refuse(flaw)))
    }
}

impl std::fmt::Debug for Producer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}

impl<'r> FromRecord<'r> for Producer {
    const SHAPE: Shape = Shape::Shared;

    async fn from_record(_: Record<'r>, context: Context<'r>) -> Result<Self, Rejection> {
        let unasked =
            "an extractor that takes a `Producer` must call `Producer::needs` in its own `needs`";
        context.surroundings.producer.cloned().ok_or_else(|| Rejection::unavailable(unasked))
    }

    fn needs(needs: &mut Needs) {
        needs.publishes = true;
    }
}

/// A record on its way. Awaiting it gives the broker's answer; dropping it changes nothing.
#[derive(Debug)]
pub struct Delivery(Confirmation);

impl IntoFuture for Delivery {
    type Output = Result<Receipt, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.0.wait().await.clone().map_err(|refusal| refusal.error) })
    }
}
