//! What one call publishes, or the calls of one pass.
//!
//! Sends are gathered while the calls run, and leave together as soon as one waits or the last
//! has ended. Replies, and everything under `transactional`, are held until their call is
//! accepted. A pass ends at the first call that is not, so a later call proves an earlier one's
//! acceptance.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use dekaf_wire::produce::{Receipt, Shipment};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tracing::error;

use super::message::Message;
use super::outputs::{Outputs, Packing};
use super::producer::{Delivery, Sink};
use crate::words::error::{Error, ErrorKind};
use crate::words::record::Record;
use crate::words::topic::check_name;

/// So much is sent without waiting for the call to pause.
const SHIPMENT_BYTES: usize = 1 << 20;

/// Whose sends a ledger keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Callers {
    /// Nobody's: each is on its own.
    None,
    One,
    Batch,
    /// One for each record, in the order of their offsets.
    Pass,
}

pub(crate) struct Ledger {
    pub(super) sink: Arc<dyn Sink>,
    pub(super) reply_topic: Option<String>,
    callers: Callers,
    is_transactional: bool,
    has_flaw: AtomicBool,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    packing: Packing,
    /// Where deliveries will find the shipment that is being packed.
    label: Option<Arc<SetOnce<Arc<Shipment>>>>,
    sent: Outputs,
    /// The latest call to have sent anything, and what is held for it.
    call: i64,
    held: Vec<Message>,
    /// The calls below this one have been taken over.
    taken: i64,
    is_running: bool,
    /// The last topic whose name was found legal.
    checked: String,
    flaw: Option<Error>,
}

impl Ledger {
    pub(crate) fn new(
        sink: Arc<dyn Sink>,
        callers: Callers,
        is_transactional: bool,
        reply_topic: Option<String>,
    ) -> Arc<Self> {
        let book =
            Book { taken: if callers == Callers::None { i64::MAX } else { 0 }, ..Book::default() };
        let (has_flaw, book) = (AtomicBool::new(false), Mutex::new(book));
        Arc::new(Self { sink, reply_topic, callers, is_transactional, has_flaw, book })
    }

    /// Names the call for `record`.
    #[inline]
    pub(super) fn call_for(&self, record: Record<'_>) -> i64 {
        if self.callers == Callers::Pass { record.offset() } else { 0 }
    }

    /// Runs the calls, and ships what they have sent whenever they wait.
    pub(crate) async fn around<F: Future + ?Sized>(&self, mut calls: Pin<&mut F>) -> F::Output {
        poll_fn(|cx| {
            self.book.lock().is_running = true;
            let polled = calls.as_mut().poll(cx);
            if polled.is_pending() {
                let mut book = self.book.lock();
                book.is_running = false;
                self.ship(&mut book);
            }
            polled
        })
        .await
    }

    /// Gives what the calls below `end`, which were accepted, have published since the last time.
    pub(crate) fn take(&self, end: i64) -> Outputs {
        let mut book = self.book.lock();
        if book.call < end {
            self.release(&mut book);
        }
        self.ship(&mut book);
        let start = std::mem::replace(&mut book.taken, end);
        let is_due = self.callers == Callers::Pass || start < end;
        let outputs = if is_due { book.sent.of(start..end) } else { Outputs::default() };
        Outputs { is_of_batch: self.callers == Callers::Batch, ..outputs }
    }

    /// Drops what is held. Clones of a producer that outlive their call go on without a ledger.
    pub(crate) fn close(&self) {
        let mut book = self.book.lock();
        self.ship(&mut book);
        *book = Book { taken: i64::MAX, ..Book::default() };
    }

    /// Why something that the current call sent can never be written.
    #[inline]
    pub(crate) fn take_flaw(&self) -> Option<Error> {
        if !self.has_flaw.load(Ordering::Relaxed) {
            return None;
        }
        self.has_flaw.store(false, Ordering::Relaxed);
        self.book.lock().flaw.take()
    }

    #[inline]
    pub(crate) fn send(&self, call: i64, message: Message, is_reply: bool) -> Delivery {
        let book = &mut *self.book.lock();
        if call < book.call || call < book.taken {
            return self.send_late(&message);
        }
        if call > book.call {
            self.release(book);
            book.call = call;
        }
        if let Err(error) = check(&message, &mut book.checked) {
            book.flaw.get_or_insert_with(|| error.clone());
            self.has_flaw.store(true, Ordering::Relaxed);
            return Delivery::known(Err(error));
        }
        if is_reply || self.is_transactional {
            book.held.push(message);
            return Delivery::known(Ok(Receipt::UNPLACED));
        }
        let delivery =
            Delivery::due(book.label.get_or_insert_default().clone(), book.packing.records.len());
        self.pack(book, &message);
        if !book.is_running || book.packing.records.size() >= SHIPMENT_BYTES {
            self.ship(book);
        }
        delivery
    }

    #[cold]
    fn send_late(&self, message: &Message) -> Delivery {
        let too_late = "a record was sent after its call had ended, so no transaction can hold it";
        let sent = match self.is_transactional {
            true => Err(Error::new(ErrorKind::Rejected, too_late)),
            false => check(message, &mut String::new())
                .and_then(|()| self.sink.clone().send_alone(message)),
        };
        match sent {
            Ok(shipment) => Delivery::due(Arc::new(SetOnce::new_with(Some(shipment))), 0),
            Err(error) => {
                error!("{error}");
                Delivery::known(Err(error))
            }
        }
    }

    #[inline]
    fn release(&self, book: &mut Book) {
        if !book.held.is_empty() {
            let mut held = std::mem::take(&mut book.held);
            held.drain(..).for_each(|message| self.pack(book, &message));
            book.held = held;
        }
    }

    #[inline]
    fn pack(&self, book: &mut Book, message: &Message) {
        book.packing.add(message);
        book.packing.owners.extend((self.callers == Callers::Pass).then_some(book.call));
    }

    /// A transaction ships for itself.
    fn ship(&self, book: &mut Book) {
        if book.packing.records.is_empty() {
            return;
        }
        let sent =
            std::mem::take(&mut book.packing).seal(self.sink.backlog(), !self.is_transactional);
        if let Some(label) = book.label.take() {
            _ = label.set(sent.shipment.clone());
        }
        if !self.is_transactional {
            self.sink.clone().ship(&sent, None);
        }
        book.sent.add(sent);
    }
}

/// Refuses what no broker could take.
#[inline]
pub(super) fn check(message: &Message, checked: &mut String) -> Result<(), Error> {
    let refuse = |flaw: &str| {
        Error::new(ErrorKind::Rejected, format!("a record cannot be published: {flaw}"))
    };
    if let Some(flaw) = &message.flaw {
        return Err(refuse(flaw));
    }
    let topic = message.outgoing().topic;
    if topic != checked || topic.is_empty() {
        check_name(topic).map_err(|flaw| refuse(&flaw))?;
        topic.clone_into(checked);
    }
    Ok(())
}
