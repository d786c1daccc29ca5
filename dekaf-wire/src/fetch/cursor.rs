//! Where one partition is fetched next, from whom, and when.

use std::time::{Duration, Instant};

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Source;
use super::machine::Ticket;
use crate::batch::Position;

/// Routine errors are reported once they have lasted this long.
const PATIENCE: Duration = Duration::from_secs(10);
const REMIND_EVERY: Duration = Duration::from_secs(30);
/// Errors in a row after which an older leader epoch is believed: the cluster was restored, or
/// the topic was made again on brokers that give no ids.
const DOUBT_AFTER: u32 = 8;
const EPOCHS_KEPT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Ask for the earliest offset, since there is no position or it was out of range.
    Locate,
    /// Ask where the position's epoch ends.
    Validate,
    Fetch,
    /// The log was rewound.
    Stopped,
}

pub(super) struct Cursor {
    pub topic: TopicName,
    pub partition: i32,
    pub topic_id: Option<Uuid>,
    pub step: Step,
    /// After the last batch that was fetched, which may not have been read yet.
    pub position: Option<Position>,
    /// The first offset that we saw of each recent leader epoch.
    epochs: Vec<(i32, i64)>,

    pub leader: Option<i32>,
    /// -1 until it is known.
    pub leader_epoch: i32,
    /// The replica that the leader sent us to, and until when.
    pub follower: Option<(i32, Instant)>,
    /// The one request whose answer counts.
    pub asked: Option<Ticket>,

    /// About how many bytes the broker has beyond the position.
    pub backlog: usize,
    /// The bytes for each offset in the last response.
    pub record_size: usize,
    /// Those who were served longest ago are asked for first.
    pub served: Ticket,
    pub answered: Instant,

    pub rests_until: Instant,
    pub failures: u32,
    failing_since: Option<Instant>,
    reported: Option<Instant>,
    /// A batch could not be read, so a good response proves nothing.
    pub unreadable: bool,
}

impl Cursor {
    pub(super) fn new(source: &Source, from: Option<Position>, now: Instant) -> Self {
        let mut cursor = Self {
            topic: TopicName(StrBytes::from_string(source.topic.to_string())),
            partition: source.partition,
            topic_id: source.topic_id.map(Uuid::from_u128),
            step: Step::Locate,
            position: None,
            epochs: Vec::new(),
            leader: None,
            leader_epoch: -1,
            follower: None,
            asked: None,
            backlog: 1,
            record_size: 0,
            served: 0,
            answered: now,
            rests_until: now,
            failures: 0,
            failing_since: None,
            reported: None,
            unreadable: false,
        };
        from.into_iter().for_each(|position| cursor.seek(position));
        cursor
    }

    pub(super) fn seek(&mut self, position: Position) {
        self.epochs.retain(|&(_, first)| first < position.offset);
        (self.position, self.asked, self.backlog) = (Some(position), None, self.backlog.max(1));
        self.step = if position.epoch.is_some() { Step::Validate } else { Step::Fetch };
    }

    /// Moves past a batch that begins at `first`.
    pub(super) fn pass(&mut self, first: i64, end: Position) {
        let is_new = self.position.is_none_or(|position| position.epoch != end.epoch);
        if let Some(epoch) = end.epoch.filter(|_| is_new) {
            self.epochs.drain(..self.epochs.len().saturating_sub(EPOCHS_KEPT - 1));
            self.epochs.push((epoch, first));
        }
        self.position = Some(end);
    }

    /// Where our log and the leader's part, given that its last epoch up to ours is `epoch` and
    /// ends at `end`. Whatever we read from a later epoch is not in its log.
    pub(super) fn divergence(&self, epoch: i32, end: i64) -> i64 {
        let later = self.epochs.iter().find(|&&(ours, _)| epoch >= 0 && ours > epoch);
        later.map_or(end, |&(_, first)| first.min(end))
    }

    /// Whom to ask next.
    pub(super) fn broker(&self, now: Instant) -> Option<i32> {
        let follower = self.follower.filter(|&(_, until)| self.step == Step::Fetch && now < until);
        self.leader.map(|leader| follower.map_or(leader, |(follower, _)| follower))
    }

    /// Takes news of the leader, unless it is older than what is known.
    pub(super) fn follow(&mut self, leader: Option<i32>, epoch: i32, now: Instant) {
        let is_stale = (0..self.leader_epoch).contains(&epoch) && self.failures < DOUBT_AFTER;
        if is_stale || (leader, epoch) == (self.leader, self.leader_epoch) {
            return;
        }
        (self.leader, self.leader_epoch, self.follower, self.asked) = (leader, epoch, None, None);
        if leader.is_some() && !self.unreadable {
            self.rests_until = now;
        }
        if let (Step::Fetch, Some(position)) = (self.step, self.position) {
            self.seek(position);
        }
    }

    /// Counts a failure, and says whether to report it.
    pub(super) fn fail(&mut self, is_routine: bool, now: Instant) -> bool {
        (self.failures, self.follower) = (self.failures.saturating_add(1), None);
        let has_lasted = now - *self.failing_since.get_or_insert(now) >= PATIENCE;
        let is_news = self.reported.is_none_or(|at| now - at >= REMIND_EVERY);
        let reports = is_news && (has_lasted || !is_routine);
        self.reported = if reports { Some(now) } else { self.reported };
        reports
    }

    /// Forgets the failures, and says whether they had been reported.
    pub(super) fn recover(&mut self) -> bool {
        (self.failures, self.failing_since, self.unreadable) = (0, None, false);
        self.reported.take().is_some()
    }
}
