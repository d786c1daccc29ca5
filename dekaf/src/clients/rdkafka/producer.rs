//! Writes copies where dekaf's own client cannot, and waits until the broker has confirmed each.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};
use rdkafka_sys as sys;
use tokio::sync::oneshot;

use super::cluster::Cluster;
use super::reach::Reach;
use crate::contracts::copy::Outgoing;
use crate::words::error::Error;
use crate::words::headers::Headers;

pub(super) type Client = ThreadedProducer<Confirmations>;
type Confirmation = Result<(), RDKafkaErrorCode>;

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
    type DeliveryOpaque = Box<oneshot::Sender<Confirmation>>;

    fn delivery(&self, result: &DeliveryResult<'_>, confirm: Self::DeliveryOpaque) {
        _ = confirm.send(result.as_ref().map(drop).map_err(|(error, _)| code_of(error)));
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
    pub(crate) async fn write(&self, record: Outgoing<'_>) -> Result<(), Error> {
        use RDKafkaErrorCode::{MessageBatchTooLarge, MessageSizeTooLarge, QueueFull};
        let mut squeezing = false;
        loop {
            let confirmation = enqueue(&*self.producer(squeezing)?, record);
            // A sender is dropped unanswered only with its producer.
            match confirmation.await.unwrap_or(Err(RDKafkaErrorCode::PurgeQueue)) {
                Ok(()) => return Ok(()),
                Err(QueueFull) => tokio::time::sleep(Duration::from_millis(10)).await,
                Err(MessageSizeTooLarge | MessageBatchTooLarge) if !squeezing => squeezing = true,
                Err(code) => {
                    return Err(Error::kafka(format!("{} refused it: {code}", record.topic)));
                }
            }
        }
    }

    fn producer(&self, squeezing: bool) -> Result<Arc<Client>, Error> {
        self.producers[usize::from(squeezing)].get(self, || self.configs.producer(squeezing))
    }
}

fn enqueue(client: &Client, record: Outgoing<'_>) -> oneshot::Receiver<Confirmation> {
    let (confirm, confirmation) = oneshot::channel();
    let mut message = BaseRecord::<[u8], [u8], _>::with_opaque_to(record.topic, Box::new(confirm));
    (message.key, message.payload) = (record.key, record.value);
    message.headers = Some(native_headers(Headers(record.headers)));
    if let Err((error, message)) = client.send(message) {
        _ = message.delivery_opaque.send(Err(code_of(&error)));
    }
    confirmation
}

/// `OwnedHeaders::insert` takes only UTF-8 names, and Kafka allows any bytes.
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
