use std::sync::Arc;

use dekaf_wire::produce::Shipment;
use futures_util::FutureExt;
use parking_lot::Mutex;

use crate::clients::schema_registry;
use crate::contracts::layer::BoxFuture;
use crate::contracts::publish::message::{Message, to_record};
use crate::contracts::publish::outputs::{Backlog, Packing, Sent};
use crate::contracts::publish::producer::{Producer, Sink};
use crate::contracts::schemas::{Schemas, complete};
use crate::words::error::Error;
use crate::words::record::OwnedRecord;

struct Kept {
    records: Mutex<Vec<OwnedRecord>>,
    backlog: Arc<Backlog>,
    schemas: Schemas,
}

impl Sink for Kept {
    fn ship(self: Arc<Self>, Sent { shipment, blanks, .. }: &Sent, _: Option<Vec<usize>>) {
        // The registry in memory answers at once.
        complete(Some(&self.schemas), shipment, blanks.as_deref().unwrap_or_default())
            .now_or_never();
        shipment.with_records(|all| {
            self.records.lock().extend((0..all.len()).map(|at| to_record(all.get(at))))
        });
        shipment.pretend_stored();
    }

    fn send_alone(self: Arc<Self>, message: &Message) -> Result<Arc<Shipment>, Error> {
        let mut packing = Packing::default();
        packing.add(message);
        let sent = packing.seal(&self.backlog, false);
        self.ship(&sent, None);
        Ok(sent.shipment.clone())
    }

    fn request(
        self: Arc<Self>,
        _: Message,
        _: String,
    ) -> BoxFuture<'static, Result<OwnedRecord, Error>> {
        Box::pin(async { Err(Error::config("nothing answers a request here; use a `Harness`")) })
    }

    fn backlog(&self) -> &Arc<Backlog> {
        &self.backlog
    }

    fn schemas(&self) -> Option<&Schemas> {
        Some(&self.schemas)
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
    let (records, backlog) = Default::default();
    let kept = Arc::new(Kept { records, backlog, schemas: schema_registry::in_memory() });
    (Producer::new(kept.clone()), move || kept.records.lock().clone())
}
