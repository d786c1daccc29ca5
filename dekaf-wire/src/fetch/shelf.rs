//! What has been fetched for one partition, until its sink has room for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::machine::{Id, Machine, News};
use super::{Event, Sink};
use crate::batch::{Position, Reader, Room};
use crate::error::Error;

/// One response is read while the next is on its way or waits.
const RESPONSES_AHEAD: usize = 2;

enum Item {
    Batches(Box<Reader>),
    Event(Event),
}

pub(crate) struct Shelf {
    sink: Arc<dyn Sink>,
    items: VecDeque<Item>,
    /// The size of the batches that a job has.
    lent: Option<usize>,
    /// Since when it has held something.
    since: Option<Instant>,
}

/// Reading one response's batches into the sink, on any thread.
pub(crate) struct Job {
    sink: Arc<dyn Sink>,
    reader: Box<Reader>,
    outcome: Result<(), Error>,
}

impl Shelf {
    pub(crate) fn new(sink: Arc<dyn Sink>) -> Self {
        Self { sink, items: VecDeque::new(), lent: None, since: None }
    }

    pub(crate) fn put(&mut self, news: News, now: Instant) {
        self.items.push_back(match news {
            News::Batches(reader) => Item::Batches(reader),
            News::InTurn(event) => Item::Event(event),
            News::AtOnce(event) => return self.sink.take(event),
        });
        self.since.get_or_insert(now);
    }

    /// How much memory it keeps alive.
    pub(crate) fn size(&self) -> usize {
        let size = |item: &Item| if let Item::Batches(reader) = item { reader.size() } else { 0 };
        self.items.iter().map(size).chain(self.lent).sum()
    }

    /// How much more to fetch, if anything.
    pub(crate) fn room(&self, waker: &Waker) -> Option<Room> {
        let ahead = self.items.len() + usize::from(self.lent.is_some());
        (ahead < RESPONSES_AHEAD).then(|| self.sink.room(waker))?
    }

    /// Tells the events at the front, and gives the batches behind them if there is room.
    pub(crate) fn next_job(&mut self, waker: &Waker) -> Option<Job> {
        while self.lent.is_none() {
            let is_due =
                |item: &mut Item| matches!(item, Item::Event(_)) || self.sink.room(waker).is_some();
            match self.items.pop_front_if(is_due) {
                Some(Item::Event(event)) => self.sink.take(event),
                Some(Item::Batches(reader)) => {
                    self.lent = Some(reader.size());
                    return Some(Job { sink: self.sink.clone(), reader, outcome: Ok(()) });
                }
                None => {
                    self.since.take_if(|_| self.items.is_empty());
                    break;
                }
            }
        }
        None
    }

    pub(crate) fn take_back(&mut self, id: Id, job: Job, machine: &mut Machine, now: Instant) {
        self.lent = None;
        match job.outcome {
            Err(flaw) => self.clear(id, job.reader.position(), Some(flaw), machine, now),
            Ok(()) if job.reader.is_finished() => {
                self.since = Some(now);
                machine.note_read(id);
            }
            Ok(()) => self.items.push_front(Item::Batches(job.reader)),
        }
    }

    /// Since when the batches at the front have been there, if they wait for room.
    pub(crate) fn waiting_since(&self) -> Option<Instant> {
        self.since.filter(|_| self.lent.is_none() && !self.items.is_empty())
    }

    /// Drops batches that wait for room, to fetch them again when there is some.
    pub(crate) fn evict(&mut self, id: Id, machine: &mut Machine, now: Instant) {
        if let (None, Some(Item::Batches(reader))) = (self.lent, self.items.front()) {
            self.clear(id, reader.position(), None, machine, now);
        }
    }

    fn clear(
        &mut self,
        id: Id,
        position: Position,
        flaw: Option<Error>,
        machine: &mut Machine,
        now: Instant,
    ) {
        self.items.clear();
        self.since = None;
        machine.go_back(id, position, flaw, now);
    }
}

impl Job {
    pub(crate) fn size(&self) -> usize {
        self.reader.size()
    }

    /// Reads for as long as the sink has room.
    pub(crate) fn run(&mut self, waker: &Waker) {
        let mut told = self.reader.position();
        while !self.reader.is_finished()
            && self.outcome.is_ok()
            && let Some(room) = self.sink.room(waker)
        {
            match self.reader.read(room) {
                Ok(Some(chunk)) => {
                    told.offset = chunk.entries.last().map_or(told.offset, |last| last.offset + 1);
                    self.sink.take(Event::Records(chunk));
                }
                other => self.outcome = other.map(drop),
            }
        }
        if self.reader.position().offset > told.offset {
            self.sink.take(Event::Advanced(self.reader.position()));
        }
    }
}
