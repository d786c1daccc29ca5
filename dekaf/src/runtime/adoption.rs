//! Making a claim for a partition, feeding it, and making it anew when its log changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::unbounded_channel;
use tokio::time::timeout;
use tracing::warn;

use super::claim::{Claim, Ending, Role};
use super::publish::verdict::Verdict;
use super::session::{Owned, Session};
use super::starts::Beginning;
use super::tier::Arrival;
use crate::contracts::fetch::{Feed, Fetched};
use crate::decisions::checkpoint::Checkpoint;
use crate::words::text::Escaped;
use crate::words::topic::{Position, TopicId, TopicPartition};

/// The broker that is asked may be the one whose death caused the reset.
const LOOK_LIMIT: Duration = Duration::from_secs(1);

/// Why a claim must be made anew.
#[derive(Clone, Copy)]
pub(super) enum Reset {
    /// Its topic seems to have another id now.
    MadeAgain,
    /// What was read from here on is void.
    Rewound(Position),
    /// A worker died with some of its records, or an output was written out of turn.
    Broken,
    /// Only librdkafka can fetch it.
    TooOld,
}

impl Session {
    pub(super) fn adopt(
        &self,
        partition: TopicPartition,
        Beginning { topic_id, stored }: Beginning,
        verdicts: BTreeMap<i64, Verdict>,
    ) {
        let role = self.roles.lock().get(partition.topic()).cloned();
        let role = role.unwrap_or_else(|| Role { source: partition.topic.clone(), tier: None });
        let claim = Claim::new(partition.clone(), role, None, self.transaction.clone());
        *claim.verdicts.lock() = verdicts;
        let from = stored.as_ref().map(|stored| stored.position);
        let committed =
            stored.unwrap_or_else(|| Checkpoint::at(Position { offset: 0, epoch: None }, topic_id));
        claim.committed.store(committed.position.offset, Ordering::Relaxed);
        self.consumer.add_claim(&claim, committed.clone());
        self.fetcher().start(partition.clone(), from, self.feed(&claim, topic_id));
        self.owned.lock().insert(
            partition,
            Owned { claim, topic_id, committed, is_doubted: false, void: false },
        );
    }

    fn feed(&self, claim: &Arc<Claim>, topic_id: Option<TopicId>) -> Feed {
        let (consumer, claim, resets) = (self.consumer.clone(), claim.clone(), self.resets.clone());
        let account = consumer.pool.open_account(claim.role.tier);
        let waiting_room = claim.role.tier.filter(|_| !consumer.commons.skip_delays).map(|delay| {
            let (room, arrivals) = unbounded_channel();
            let admitting = consumer.clone().admit_when_due(claim.clone(), delay, arrivals);
            tokio::spawn(claim.token(Ending::Leaving).clone().run_until_cancelled_owned(admitting));
            room
        });
        let waits = waiting_room.is_some();
        let deliver = move |fetched| {
            let reset = |cause| drop(resets.send((claim.clone(), cause)));
            let arrival = match fetched {
                Fetched::Run(run) => Arrival::Records(run.into()),
                Fetched::Advanced(position) => Arrival::Advanced(position),
                Fetched::Rewound(to) => return reset(Reset::Rewound(to)),
                Fetched::MadeAgain => return reset(Reset::MadeAgain),
                Fetched::Stalled { cause, too_old: true }
                    if consumer.fall_back(Escaped(&cause)) =>
                {
                    return reset(Reset::TooOld);
                }
                Fetched::Stalled { cause, .. } => return consumer.note_stall(&claim, cause),
                Fetched::Resumed => return claim.stalled.store(false, Ordering::Relaxed),
                Fetched::Gap(gone) => {
                    let (partition, count) = (&claim.partition, gone.end.abs_diff(gone.start));
                    warn!(
                        consumer = consumer.name(),
                        "{partition} lost offsets {} to {} to retention before they were read",
                        gone.start,
                        gone.end - 1
                    );
                    consumer.pool.count(|counts| counts.expired += count);
                    Arrival::Advanced(Position { offset: gone.end, epoch: None })
                }
            };
            match &waiting_room {
                Some(room) => _ = room.send((Instant::now(), arrival)),
                None => consumer.admit(&claim, arrival),
            }
        };
        Feed { account, waits, topic_id, deliver: Box::new(deliver) }
    }

    /// Replaces a claim whose log was truncated or made again, or whose worker died.
    pub(super) async fn reset(&self, claim: &Arc<Claim>, cause: Reset) {
        let partition = &claim.partition;
        let known = |owned: &Owned| (owned.claim.id == claim.id).then_some(owned.topic_id);
        let Some(then) = self.owned.lock().get(partition).and_then(known) else { return };
        // Without an answer the old id stays, so the next look at the topics asks again.
        let describing = self.consumer.cluster.describe(vec![partition.topic().into()]);
        let described = timeout(LOOK_LIMIT, describing).await.ok().and_then(Result::ok);
        let now = described.and_then(|all| all.get(partition.topic())?.id).or(then);
        let made_again = now != then;
        let why = match cause {
            _ if made_again => "was made again",
            Reset::MadeAgain => return,
            Reset::Rewound(_) => "was truncated, or its offset is out of range",
            Reset::Broken => "has records that must be run again",
            Reset::TooOld => "changes its fetcher",
        };
        let mut stored = self.withdraw(claim).await.filter(|_| !made_again);
        if let (Some(stored), Reset::Rewound(void_from)) = (&mut stored, cause) {
            // Without an epoch the fetcher could not tell where the logs part, so ours is void too.
            let own =
                Position { epoch: void_from.epoch.and(stored.position.epoch), ..stored.position };
            *stored =
                Checkpoint::at(if own.offset < void_from.offset { own } else { void_from }, now);
        }
        let offset = stored.as_ref().map_or(0, |stored| stored.position.offset);
        warn!(
            consumer = self.consumer.name(),
            "{partition} {why}; it is read again from offset {offset}"
        );
        self.adopt(partition.clone(), Beginning { topic_id: now, stored }, BTreeMap::new());
        // What the broker has stored may lie beyond this, and must be replaced.
        self.owned.lock().entry(partition.clone()).and_modify(Owned::doubt_commit);
    }
}
