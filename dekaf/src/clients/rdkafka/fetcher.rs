//! The librdkafka fetcher. It runs on its member's thread.
//!
//! Every partition feeds one queue, which bounds what librdkafka prefetches. A partition with
//! no credit is waited for briefly and then paused, so that it cannot hold up the others.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};
use tracing::debug;

use super::group_client::GroupClient;
use super::list;
use super::messages::Queue;
use super::pump::{Pump, Slot, State};
use crate::contracts::fetch::Feed;
use crate::words::topic::{Position, TopicPartition};

type ByTopic = HashMap<Arc<str>, HashMap<i32, Slot>>;

pub(super) struct Slots<'c> {
    client: &'c GroupClient,
    waker: Waker,
    by_topic: ByTopic,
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
                stalled: false,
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

    /// The list to assign `partitions` with, and those among them that another fetcher has.
    pub(super) fn placed(&mut self, partitions: &[TopicPartition]) -> [TopicPartitionList; 2] {
        // Answering a rebalance makes librdkafka resume the other partitions from its own idea
        // of their position, which can be stale.
        for slot in self.by_topic.values_mut().flat_map(HashMap::values_mut) {
            if slot.state == State::Flowing {
                (slot.state, self.any_paused) = (State::Paused(None), true);
            }
        }
        let (mut all, mut foreign) = (TopicPartitionList::new(), TopicPartitionList::new());
        let callbacks = self.client.context();
        for partition in partitions {
            if let Some(slot) = find(&mut self.by_topic, partition.topic(), partition.partition) {
                let position = callbacks.adapt(slot.next);
                // Only a seek makes librdkafka ask whether the log was truncated below there.
                let must_seek = position.is_some_and(|at| at.epoch.is_some());
                slot.state = if must_seek { State::Paused(None) } else { State::Flowing };
                self.any_paused |= must_seek;
                list::add(&mut all, partition, position, None);
            } else {
                // Looking up the end takes longer than pausing, so nothing is fetched.
                _ = all.add_partition_offset(partition.topic(), partition.partition, Offset::End);
                list::add(&mut foreign, partition, None, None);
            }
        }
        [all, foreign]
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
            if slot.feed.account.refill().is_some()
                && until.is_none_or(|until| until <= Instant::now())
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
            if let Some(slot) = find(&mut self.by_topic, &topic, partition) {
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
            let found =
                first.partition().and_then(|(topic, at)| find(&mut self.by_topic, topic, at));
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

fn find<'a>(slots: &'a mut ByTopic, topic: &str, partition: i32) -> Option<&'a mut Slot> {
    slots.get_mut(topic)?.get_mut(&partition)
}
