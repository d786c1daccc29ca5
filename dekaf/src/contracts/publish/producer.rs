//! The producer that handlers and the handle give out.

use std::sync::Arc;
use std::time::Duration;

use dekaf_wire::produce::{Blame, Receipt, Refusal, Shipment};
use tokio::sync::SetOnce;

use super::ledger::{Callers, Ledger, check};
use super::message::Message;
use super::outputs::{Backlog, Sent};
use crate::contracts::context::{Context, Needs, Surroundings};
use crate::contracts::decode::Decode;
use crate::contracts::extract::{FromRecord, Rejection, Shape, from_record};
use crate::contracts::layer::BoxFuture;
use crate::contracts::schemas::Schemas;
use crate::words::error::{Error, ErrorKind};
use crate::words::outcome::Outcome;
use crate::words::record::{OwnedRecord, Record};
use crate::words::text::Escaped;
use crate::words::topic::check_name;

/// Where a producer's records go. None of it blocks.
pub(crate) trait Sink: Send + Sync {
    /// Sends the records with these indices; `None` is all of them.
    fn ship(self: Arc<Self>, sent: &Sent, only: Option<Vec<usize>>);

    /// Sends what no record waits for. A refusal is logged, and a shutdown waits for it.
    fn send_alone(self: Arc<Self>, message: &Message) -> Result<Arc<Shipment>, Error>;

    fn request(
        self: Arc<Self>,
        message: Message,
        reply_to: String,
    ) -> BoxFuture<'static, Result<OwnedRecord, Error>>;

    fn backlog(&self) -> &Arc<Backlog>;

    fn schemas(&self) -> Option<&Schemas>;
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
    ledger: Arc<Ledger>,
    call: i64,
}

impl Producer {
    /// One that belongs to no call.
    pub(crate) fn new(sink: Arc<dyn Sink>) -> Self {
        Self { ledger: Ledger::new(sink, Callers::None, false, None), call: 0 }
    }

    /// Sends `message`, at the latest when the call next waits or has ended. Await the result
    /// only if you need the receipt or must not go on before it: not waiting is many times faster.
    #[inline]
    pub fn send(&self, message: Message) -> Delivery {
        self.ledger.send(self.call, message.traced(), false)
    }

    /// Sends `message` with a new `correlation-id` and with `reply_to` as its `reply-to` header,
    /// and gives the first record in that topic which has the same id.
    ///
    /// Every process reads all of `reply_to`, outside any group, so instances can share one topic.
    /// A request is never part of a transaction.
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
        check(&message, &mut String::new())?;
        let asking = self.ledger.sink.clone().request(message.traced(), reply_to.into());
        let late = |_| {
            Error::new(
                ErrorKind::Timeout,
                format!("no reply came in {reply_to} within {timeout:?}"),
            )
        };
        tokio::time::timeout(timeout, asking).await.map_err(late)?
    }

    /// Decodes the value of a reply or any other record, as a handler's argument would be.
    ///
    /// # Errors
    /// Why it cannot be decoded. There is no state for a decoder to read.
    pub async fn decode<T: for<'r> Decode<'r>>(&self, record: &OwnedRecord) -> Result<T, Error> {
        let (states, cancel) = Default::default();
        let surroundings = &Surroundings::new("", &states, &cancel, self.ledger.sink.schemas());
        let records = &[record.record()];
        from_record(records[0], Context { records, surroundings }).await.map_err(|rejection| {
            let cause = if let Rejection(Outcome::Failed(fault)) = rejection {
                fault.to_string()
            } else {
                String::new()
            };
            Error::new(
                ErrorKind::Rejected,
                format!("{} cannot be decoded: {}", records[0], Escaped(cause)),
            )
        })
    }
}

impl std::fmt::Debug for Producer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}

impl<'r> FromRecord<'r> for Producer {
    const SHAPE: Shape = Shape::Shared;

    #[inline]
    async fn from_record(record: Record<'r>, context: Context<'r>) -> Result<Self, Rejection> {
        let unasked =
            "an extractor that takes a `Producer` must call `Producer::needs` in its own `needs`";
        let ledger = context.surroundings.ledger.ok_or_else(|| Rejection::unavailable(unasked))?;
        Ok(Self { ledger: ledger.clone(), call: ledger.call_for(record) })
    }

    fn needs(needs: &mut Needs) {
        needs.publishes = true;
    }
}

/// A record on its way. Awaiting it gives the broker's answer; dropping it changes nothing.
///
/// Under `transactional` nothing is written before the call has ended, so it gives
/// [`Receipt::UNPLACED`] at once.
#[derive(Debug)]
pub struct Delivery(Answer);

#[derive(Debug)]
enum Answer {
    Known(Result<Receipt, Error>),
    /// Its shipment, once there is one, and its index there.
    Due(Arc<SetOnce<Arc<Shipment>>>, usize),
}

impl Delivery {
    #[inline]
    pub(super) fn known(answer: Result<Receipt, Error>) -> Self {
        Self(Answer::Known(answer))
    }

    #[inline]
    pub(super) fn due(shipment: Arc<SetOnce<Arc<Shipment>>>, index: usize) -> Self {
        Self(Answer::Due(shipment, index))
    }
}

impl IntoFuture for Delivery {
    type Output = Result<Receipt, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (label, index) = match self.0 {
                Answer::Known(answer) => return answer,
                Answer::Due(label, index) => (label, index),
            };
            let shipment = label.wait().await;
            shipment.stored(index..index + 1).await.map_err(|(_, refusal)| refused(&refusal))?;
            Ok(shipment.receipt(index).unwrap_or(Receipt::UNPLACED))
        })
    }
}

pub(crate) fn refused(refusal: &Refusal) -> Error {
    let kind =
        if refusal.blame() == Blame::Record { ErrorKind::Rejected } else { ErrorKind::Kafka };
    Error::new(kind, Escaped(refusal).to_string())
}
