//! The fetch state machine. It has no I/O and no clock: it is told the time and the answers,
//! and gives requests and news.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{
    FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse, MetadataRequest,
    MetadataResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};

use super::cursor::Cursor;
use super::metadata::Refresh;
use super::{Event, Source};
use crate::batch::{Position, Reader};
use crate::config::Config;
use crate::error::Error;

/// Names one start of one partition.
pub(crate) type Id = u64;
/// Names a request. Later ones are higher.
pub(crate) type Ticket = u64;

/// Even with a backoff of zero, errors must not make a loop spin.
const SHORTEST_REST: Duration = Duration::from_millis(10);

pub(crate) enum Request {
    Metadata(MetadataRequest),
    Locate(ListOffsetsRequest),
    Validate(OffsetForLeaderEpochRequest),
    Fetch(FetchRequest),
}

pub(crate) enum Response {
    Metadata(MetadataResponse),
    Locate(ListOffsetsResponse),
    Validate(OffsetForLeaderEpochResponse),
    /// With the size of the buffer that its records lie in.
    Fetch(FetchResponse, usize),
}

/// A request to send on a connection that has no other, and to answer with its ticket.
pub(crate) struct Ask {
    pub ticket: Ticket,
    pub address: Arc<str>,
    pub request: Request,
}

pub(crate) enum News {
    /// To be read, and then reported with [`Machine::note_read`] or [`Machine::go_back`].
    Batches(Box<Reader>),
    /// To be told after the batches before it. It is void if they cannot be read.
    InTurn(Event),
    AtOnce(Event),
}

/// A request that has not been answered.
pub(super) struct Flight {
    /// `None` for metadata.
    pub broker: Option<i32>,
    /// Whether the broker may hold it until records come.
    pub is_poll: bool,
    pub partitions: Vec<Id>,
}

pub(crate) struct Machine {
    pub(super) config: Config,
    pub(super) cursors: BTreeMap<Id, Cursor>,
    pub(super) brokers: BTreeMap<i32, Arc<str>>,
    /// Brokers that throttle us, and until when.
    pub(super) throttled: HashMap<i32, Instant>,
    pub(super) flights: BTreeMap<Ticket, Flight>,
    pub(super) refresh: Refresh,
    /// The bytes for each offset in the last response, for partitions that have had none.
    pub(super) record_size: usize,
    pub(super) news: Vec<(Id, News)>,
    /// Drawn once for each answer, so that partitions which fail together come back together.
    jitter: f64,
    rng: fastrand::Rng,
    last_ticket: Ticket,
}

impl Machine {
    pub(crate) fn new(config: Config, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (cursors, brokers, throttled, flights, news, last_ticket) = Default::default();
        let refresh = Refresh::new(rng.u16(..).into());
        let (record_size, jitter) = (100, 1.0);
        Self {
            config,
            cursors,
            brokers,
            throttled,
            flights,
            refresh,
            record_size,
            news,
            jitter,
            rng,
            last_ticket,
        }
    }

    pub(crate) fn start(&mut self, id: Id, source: &Source, from: Option<Position>, now: Instant) {
        self.cursors.insert(id, Cursor::new(source, from, now));
    }

    pub(crate) fn stop(&mut self, id: Id) {
        self.cursors.remove(&id);
    }

    /// Fetches again from `position`, since what came after it was dropped or has a flaw.
    pub(crate) fn go_back(
        &mut self,
        id: Id,
        position: Position,
        flaw: Option<Error>,
        now: Instant,
    ) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        cursor.seek(position);
        if let Some(error) = flaw {
            cursor.unreadable = true;
            self.fail(id, error, now);
        }
    }

    /// Notes that some batches were read to their end.
    pub(crate) fn note_read(&mut self, id: Id) {
        if self.cursors.get(&id).is_some_and(|cursor| cursor.unreadable) {
            self.recover(id);
        }
    }

    pub(crate) fn take_news(&mut self) -> Vec<(Id, News)> {
        std::mem::take(&mut self.news)
    }

    pub(crate) fn answer(&mut self, ticket: Ticket, answer: Result<Response, Error>, now: Instant) {
        let Some(Flight { broker, mut partitions, .. }) = self.flights.remove(&ticket) else {
            return;
        };
        self.jitter = 0.8 + 0.4 * self.rng.f64();
        let Some(broker) = broker else { return self.on_metadata(&partitions, answer, now) };
        // The others were moved, stopped or given a new leader meanwhile.
        partitions.retain(|id| {
            let cursor = self.cursors.get_mut(id).filter(|cursor| cursor.asked == Some(ticket));
            cursor.map(|cursor| (cursor.asked, cursor.answered) = (None, now)).is_some()
        });
        if let Err(error) =
            answer.and_then(|answer| self.on_response(ticket, broker, &partitions, answer, now))
        {
            partitions.iter().for_each(|&id| self.fail(id, error.clone(), now));
        }
    }

    pub(super) fn launch(&mut self, address: Arc<str>, flight: Flight, request: Request) -> Ask {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        for id in flight.partitions.iter().filter(|_| flight.broker.is_some()) {
            self.cursors.entry(*id).and_modify(|cursor| cursor.asked = Some(ticket));
        }
        self.flights.insert(ticket, flight);
        Ask { ticket, address, request }
    }

    /// Rests a partition, which keeps its position, and looks for its leader anew.
    pub(super) fn fail(&mut self, id: Id, error: Error, now: Instant) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        let reports = cursor.fail(error.is_routine(), now);
        let first = match error {
            Error::Kafka(_) | Error::Batch { .. } => self.config.error_backoff,
            _ => self.config.reconnect_backoff,
        };
        let doubled = first.max(SHORTEST_REST) * (1 << (cursor.failures - 1).min(16));
        let rest = doubled.min(self.config.longest_backoff.max(first).max(SHORTEST_REST));
        cursor.rests_until = now + rest.mul_f64(self.jitter);
        self.refresh.is_wanted |= cursor.leader.is_some();
        if reports {
            self.news.push((id, News::AtOnce(Event::Stalled(error))));
        }
    }

    pub(super) fn recover(&mut self, id: Id) {
        if self.cursors.get_mut(&id).is_some_and(Cursor::recover) {
            self.news.push((id, News::AtOnce(Event::Resumed)));
        }
    }
}
