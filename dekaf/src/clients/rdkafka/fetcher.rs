//! The librdkafka fetcher. It runs on its member's thread.
//!
//! Every partition feeds one queue, which bounds what librdkafka prefetches. A partition with
//! no credit is waited for briefly and then paused, so that it cannot hold up the others.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka_sys as sys;
use tracing::{debug, warn};

use super::group_client::GroupClient;
use super::list;
use super::messages::{Message, Queue};
use crate::contracts::fetch::{Feed, Fetched};
use crate::words::credit::Load;
use crate::words::run::{Entry, Run};
use crate::words::text::Escaped;
use crate::words::topic::{Position, TopicPartition};

/// Below the size at which the system allocator maps fresh pages for each buffer.
const RUN_BYTES: usize = 120 * 1024;
/// Pausing throws away what was prefetched, so a quick partition is worth this wait.
const PATIENCE: Duration = Duration::from_millis(50);
/// How long one partition may keep others that have records waiting, between two of its pauses.
/// While its queue is full, librdkafka fetches the same partition first every time.
const COURTESY: Duration = Duration::from_millis(2);
const REST_AFTER_ERROR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Told to start, but not assigned yet.
    Expected,
    Flowing,
    /// To be resumed at its own position, once it has credit and this time has passed.
    Paused(Option<Instant>),
}

struct Slot {
    partition: TopicPartition,
    feed: Feed,
    state: State,
    /// `None` until the earliest offset is known.
    next: Option<Position>,
    /// Nothing has arrived since we named the position, so a jump from it is the log's own.
    just_placed: bool,
    at_end: bool,
    /// For how long it has kept other partitions waiting.
    held_up: Duration,
}

pub(super) struct Slots<'c> {
    client: &'c GroupClient,
    waker: Waker,
    by_topic: HashMap<Arc<str>, HashMap<i32, Slot>>,
    scratch: Vec<u8>,
    any_paused: bool,
}

impl<'c> Slots<'c> {
    pub(super) fn new(client: &'c GroupClient, waker: Waker) -> Self {
        Self { client, waker, by_topic: HashMap::new(), scratch: Vec::new(), any_paused: false }
    }

    pub(super) fn start(
        &mut self,
        partition: TopicPartition,
        next: Option<Position>,
        feed: Feed,
        assigned: bool,
    ) {
        let state = if assigned { State::Paused(None) } else { State::Expected };
        self.any_paused |= assigned;
        let slots = self.by_topic.entry(partition.topic.clone()).or_default();
        slots.insert(
            partition.partition,
            Slot {
                partition,
                feed,
                state,
                next,
                just_placed: true,
                at_end: false,
                held_up: Duration::ZERO,
            },
        );
    }

    pub(super) fn stop(&mut self, partition: &TopicPartition) {
        let slots = self.by_topic.get_mut(&partition.topic);
        if slots.and_then(|slots| slots.remove(&partition.partition)).is_some() {
            _ = self.client.pause(&list::of([partition]));
        }
    }

    /// The list to assign `partitions` with.
    pub(super) fn placed(&mut self, partitions: &[TopicPartition]) -> TopicPartitionList {
        // Answering a rebalance makes librdkafka resume the other partitions from its own idea
        // of their position, which can be stale.
        for slot in self.by_topic.values_mut().flat_map(HashMap::values_mut) {
            if slot.state == State::Flowing {
                (slot.state, self.any_paused) = (State::Paused(None), true);
            }
        }
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            let slot = self
                .by_topic
                .get_mut(&partition.topic)
                .and_then(|slots| slots.get_mut(&partition.partition));
            let position = slot.and_then(|slot| {
                slot.state = State::Flowing;
                slot.next
            });
            list::add(&mut list, partition, self.client.context().adapt(position), None);
        }
        list
    }

    /// Resumes the partitions that can go on, and says whether any cannot.
    pub(super) fn resume(&mut self) -> bool {
        if !self.any_paused {
            return false;
        }
        let mut list = TopicPartitionList::new();
        self.any_paused = false;
        for slot in self.by_topic.values_mut().flat_map(HashMap::values_mut) {
            let State::Paused(until) = slot.state else { continue };
            slot.feed.account.wake_on_credit(&self.waker);
            if slot.feed.account.is_refilled() && until.is_none_or(|until| until <= Instant::now())
            {
                list::add(&mut list, &slot.partition, self.client.context().adapt(slot.next), None);
            }
            self.any_paused = true;
        }
        if list.count() == 0 {
            return self.any_paused;
        }
        // The seek also wakes the broker's thread, which resuming alone does not.
        let sought = self
            .client
            .resume(&list)
            .and_then(|()| self.client.seek_partitions(list, Duration::from_secs(5)));
        let sought = sought.inspect_err(|error| debug!("could not resume partitions: {error}"));
        for element in sought.iter().flat_map(list::read).filter(|element| element.result.is_ok()) {
            let TopicPartition { topic, partition } = element.partition;
            if let Some(slot) =
                self.by_topic.get_mut(&topic).and_then(|slots| slots.get_mut(&partition))
            {
                (slot.state, slot.just_placed, slot.held_up) =
                    (State::Flowing, true, Duration::ZERO);
            }
        }
        true
    }

    /// Hands on what `queue` holds, and says whether it held anything.
    pub(super) fn pump(&mut self, queue: &Queue) -> bool {
        let messages = queue.take();
        let (mut rest, mut patient_until) = (&messages[..], None);
        let slots = self.by_topic.values().flat_map(HashMap::values);
        let mut behind = slots.filter(|slot| slot.state == State::Flowing && !slot.at_end);
        let others_wait = messages.len() > 1 && behind.nth(1).is_some();
        while let Some(first) = rest.first() {
            let length = match first.error() {
                Some(_) => 1,
                None => 1 + rest.windows(2).take_while(|pair| pair[1].follows(&pair[0])).count(),
            };
            let (same_partition, later) = rest.split_at(length);
            rest = later;
            let found = first
                .partition()
                .and_then(|(topic, at)| self.by_topic.get_mut(topic)?.get_mut(&at));
            let Some(slot) = found.filter(|slot| slot.state == State::Flowing) else { continue };
            let mut pump = Pump {
                client: self.client,
                waker: &self.waker,
                scratch: &mut self.scratch,
                slot,
                others_wait,
            };
            if let Err(pause) = pump.messages(same_partition, &mut patient_until) {
                _ = self.client.pause(&list::of([&slot.partition]));
                (slot.state, self.any_paused) = (pause, true);
            }
        }
        !messages.is_empty()
    }
}

/// Hands on one partition's messages. An `Err` is the state to pause it in.
struct Pump<'a> {
    client: &'a GroupClient,
    waker: &'a Waker,
    scratch: &'a mut Vec<u8>,
    slot: &'a mut Slot,
    /// Whether another partition has records to fetch.
    others_wait: bool,
}

impl Pump<'_> {
    fn messages(
        &mut self,
        mut messages: &[Message<'_>],
        patient_until: &mut Option<Instant>,
    ) -> Result<(), State> {
        match messages[0].error() {
            Some((RDKafkaErrorCode::PartitionEOF, _)) => {
                return self.end_of_log(messages[0].offset());
            }
            // librdkafka steps over a batch that it cannot read. We go back to it instead.
            Some((_, text)) => return Err(self.rest(&text)),
            None => self.slot.at_end = false,
        }
        while let Some(first) = messages.first() {
            let epoch = first.leader_epoch();
            self.reach(first.offset(), |slot| slot.next.is_some_and(|next| next.epoch == epoch))?;
            let credit = self.await_credit(patient_until)?;
            let mut size = Load { records: 0, bytes: 0 };
            for message in messages.iter().take(credit.records) {
                let (full, mine) = (size.bytes + size.records * size_of::<Entry>(), message.size());
                if size.records > 0
                    && (full + mine > credit.bytes.min(RUN_BYTES)
                        || message.leader_epoch() != epoch)
                {
                    break;
                }
                size = Load { records: size.records + 1, bytes: size.bytes + mine };
            }
            let (taken, later) = messages.split_at(size.records);
            let mut run = Run::with_capacity(self.slot.partition.clone(), size);
            run.leader_epoch = epoch;
            let copied =
                taken.iter().try_for_each(|message| message.copy_to(&mut run, self.scratch));
            if let Some(last) = run.entries.last() {
                self.slot.next = Some(Position { offset: last.offset.saturating_add(1), epoch });
                self.slot.just_placed = false;
                (self.slot.feed.deliver)(Fetched::Run(run.charged_to(&self.slot.feed.account)));
            }
            copied
                .map_err(|code| self.rest(&format!("a record's headers cannot be read: {code}")))?;
            messages = later;
        }
        Ok(())
    }

    fn end_of_log(&mut self, end: i64) -> Result<(), State> {
        let client = self.client;
        self.slot.at_end = true;
        self.reach(end, |slot| {
            let list = list::of([&slot.partition]);
            // SAFETY: the client and the list are live.
            unsafe { sys::rd_kafka_position(client.client().native_ptr(), list.ptr()) };
            list::read(&list)[0].position.is_some_and(|passed| passed.offset >= end)
        })?;
        if self.slot.next.is_none_or(|next| next.offset < end) {
            self.slot.next =
                Some(Position { offset: end, epoch: self.slot.next.and_then(|next| next.epoch) });
            (self.slot.feed.deliver)(Fetched::Advanced(end));
        }
        Ok(())
    }

    /// Checks the step from the expected offset to the one that arrived.
    fn reach(
        &mut self,
        offset: i64,
        is_plain_gap: impl FnOnce(&Slot) -> bool,
    ) -> Result<(), State> {
        let Some(Position { offset: expected, .. }) = self.slot.next else { return Ok(()) };
        if offset < expected {
            (self.slot.feed.deliver)(Fetched::Rewound(offset));
            return Err(State::Expected);
        }
        if offset == expected {
            return Ok(());
        }
        // After a truncation librdkafka drops what it had queued, even below where the logs
        // diverged. So a jump that may come from a new leader is fetched again to be sure.
        if !self.slot.just_placed && !is_plain_gap(self.slot) {
            return Err(State::Paused(None));
        }
        let earliest = self.earliest().min(offset);
        if earliest > expected {
            (self.slot.feed.deliver)(Fetched::Gap(expected..earliest));
            self.slot.next = Some(Position { offset: earliest, epoch: None });
        }
        Ok(())
    }

    /// The partition's first offset, as of the last fetch.
    fn earliest(&self) -> i64 {
        let (mut low, mut high) = (-1, -1);
        let topic = std::ffi::CString::new(self.slot.partition.topic()).unwrap_or_default();
        let (client, partition) =
            (self.client.client().native_ptr(), self.slot.partition.partition);
        // SAFETY: the client and the name are live, and the call only writes the two numbers.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                client,
                topic.as_ptr(),
                partition,
                &mut low,
                &mut high,
            )
        };
        low
    }

    fn await_credit(&mut self, patient_until: &mut Option<Instant>) -> Result<Load, State> {
        let Slot { feed: Feed { account, waits, .. }, held_up, .. } = self.slot;
        let available =
            || Some(account.credit()).filter(|credit| credit.records > 0 && credit.bytes > 0);
        loop {
            if let Some(credit) = available() {
                return Ok(credit);
            }
            let now = Instant::now();
            let mut left =
                patient_until.get_or_insert(now + PATIENCE).saturating_duration_since(now);
            if self.others_wait {
                left = left.min(COURTESY.saturating_sub(*held_up));
            }
            if left.is_zero() || *waits {
                return Err(State::Paused(None));
            }
            account.wake_on_credit(self.waker);
            if available().is_none() {
                std::thread::park_timeout(left);
            }
            *held_up += if self.others_wait { now.elapsed() } else { Duration::ZERO };
        }
    }

    fn rest(&self, cause: &str) -> State {
        let Slot { partition, next, .. } = &self.slot;
        let offset = next.map_or(0, |next| next.offset);
        warn!("cannot fetch {partition}@{offset}, and will keep trying: {}", Escaped(cause));
        State::Paused(Some(Instant::now() + REST_AFTER_ERROR))
    }
}
