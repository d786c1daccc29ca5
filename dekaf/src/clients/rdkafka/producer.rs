//! Writes records, and waits until the broker has confirmed each.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};
use rdkafka_sys as sys;
use tokio::time::sleep;
use tracing::error;

use super::cluster::Cluster;
use super::reach::Reach;
use crate::contracts::copy::Outgoing;
use crate::contracts::publish::message::{Blame, Confirmation, Receipt, Refusal, answered};
use crate::words::error::Error;
use crate::words::headers::Headers;

pub(super) type Client = ThreadedProducer<Confirmations>;
/// Past this, calls that publish wait. It keeps librdkafka's queue of 100,000 from filling.
const BACKLOG_BYTES: usize = 32 << 20;
const LEAST_WEIGHT: usize = 640;

/// What a cluster's producers have been given and have not answered.
#[derive(Default)]
pub(super) struct Backlog {
    bytes: AtomicUsize,
    /// Records whose refusal nobody may be looking for.
    unwatched: AtomicUsize,
}

/// Goes through librdkafka with its record.
pub(super) struct Ticket {
    confirmation: Confirmation,
    backlog: Arc<Backlog>,
    weight: usize,
    is_watched: bool,
}

impl Ticket {
    fn answer(&self, topic: &str, answer: Result<Receipt, RDKafkaErrorCode>) {
        use RDKafkaErrorCode::*;
        let refusal = |code| Refusal {
            error: Error::kafka(format!("{topic} refused it: {code}")),
            blame: match code {
                MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord => Blame::Record,
                UnknownTopic | UnknownTopicOrPartition | UnknownPartition => Blame::NoSuchTopic,
                QueueFull => Blame::Backlog,
                _ => Blame::Other,
            },
        };
        let answer = answer.map_err(refusal);
        if let (Err(refusal), false) = (&answer, self.is_watched) {
            error!("a record was not published: {}", refusal.error);
        }
        _ = self.confirmation.set(answer);
    }
}

/// It is dropped unanswered only with its producer.
impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.confirmation.initialized() {
            self.answer("the producer", Err(RDKafkaErrorCode::PurgeQueue));
        }
        self.backlog.bytes.fetch_sub(self.weight, Ordering::Relaxed);
        self.backlog.unwatched.fetch_sub((!self.is_watched).into(), Ordering::Relaxed);
    }
}

pub(super) struct Confirmations(Reach);

impl ClientContext for Confirmations {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.0.log(level, facility, text);
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Confirmations {
    type DeliveryOpaque = Box<Ticket>;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Box<Ticket>) {
        match result {
            Ok(sent) => ticket
                .answer("", Ok(Receipt { partition: sent.partition(), offset: sent.offset() })),
            Err((error, unsent)) => ticket.answer(unsent.topic(), Err(code_of(error))),
        }
    }
}

fn code_of(error: &KafkaError) -> RDKafkaErrorCode {
    error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)
}

/// A producer that is made on first use, and again after it has failed for good.
#[derive(Default)]
pub(super) struct OnDemand(Mutex<Option<Arc<Client>>>);

impl OnDemand {
    pub(super) fn get(
        &self,
        cluster: &Cluster,
        config: impl FnOnce() -> ClientConfig,
    ) -> Result<Arc<Client>, Error> {
        let mut slot = self.0.lock();
        if let Some(failed) = slot.take_if(|client| client.client().fatal_error().is_some()) {
            super::drop_detached(failed);
        }
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let made = config().create_with_context(Confirmations(cluster.reach.clone()));
        let made = made.map_err(|error| cluster.configs.creation_error(&error))?;
        Ok(slot.insert(cluster.supply(made, |made: &Client| made.client().native_ptr())).clone())
    }
}

impl Drop for OnDemand {
    fn drop(&mut self) {
        if let Some(client) = self.0.get_mut().take() {
            super::drop_detached(client);
        }
    }
}

impl Cluster {
    /// Connects the producer ahead of the first failure, and so also checks its properties.
    pub(crate) fn prepare_producer(&self) -> Result<(), Error> {
        self.producer(false).map(drop)
    }

    /// Succeeds only once every in-sync replica has the record.
    pub(crate) async fn write(&self, record: Outgoing<'_>) -> Result<(), Refusal> {
        let mut squeezing = false;
        loop {
            match self.enqueue(record, squeezing, true).wait().await.clone() {
                Ok(_) => return Ok(()),
                Err(Refusal { blame: Blame::Backlog, .. }) => {
                    sleep(Duration::from_millis(10)).await
                }
                Err(Refusal { blame: Blame::Record, .. }) if !squeezing => squeezing = true,
                Err(refusal) => return Err(refusal),
            }
        }
    }

    /// Never blocks. Unless it `is_watched`, a refusal is logged and a shutdown waits for it.
    pub(crate) fn begin_write(&self, record: Outgoing<'_>, is_watched: bool) -> Confirmation {
        self.enqueue(record, false, is_watched)
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.backlog.bytes.load(Ordering::Relaxed) > BACKLOG_BYTES
    }

    pub(crate) fn has_unwatched_writes(&self) -> bool {
        self.backlog.unwatched.load(Ordering::Relaxed) > 0
    }

    fn enqueue(&self, record: Outgoing<'_>, squeezing: bool, is_watched: bool) -> Confirmation {
        let Outgoing { topic, key, value, headers } = record;
        let client = match self.producer(squeezing) {
            Ok(client) => client,
            Err(error) => return answered(Err(Refusal { error, blame: Blame::Other })),
        };
        let size: usize = [key, value, Some(headers)].into_iter().flatten().map(<[u8]>::len).sum();
        let (confirmation, backlog) = (Confirmation::default(), self.backlog.clone());
        let ticket = Ticket {
            confirmation: confirmation.clone(),
            backlog,
            weight: size.max(LEAST_WEIGHT),
            is_watched,
        };
        self.backlog.bytes.fetch_add(ticket.weight, Ordering::Relaxed);
        self.backlog.unwatched.fetch_add((!is_watched).into(), Ordering::Relaxed);

        let mut message = BaseRecord::<[u8], [u8], _>::with_opaque_to(topic, Box::new(ticket));
        (message.key, message.payload) = (key, value);
        message.headers = (!headers.is_empty()).then(|| native_headers(Headers(headers)));
        if let Err((error, message)) = client.send(message) {
            message.delivery_opaque.answer(topic, Err(code_of(&error)));
        }
        confirmation
    }

    fn producer(&self, squeezing: bool) -> Result<Arc<Client>, Error> {
        self.producers[usize::from(squeezing)].get(self, || self.configs.producer(squeezing))
    }
}

fn native_headers(headers: Headers<'_>) -> OwnedHeaders {
    let native = OwnedHeaders::new_with_capacity(12);
    let list = std::ptr::from_ref(native.as_borrowed()).cast_mut().cast();
    for header in headers {
        let (name, length) = (header.name.as_ptr().cast(), header.name.len() as isize);
        let value = header.value.map_or(std::ptr::null(), |value| value.as_ptr().cast());
        let size = header.value.map_or(0, |value| value.len() as isize);
        // SAFETY: `as_borrowed` is the address of librdkafka's list, which only we have. The
        // call copies the name and the value.
        unsafe { sys::rd_kafka_header_add(list, name, length, value, size) };
    }
    native
}
