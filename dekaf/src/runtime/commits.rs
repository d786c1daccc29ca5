//! Commits what has finished.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::adoption::Reset;
use super::claim::Claim;
use super::session::{Owned, Session};
use super::vigil::Vigils;
use crate::clients::rdkafka::CommitError;
use crate::decisions::checkpoint::Beyond;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long the last commit of a partition is tried for.
const LAST_COMMIT_LIMIT: Duration = Duration::from_secs(10);

/// Commits take turns, so that an older one cannot overtake a newer.
#[derive(Default)]
pub(super) struct Committer(tokio::sync::Mutex<Turn>);

#[derive(Default)]
struct Turn {
    /// The brokers refused our metadata as too large, so only offsets are stored.
    terse: bool,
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
            let mut vigils = Vigils::default();
            loop {
                sleep(INTERVAL).await;
                self.watch(&mut vigils);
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

    fn watch(&self, vigils: &mut Vigils) {
        let owned = self.owned.lock();
        vigils.watch(&self.consumer, owned.values().map(|owned| &*owned.claim));
        for Owned { claim, .. } in owned.values().filter(|owned| !owned.void) {
            if claim.broken.load(Ordering::Relaxed) {
                _ = self.resets.send((claim.clone(), Reset::Broken));
            }
        }
    }
}
