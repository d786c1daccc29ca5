//! Commits what has finished, and watches for records that do not.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::adoption::Reset;
use super::claim::Claim;
use super::session::{Owned, Session};
use crate::clients::rdkafka::CommitError;
use crate::decisions::checkpoint::Beyond;
use crate::decisions::lanes::ClaimId;
use crate::words::text::Escaped;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long the last commit of a partition is tried for.
const LAST_COMMIT_LIMIT: Duration = Duration::from_secs(10);
const OVERDUE: Duration = Duration::from_secs(60);

/// Commits take turns, so that an older one cannot overtake a newer.
#[derive(Default)]
pub(super) struct Committer(tokio::sync::Mutex<Turn>);

#[derive(Default)]
struct Turn {
    /// The brokers refused our metadata as too large, so only offsets are stored.
    terse: bool,
}

/// A claim's oldest unfinished record, and for how long it has been that.
struct Vigil {
    offset: i64,
    since: Instant,
    reminders: u32,
}

impl Session {
    pub(super) async fn keep_committing(&self) -> Infallible {
        let committing = async {
            let mut last_error = None;
            loop {
                sleep(INTERVAL).await;
                match self.commit().await {
                    Err(CommitError::Other(error)) => {
                        let text = error.to_string();
                        if last_error.replace(text.clone()) != Some(text) {
                            warn!(
                                consumer = self.consumer.name(),
                                "a commit failed, and will be made again: {error}"
                            );
                        }
                    }
                    Err(passing) => {
                        debug!(consumer = self.consumer.name(), "a commit was put off: {passing}")
                    }
                    Ok(()) => last_error = None,
                }
            }
        };
        let watching = async {
            let mut vigils = HashMap::new();
            loop {
                sleep(INTERVAL).await;
                vigils = self.watch(vigils);
            }
        };
        tokio::select! {
            never = committing => never,
            never = watching => never,
        }
    }

    /// Commits the last progress of `claims`, which have stopped.
    pub(super) async fn commit_for_good(&self, claims: &[Arc<Claim>]) {
        // Even what is stored already: if the topic was made again, Kafka has dropped the commit,
        // and the next owner would take the group for new and skip to `start`.
        for claim in claims {
            self.owned.lock().entry(claim.partition.clone()).and_modify(Owned::doubt_commit);
        }
        let is_void = |claim: &Arc<Claim>| {
            self.owned.lock().get(&claim.partition).is_none_or(|owned| owned.void)
        };
        let mut cause = "Kafka did not answer".into();
        let committing = async {
            while !claims.iter().all(is_void) {
                match self.commit().await {
                    Ok(()) => return,
                    Err(error) => cause = error.to_string(),
                }
                sleep(Duration::from_millis(100)).await;
            }
        };
        if timeout(LAST_COMMIT_LIMIT, committing).await.is_err() {
            warn!(
                consumer = self.consumer.name(),
                "the last commit failed, so what finished since the one before will be delivered again: {cause}"
            );
        }
    }

    async fn commit(&self) -> Result<(), CommitError> {
        let mut turn = self.committer.0.lock().await;
        let news = |owned: &Owned| {
            let mut checkpoint =
                self.consumer.pool.checkpoint(&owned.claim).filter(|_| !owned.void)?;
            if turn.terse {
                checkpoint.beyond = Beyond::default();
            }
            (Some(&checkpoint) != owned.committed.as_ref())
                .then(|| (owned.claim.clone(), checkpoint))
        };
        let changed: Vec<_> = self.owned.lock().values().filter_map(news).collect();
        if changed.is_empty() {
            return Ok(());
        }
        let checkpoints =
            changed.iter().map(|(claim, checkpoint)| (claim.partition.clone(), checkpoint.clone()));
        let result = self.member.commit(checkpoints.collect()).await;
        if matches!(result, Err(CommitError::MetadataTooLarge))
            && !std::mem::replace(&mut turn.terse, true)
        {
            warn!(
                consumer = self.consumer.name(),
                "the brokers' offset.metadata.max.bytes is below 4096, so records that finish out of order may be delivered again"
            );
        }
        result?;
        let mut owned = self.owned.lock();
        for (claim, checkpoint) in changed {
            if let Some(owned) =
                owned.get_mut(&claim.partition).filter(|owned| owned.claim.id == claim.id)
            {
                owned.committed = Some(checkpoint);
            }
        }
        Ok(())
    }

    /// Logs each partition's oldest record once for every minute that it stays unfinished.
    fn watch(&self, mut vigils: HashMap<ClaimId, Vigil>) -> HashMap<ClaimId, Vigil> {
        let (consumer, pool) = (self.consumer.name(), &self.consumer.pool);
        let look_at = |Owned { claim, void, .. }: &Owned| {
            if claim.broken.load(Ordering::Relaxed) && !void {
                _ = self.resets.send((claim.clone(), Reset::Broken));
            }
            let vigil = pool.oldest(claim).filter(|_| !pool.is_paused()).map(|offset| {
                let known = vigils.remove(&claim.id).filter(|vigil| vigil.offset == offset);
                known.unwrap_or_else(|| Vigil { offset, since: Instant::now(), reminders: 0 })
            });
            let minutes = vigil
                .as_ref()
                .map_or(0, |vigil| vigil.since.elapsed().div_duration_f64(OVERDUE) as u32);
            claim.overdue.store(minutes > 0, Ordering::Relaxed);
            let mut vigil = vigil?;
            if minutes > std::mem::replace(&mut vigil.reminders, minutes) {
                let (partition, offset, troubles) =
                    (&claim.partition, vigil.offset, claim.troubles.lock());
                let cause = troubles
                    .get(&offset)
                    .map_or("none, it is running or waits to", |trouble| &trouble.cause);
                warn!(
                    consumer,
                    "{partition}@{offset} has been unfinished for {minutes} min; last error: {}",
                    Escaped(cause)
                );
            }
            Some((claim.id, vigil))
        };
        self.owned.lock().values().filter_map(look_at).collect()
    }
}
