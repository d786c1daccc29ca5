//! One member at work against the model of a queue, with its owner's account of what it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use fastrand::Rng;
use kafka_protocol::protocol::Encodable;

use super::log::Log;
use super::queue::{Partition, Queue};
use super::writer::Record;
use crate::config::Config;
use crate::connection::frame::decode;
use crate::error::Error;
use crate::share::machine::{Machine, Request, Response};
use crate::share::{Acquired, Appetite, LeaseId, ShareEvent, Verdict};

pub(super) struct Holding {
    pub partition: usize,
    pub deadline: Instant,
    /// Its records that have no verdict yet.
    pub open: BTreeSet<i64>,
}

pub(super) struct Shift {
    pub machine: Machine,
    pub queue: Queue,
    pub now: Instant,
    pub asks: Vec<(Arc<str>, Request)>,
    pub held: BTreeMap<LeaseId, Holding>,
    /// Every record that it has been given, with its partition.
    pub given: Vec<(usize, Record)>,
    pub accepted: BTreeSet<(usize, i64)>,
    pub losses: usize,
}

impl Shift {
    pub(super) fn new(logs: Vec<Log>) -> Self {
        let mut config = Config::default();
        // Mutations would otherwise get no further than the checksum.
        (config.checks_crcs, config.size_limit) = (false, 1 << 20);
        let (group, member, asks, held, given, accepted) = Default::default();
        let mut machine = Machine::new(config, group, member, Duration::from_secs(10));
        let mut queue = Queue::default();
        queue
            .partitions
            .extend(logs.into_iter().zip(0..).map(|(log, at)| Partition::new(log, at % 2)));
        machine.assign(queue.assignment(), Instant::now());
        Self { machine, queue, now: Instant::now(), asks, held, given, accepted, losses: 0 }
    }

    pub(super) fn plan(&mut self, records: usize, held_back: i32) {
        let appetite = Appetite { records, bytes: 1 << 24, is_exact: true, is_brisk: false };
        self.asks.extend(self.machine.plan(self.now, appetite, |_, at| at == held_back).0);
        let brokers: BTreeSet<_> = self.asks.iter().map(|(broker, _)| broker).collect();
        assert_eq!(brokers.len(), self.asks.len(), "a session has two requests in flight");
        self.listen();
    }

    pub(super) fn answer(&mut self, broker: &Arc<str>, answer: Result<Response, Error>) {
        if !self.machine.answer(broker, answer, self.now) {
            self.queue.disconnect(broker.parse().unwrap());
        }
        self.listen();
    }

    pub(super) fn listen(&mut self) {
        for event in self.machine.take_events() {
            match event {
                ShareEvent::Acquired(acquired) => self.hold(acquired),
                ShareEvent::Renewed(id, deadline) => {
                    self.held.get_mut(&id).unwrap().deadline = deadline
                }
                ShareEvent::Confirmed { lease, is_over: true, .. } => {
                    assert!(self.held.remove(&lease).unwrap().open.is_empty());
                }
                ShareEvent::Lost(id, _) => {
                    assert!(self.held.remove(&id).is_some());
                    self.losses += 1;
                }
                _ => {}
            }
        }
    }

    fn hold(&mut self, Acquired { lease, partition, deadline, records, .. }: Acquired) {
        let (partition, mut open) = (partition.1 as usize, BTreeSet::new());
        for record in records.iter().flatten().flat_map(Record::all_in) {
            let has_it =
                |one: &Holding| one.partition == partition && one.open.contains(&record.offset);
            assert!(!self.held.values().any(has_it), "a record is held twice");
            assert!(open.last() < Some(&record.offset) && open.insert(record.offset));
            self.given.push((partition, record));
        }
        self.held.insert(lease, Holding { partition, deadline, open });
    }

    /// Gives `verdict` to each record without one that `is_chosen`.
    pub(super) fn decide(&mut self, verdict: Verdict, mut is_chosen: impl FnMut() -> bool) {
        for (&lease, holding) in &mut self.held {
            for offset in holding.open.extract_if(.., |_| is_chosen()) {
                self.machine.decide(lease, offset..offset + 1, verdict);
                self.accepted
                    .extend((verdict == Verdict::Accept).then_some((holding.partition, offset)));
            }
        }
    }

    /// Finishes some records and lets time pass, until there is a request to answer.
    fn next_ask(&mut self) -> (Arc<str>, Request) {
        let mut turn = 0;
        for _ in 0..100 {
            self.decide(Verdict::Accept, || {
                turn += 1;
                turn % 3 == 0
            });
            self.now += Duration::from_secs(4);
            self.plan(6, -1);
            if !self.asks.is_empty() {
                return self.asks.remove(0);
            }
            // No throttle is longer than this.
            self.now += Duration::from_millis(i32::MAX as u64);
        }
        panic!("it asks for nothing any more");
    }
}

/// Takes `input` as the bodies of responses, each after two bytes of length, and answers the
/// oldest request of a share session with each.
pub fn share_anything(input: &[u8]) {
    let (mut shift, mut input) = (Shift::new(vec![Log::default()]), Bytes::copy_from_slice(input));
    while let Ok(length) = input.try_get_u16() {
        let (body, (broker, request)) =
            (input.split_to(input.len().min(length.into())), shift.next_ask());
        let answer = match request {
            Request::Fetch(_) => decode(body, 2).map(|it| Response::Fetch(it, length.into(), true)),
            Request::Acknowledge(_) => decode(body, 2).map(Response::Acknowledge),
        };
        shift.answer(&broker, answer);
    }
}

/// A well-formed input for [`share_anything`].
pub fn shares_seed(seed: u64) -> Vec<u8> {
    let (mut shift, mut input) =
        (Shift::new(vec![Log::random(2, &mut Rng::with_seed(seed))]), Vec::new());
    for _ in 0..6 {
        let ((broker, request), mut body) = (shift.next_ask(), Vec::new());
        let response = shift.queue.answer(0, &request, shift.now);
        match &response {
            Response::Fetch(response, ..) => response.encode(&mut body, 2).unwrap(),
            Response::Acknowledge(response) => response.encode(&mut body, 2).unwrap(),
        }
        input.extend([&(body.len() as u16).to_be_bytes()[..], &body].concat());
        shift.answer(&broker, Ok(response));
    }
    input
}
