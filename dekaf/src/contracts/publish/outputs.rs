//! What has been published, for as long as a record waits for it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use dekaf_wire::produce::{Field, Records, Refusal, Shipment};
use tokio::sync::Notify;

use super::message::Message;
use crate::contracts::copy::Outgoing;
use crate::contracts::schemas::Schema;

const BACKLOG_BYTES: usize = 32 << 20;
/// What keeping track of one record takes.
const RECORD_OVERHEAD: usize = 64;
const SHIPMENT_OVERHEAD: usize = 512;

/// How much has been published that Kafka has not confirmed.
#[derive(Default)]
pub(crate) struct Backlog {
    bytes: AtomicUsize,
    shrunk: Notify,
}

impl Backlog {
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > BACKLOG_BYTES
    }

    pub(crate) async fn room(&self) {
        loop {
            let shrunk = self.shrunk.notified();
            if !self.is_full() {
                return;
            }
            shrunk.await;
        }
    }
}

/// A key or a value whose frame lacks the id of its schema.
#[derive(Clone, Copy)]
pub(crate) struct Blank {
    pub index: usize,
    pub field: Field,
    pub schema: &'static Schema,
}

/// Records that are being gathered into a shipment.
#[derive(Default)]
pub(crate) struct Packing {
    pub(super) records: Records,
    blanks: Vec<Blank>,
    /// For each, the offset of the record whose call sent it; or none, if all are of one call.
    pub(super) owners: Vec<i64>,
}

impl Packing {
    #[inline]
    pub(crate) fn add(&mut self, message: &Message) {
        let index = self.records.len();
        for (schema, field) in message.schemas.into_iter().zip([Field::Key, Field::Value]) {
            self.blanks.extend(schema.map(|schema| Blank { index, field, schema }));
        }
        self.add_copy(message.outgoing());
    }

    #[inline]
    pub(crate) fn add_copy(&mut self, record: Outgoing<'_>) {
        self.records.push(record);
    }

    pub(crate) fn seal(self, backlog: &Arc<Backlog>, is_patient: bool) -> Arc<Sent> {
        let Self { records, blanks, owners } = self;
        let weight = SHIPMENT_OVERHEAD + records.size() + records.len() * RECORD_OVERHEAD;
        backlog.bytes.fetch_add(weight, Ordering::Relaxed);
        let (count, shipment) = (records.len(), Shipment::new(records, is_patient));
        let (blanks, backlog) = ((!blanks.is_empty()).then(|| blanks.into()), backlog.clone());
        Arc::new(Sent { shipment, blanks, count, owners, backlog, weight })
    }
}

/// A shipment that somebody waits for. Once nobody does, it is given up at its next hindrance.
pub(crate) struct Sent {
    pub shipment: Arc<Shipment>,
    pub blanks: Option<Arc<[Blank]>>,
    pub count: usize,
    owners: Vec<i64>,
    backlog: Arc<Backlog>,
    weight: usize,
}

impl Drop for Sent {
    fn drop(&mut self) {
        self.shipment.lose_patience();
        if self.backlog.bytes.fetch_sub(self.weight, Ordering::Relaxed) > BACKLOG_BYTES {
            self.backlog.shrunk.notify_waiters();
        }
    }
}

/// What the calls for some records have published.
#[derive(Clone, Default)]
pub(crate) struct Outputs {
    pub portions: Vec<(Arc<Sent>, Range<usize>)>,
    /// Whether it is one call's, for several records.
    pub is_of_batch: bool,
}

impl Outputs {
    pub(crate) fn is_empty(&self) -> bool {
        self.portions.is_empty()
    }

    pub(crate) fn add(&mut self, sent: Arc<Sent>) {
        let all = 0..sent.count;
        self.portions.push((sent, all));
    }

    /// What the calls for the records at these offsets have published.
    pub(crate) fn of(&self, offsets: Range<i64>) -> Self {
        let narrow = |(sent, range): &(Arc<Sent>, Range<usize>)| {
            let place = |offset| sent.owners.partition_point(|&owner| owner < offset);
            let own = place(offsets.start).max(range.start)..place(offsets.end).min(range.end);
            let own = if sent.owners.is_empty() { range.clone() } else { own };
            (!own.is_empty()).then(|| (sent.clone(), own))
        };
        Self { portions: self.portions.iter().filter_map(narrow).collect(), ..*self }
    }

    /// Waits until Kafka has confirmed everything, or something is hindered.
    pub(crate) async fn stored(&self) -> Result<(), Arc<Refusal>> {
        for (sent, range) in &self.portions {
            sent.shipment.stored(range.clone()).await.map_err(|(_, refusal)| refusal)?;
        }
        Ok(())
    }

    pub(crate) fn are_stored(&self) -> bool {
        let mut portions = self.portions.iter();
        portions.all(|(sent, range)| matches!(sent.shipment.result(range.clone()), Some(Ok(()))))
    }

    /// Why each portion that is hindered now is so.
    pub(crate) fn refusals(&self) -> impl Iterator<Item = Arc<Refusal>> {
        let results =
            self.portions.iter().filter_map(|(sent, range)| sent.shipment.result(range.clone()));
        results.filter_map(|result| Some(result.err()?.1))
    }

    /// Keeps what has not left yet from being written.
    pub(crate) fn withdraw(&self) {
        self.portions.iter().for_each(|(sent, range)| sent.shipment.withdraw(range.clone()));
    }
}
