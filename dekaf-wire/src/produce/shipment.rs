//! Records on their way, and what has become of each.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use kafka_protocol::ResponseError;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::records::Records;
use crate::error::Error;

/// Where the broker has stored a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// Its partition.
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
}

impl Receipt {
    /// For a record that has no place yet: both numbers are -1.
    pub const UNPLACED: Self = Self { partition: -1, offset: -1 };
}

/// Why a record has not been stored.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The topic that it is for.
    pub topic: Arc<str>,
    /// What went wrong.
    pub error: Error,
}

/// Where the fault for a [`Refusal`] lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The record is too large, or not valid for its topic.
    Record,
    /// The topic does not exist.
    NoSuchTopic,
    /// With the cluster, the rights or the network.
    Other,
}

impl Refusal {
    /// Where the fault lies.
    pub fn blame(&self) -> Blame {
        Blame::of(&self.error)
    }
}

impl Blame {
    pub(super) fn of(error: &Error) -> Self {
        use ResponseError::*;
        match error {
            Error::Kafka(MessageTooLarge | RecordListTooLarge | InvalidRecord) => Self::Record,
            Error::Kafka(UnknownTopicOrPartition) => Self::NoSuchTopic,
            _ => Self::Other,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use ResponseError::*;
        write!(f, "{} refused it: ", self.topic)?;
        f.write_str(match self.error {
            Error::Kafka(UnknownTopicOrPartition) => "the topic does not exist",
            Error::Kafka(MessageTooLarge) => "it is too large for the topic's max.message.bytes",
            Error::Kafka(RecordListTooLarge) => "it is too large for one request or log segment",
            Error::Kafka(InvalidRecord) => "it is not valid there; a compacted topic needs a key",
            Error::Kafka(TopicAuthorizationFailed | ClusterAuthorizationFailed) => {
                "authorization failed: an ACL must allow writing to the topic"
            }
            ref error => return error.fmt(f),
        })
    }
}

#[derive(Clone)]
enum State {
    Waiting,
    /// It keeps its place in line.
    Stalled(Arc<Refusal>),
    Refused(Arc<Refusal>),
    Stored(Receipt),
}

/// Records that are sent together. They may be for different topics, and may fare differently.
pub struct Shipment {
    cargo: Mutex<Cargo>,
    changed: Notify,
    pub(super) timestamp: i64,
}

pub(super) struct Cargo {
    pub records: Records,
    states: Vec<State>,
    /// How many are neither stored nor refused.
    open: usize,
    stored: usize,
    is_patient: bool,
}

impl Cargo {
    pub(super) fn is_open(&self, index: usize) -> bool {
        matches!(self.states[index], State::Waiting | State::Stalled(_))
    }

    pub(super) fn store(&mut self, index: usize, receipt: Receipt) {
        self.stored += usize::from(self.is_open(index));
        self.close(index, State::Stored(receipt));
    }

    /// Refuses the record, unless the shipment is patient and the record is not to blame.
    pub(super) fn hinder(&mut self, index: usize, refusal: &Arc<Refusal>) {
        if !self.is_patient || refusal.blame() == Blame::Record {
            self.close(index, State::Refused(refusal.clone()));
        } else if self.is_open(index) {
            self.states[index] = State::Stalled(refusal.clone());
        }
    }

    fn close(&mut self, index: usize, state: State) {
        if self.is_open(index) {
            (self.states[index], self.open) = (state, self.open - 1);
        }
    }

    fn result(&self, range: Range<usize>) -> Option<Result<(), (usize, Arc<Refusal>)>> {
        if self.stored == self.states.len() {
            return Some(Ok(()));
        }
        let mut result = Some(Ok(()));
        for index in range {
            match &self.states[index] {
                State::Stored(_) => {}
                State::Waiting => result = None,
                State::Stalled(why) | State::Refused(why) => {
                    return Some(Err((index, why.clone())));
                }
            }
        }
        result
    }
}

impl Shipment {
    /// A record that is hindered is refused; or, if the shipment `is_patient`, it is reported
    /// and keeps its place, so that nothing overtakes it.
    pub fn new(records: Records, is_patient: bool) -> Arc<Self> {
        let (open, states) = (records.len(), vec![State::Waiting; records.len()]);
        let cargo = Mutex::new(Cargo { records, states, open, stored: 0, is_patient });
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64);
        Arc::new(Self { cargo, changed: Notify::new(), timestamp })
    }

    /// Waits until all the records in `range` are stored.
    ///
    /// # Errors
    /// The index of the first that is hindered or refused, and why.
    pub async fn stored(&self, range: Range<usize>) -> Result<(), (usize, Arc<Refusal>)> {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = self.result(range.clone()) {
                return result;
            }
            changed.await;
        }
    }

    /// What [`stored`](Self::stored) would give now, if anything.
    pub fn result(&self, range: Range<usize>) -> Option<Result<(), (usize, Arc<Refusal>)>> {
        self.lock().result(range)
    }

    /// Where a record is, if it has been stored.
    pub fn receipt(&self, index: usize) -> Option<Receipt> {
        if let State::Stored(receipt) = self.lock().states[index] { Some(receipt) } else { None }
    }

    /// Whether each record is stored or refused.
    pub fn has_ended(&self) -> bool {
        self.lock().open == 0
    }

    /// From now on a record that is hindered is refused.
    pub fn lose_patience(&self) {
        self.lock().is_patient = false;
    }

    /// Refuses those in `range` that have not been stored. Any that has left may be all the same.
    pub fn withdraw(&self, range: Range<usize>) {
        self.change(|cargo| {
            for index in range {
                if cargo.is_open(index) {
                    let (topic, error) = (cargo.records.get(index).topic.into(), Error::Withdrawn);
                    cargo.close(index, State::Refused(Arc::new(Refusal { topic, error })));
                }
            }
        });
    }

    /// Tells the records for the refusal's topic that they cannot be sent for now.
    pub fn hinder(&self, refusal: &Arc<Refusal>) {
        self.change(|cargo| {
            for index in 0..cargo.states.len() {
                if cargo.records.get(index).topic == &*refusal.topic {
                    cargo.hinder(index, refusal);
                }
            }
        });
    }

    /// Those among `indices` that are neither stored nor refused.
    pub fn open_among(&self, indices: &[usize]) -> Vec<usize> {
        let cargo = self.lock();
        indices.iter().copied().filter(|&index| cargo.is_open(index)).collect()
    }

    /// For a stand-in that keeps records itself: each gets [`Receipt::UNPLACED`].
    pub fn pretend_stored(&self) {
        self.change(|cargo| {
            (0..cargo.states.len()).for_each(|at| cargo.store(at, Receipt::UNPLACED))
        });
    }

    /// Gives access to the records, which must not change once they have been sent.
    pub fn with_records<T>(&self, access: impl FnOnce(&mut Records) -> T) -> T {
        access(&mut self.lock().records)
    }

    /// Makes those in `range` that were refused wait again, and gives them for
    /// [`Writer::send_only`](super::Writer::send_only).
    pub fn reopen(&self, range: Range<usize>) -> Vec<usize> {
        let mut cargo = self.lock();
        let refused = range.filter(|&index| matches!(cargo.states[index], State::Refused(_)));
        let refused: Vec<_> = refused.collect();
        refused.iter().for_each(|&index| cargo.states[index] = State::Waiting);
        cargo.open += refused.len();
        refused
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Cargo> {
        self.cargo.lock()
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Cargo)) {
        change(&mut self.lock());
        self.changed.notify_waiters();
    }
}

impl fmt::Debug for Shipment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shipment").finish_non_exhaustive()
    }
}
