//! The machine and its shelves between a model cluster and model consumers, on a made-up clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use uuid::Uuid;

use super::cluster::{Cluster, Partition, TOPIC};
use super::log::Log;
use super::writer::Record;
use crate::fetch::machine::{Ask, Id, Machine, Response};
use crate::fetch::shelf::Shelf;
use crate::{Config, Error, Event, Position, Room, Sink, Source};

/// What one partition's consumer has been told.
#[derive(Default)]
pub(super) struct Told {
    pub records: Vec<Record>,
    pub position: Option<Position>,
    /// Every other event but `Advanced`, as text.
    pub notes: Vec<String>,
    pub is_rewound: bool,
    pub is_stalled: bool,
    /// How many more records it takes.
    pub room: usize,
}

impl Sink for Arc<Mutex<Told>> {
    fn room(&self, _: &Waker) -> Option<Room> {
        Some(Room { records: self.lock().room, bytes: 1 << 20 }).filter(|room| room.records > 0)
    }

    fn take(&self, event: Event) {
        let told = &mut *self.lock();
        let reached = told.position.map_or(0, |position| position.offset);
        assert!(
            !told.is_rewound
                || matches!(event, Event::Resumed | Event::Stalled(_) | Event::MadeAgain)
        );
        told.is_stalled = matches!(event, Event::Stalled(_))
            || (told.is_stalled && !matches!(event, Event::Resumed));
        let note = match event {
            Event::Records(chunk) => {
                let offsets: Vec<_> = chunk.entries.iter().map(|entry| entry.offset).collect();
                assert!(
                    offsets[0] >= reached && offsets.is_sorted_by(|a, b| a < b),
                    "out of order"
                );
                told.room = told.room.checked_sub(offsets.len()).expect("more records than room");
                told.position = Some(Position {
                    offset: offsets[offsets.len() - 1] + 1,
                    epoch: chunk.leader_epoch,
                });
                return told.records.extend(Record::all_in(&chunk));
            }
            Event::Advanced(to) => {
                assert!(to.offset >= reached, "it advanced backwards");
                told.position = Some(to);
                return;
            }
            Event::Gap(gone) => {
                assert_eq!(gone.start, reached);
                told.position = Some(Position { offset: gone.end, epoch: None });
                format!("gap {gone:?}")
            }
            Event::Rewound(to) => {
                told.records.retain(|record| record.offset < to.offset);
                (told.position, told.is_rewound) = (Some(to), true);
                format!("rewound to {}", to.offset)
            }
            Event::MadeAgain => "made again".into(),
            Event::Stalled(error) => format!("stalled: {error}"),
            Event::Resumed => "resumed".into(),
        };
        told.notes.push(note);
    }
}

pub(super) struct World {
    pub cluster: Cluster,
    pub machine: Machine,
    pub told: Vec<Arc<Mutex<Told>>>,
    pub shelves: BTreeMap<Id, (usize, Shelf)>,
    /// Requests that have not been answered.
    pub asks: Vec<Ask>,
    pub now: Instant,
    /// When the machine wants to plan again.
    pub alarm: Option<Instant>,
    last_id: Id,
}

impl World {
    /// Broker 0 leads every log, and no partition is started.
    pub(super) fn new(logs: Vec<Log>, properties: &[(&str, &str)]) -> Self {
        let mut config = Config::default();
        for (name, value) in [("bootstrap.servers", "bootstrap:0")].iter().chain(properties) {
            config.set(name, value).unwrap();
        }
        let told = logs
            .iter()
            .map(|_| Arc::new(Mutex::new(Told { room: usize::MAX, ..Told::default() })))
            .collect();
        let partitions =
            logs.into_iter().map(|log| Partition { log, ..Partition::default() }).collect();
        let cluster = Cluster { topic_id: Uuid::from_u128(7), partitions };
        let (shelves, asks, alarm, last_id) = Default::default();
        Self {
            cluster,
            machine: Machine::new(config, 1),
            told,
            shelves,
            asks,
            now: Instant::now(),
            alarm,
            last_id,
        }
    }

    /// Starts a partition, or starts it anew, where its consumer has come to.
    pub(super) fn start(&mut self, at: usize) {
        for (id, _) in self.shelves.extract_if(.., |_, (own, _)| *own == at) {
            self.machine.stop(id);
        }
        self.last_id += 1;
        self.told[at].lock().is_rewound = false;
        self.told[at].lock().is_stalled = false;
        let source = Source { topic: TOPIC.into(), partition: at as i32, topic_id: Some(7) };
        self.machine.start(self.last_id, &source, self.told[at].lock().position, self.now);
        self.shelves.insert(self.last_id, (at, Shelf::new(Arc::new(self.told[at].clone()))));
    }

    /// Does what the driver does between two events.
    pub(super) fn work(&mut self) {
        for (id, news) in self.machine.take_news() {
            self.shelves
                .get_mut(&id)
                .into_iter()
                .zip([news])
                .for_each(|((_, shelf), news)| shelf.put(news, self.now));
        }
        for (&id, (_, shelf)) in &mut self.shelves {
            while let Some(mut job) = shelf.next_job(Waker::noop()) {
                job.run(Waker::noop());
                shelf.take_back(id, job, &mut self.machine, self.now);
            }
        }
        for at in 0..self.told.len() {
            if self.told[at].lock().is_rewound {
                self.start(at);
            }
        }
        let (asks, alarm) =
            self.machine.plan(self.now, |id| self.shelves[&id].1.room(Waker::noop()));
        self.asks.extend(asks);
        self.alarm = alarm;
    }

    pub(super) fn answer(&mut self, ask: &Ask, answer: Result<Response, Error>) {
        self.now += Duration::from_millis(1);
        self.machine.answer(ask.ticket, answer, self.now);
        self.work();
    }
}
