//! Turns one partition's messages into runs, within its credit and without skipping any.

use std::task::Waker;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka_sys as sys;

use super::group_client::GroupClient;
use super::list;
use super::messages::Message;
use crate::contracts::fetch::{Feed, Fetched};
use crate::words::credit::Load;
use crate::words::run::{Draft, Entry};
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
pub(super) enum State {
    /// Told to start, but not assigned yet.
    Expected,
    Flowing,
    /// To be resumed at its own position, once it has credit and this time has passed.
    Paused(Option<Instant>),
}

pub(super) struct Slot {
    pub partition: TopicPartition,
    pub feed: Feed,
    pub state: State,
    /// `None` until the earliest offset is known.
    pub next: Option<Position>,
    /// Nothing has arrived since we named the position, so a jump from it is the log's own.
    pub just_placed: bool,
    pub at_end: bool,
    pub stalled: bool,
    /// For how long it has kept other partitions waiting.
    pub held_up: Duration,
}

/// Hands on one partition's messages. An `Err` is the state to pause it in.
pub(super) struct Pump<'a> {
    pub client: &'a GroupClient,
    pub waker: &'a Waker,
    pub scratch: &'a mut Vec<u8>,
    pub slot: &'a mut Slot,
    /// Whether another partition has records to fetch.
    pub others_wait: bool,
}

impl Pump<'_> {
    pub(super) fn messages(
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
            // Headers are not in that size, since they are unknown until they are parsed.
            let (mut draft, mut copied) = (Draft::with_capacity(size), Ok(()));
            for message in &messages[..size.records] {
                copied = message.copy_to(&mut draft, self.scratch);
                if copied.is_err() || draft.size() > credit.bytes.min(RUN_BYTES) {
                    break;
                }
            }
            let run = draft.finish(self.slot.partition.clone(), epoch);
            messages = &messages[run.entries.len()..];
            if let Some(last) = run.entries.last() {
                self.slot.next = Some(Position { offset: last.offset.saturating_add(1), epoch });
                self.slot.just_placed = false;
                self.note_progress();
                (self.slot.feed.deliver)(Fetched::Run(run.charged_to(&self.slot.feed.account)));
            }
            copied
                .map_err(|code| self.rest(&format!("a record's headers cannot be read: {code}")))?;
        }
        Ok(())
    }

    fn end_of_log(&mut self, end: i64) -> Result<(), State> {
        let client = self.client;
        self.slot.at_end = true;
        self.note_progress();
        self.reach(end, |slot| {
            let list = list::of([&slot.partition]);
            // SAFETY: the client and the list are live.
            unsafe { sys::rd_kafka_position(client.client().native_ptr(), list.ptr()) };
            list::read(&list)[0].position.is_some_and(|passed| passed.offset >= end)
        })?;
        if self.slot.next.is_none_or(|next| next.offset < end) {
            let next = Position { offset: end, epoch: self.slot.next.and_then(|next| next.epoch) };
            self.slot.next = Some(next);
            (self.slot.feed.deliver)(Fetched::Advanced(next));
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
            (self.slot.feed.deliver)(Fetched::Rewound(Position { offset, epoch: None }));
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

    fn rest(&mut self, cause: &str) -> State {
        let cause = format!("at offset {}: {cause}", self.slot.next.map_or(0, |next| next.offset));
        self.slot.stalled = true;
        (self.slot.feed.deliver)(Fetched::Stalled { cause, too_old: false });
        State::Paused(Some(Instant::now() + REST_AFTER_ERROR))
    }

    fn note_progress(&mut self) {
        if std::mem::take(&mut self.slot.stalled) {
            (self.slot.feed.deliver)(Fetched::Resumed);
        }
    }
}
