use std::sync::Arc;

use parking_lot::Mutex;

use crate::contracts::layer::BoxFuture;
use crate::contracts::publish::message::{Confirmation, Message, Receipt, answered};
use crate::contracts::publish::producer::{Producer, Sink};
use crate::words::error::Error;
use crate::words::record::OwnedRecord;

#[derive(Default)]
struct Kept(Mutex<Vec<OwnedRecord>>);

impl Sink for Kept {
    fn send(&self, message: &Message, _: bool) -> Confirmation {
        let stored = message.check().map(|()| self.0.lock().push(message.to_record()));
        answered(stored.map(|()| Receipt::default()))
    }

    fn request(&self, _: Message, _: String) -> BoxFuture<'_, Result<OwnedRecord, Error>> {
        Box::pin(async { Err(Error::config("nothing answers a request here; use a `Harness`")) })
    }
}

/// A [`Producer`] with no broker, and the function that gives what it has been sent.
///
/// ```
/// # use dekaf::prelude::*;
/// let (producer, sent) = dekaf::testing::producer();
/// producer.send(Message::new("receipts", "paid"));
/// assert_eq!(sent()[0].record().topic(), "receipts");
/// ```
pub fn producer() -> (Producer, impl Fn() -> Vec<OwnedRecord> + Send + Sync + Clone) {
    let kept = Arc::new(Kept::default());
    (Producer::new(kept.clone()), move || kept.0.lock().clone())
}
