//! Commits what has finished.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::claim::Claim;
use super::session::{Owned, Session};
use crate::clients::rdkafka::CommitError;
use crate::decisions::checkpoint::{Beyond, Checkpoint};

const INTERVAL: Duration = Duration::from_secs(1);
/// How long the last commit of a partition is tried for.
const LAST_COMMIT_LIMIT: Duration = Duration::from_secs(10);

/// Commits take turns, so that an older one cannot overtake a newer.
#[derive(Default)]
pub(super) struct Committer(tokio::sync::Mutex<Turn>);

#[derive(Default)]
pub(super) struct Turn {
    /// The brokers refused our metadata as too large, so only offsets are stored.
    terse: bool,
}

impl Committer {
    pub(super) async fn turn(&self) -> tokio::sync::MutexGuard<'_, Turn> {
        self.0.lock().await
    }
}

impl Session {
    pub(super) async fn keep_committing(&self) -> Infallible {
        let committing = async {
            let (mut last_error, mut last) = (None, Instant::now());
            loop {
                match &self.transaction {
                    Some(transaction) => _ = timeout(INTERVAL, transaction.is_due(last)).await,
                    None => sleep(INTERVAL).await,
                }
                last = Instant::now();
                let result = self.commit().await;
                for Owned { claim, .. } in self.owned.lock().values() {
                    let has_failed = matches!(result, Err(CommitError::Other(_)));
                    claim.uncommitted.store(has_failed, Ordering::Relaxed);
                }
                match result {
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
            loop {
                sleep(INTERVAL).await;
                self.watch();
            }
        };
        tokio::select! {
            never = committing => never,
            never = watching => never,
            never = self.keep_measuring_lag() => never,
        }
    }

    /// Commits the last progress of `claims`, which have stopped.
    pub(super) async fn commit_for_good(&self, claims: &[Arc<Claim>]) {
        // Even what is stored already: if the topic was made again, Kafka has dropped the commit,
        // and the next owner would take the group for new and skip to `start`.
        for claim in claims {
            self.owned.lock().entry(claim.partition.clone()).and_modify(Owned::doubt_commit);
        }
        let mut cause = "Kafka did not answer".into();
        let committing = async {
            while claims.iter().any(|claim| self.owns(claim)) {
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
        let mut turn = self.committer.turn().await;
        if let Some(transaction) = &self.transaction {
            self.transact(transaction).await;
            return Ok(());
        }
        let changed = self.progress(turn.terse);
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
        result.inspect_err(|_| self.consumer.pool.count(|counts| counts.failed_commits += 1))?;
        self.note_committed(changed);
        Ok(())
    }

    /// What to commit for each claim that has moved.
    pub(super) fn progress(&self, terse: bool) -> Vec<(Arc<Claim>, Checkpoint)> {
        let news = |owned: &Owned| {
            let mut checkpoint =
                self.consumer.pool.checkpoint(&owned.claim).filter(|_| !owned.void)?;
            if terse {
                checkpoint.beyond = Beyond::default();
            }
            (owned.is_doubted || checkpoint != owned.committed)
                .then(|| (owned.claim.clone(), checkpoint))
        };
        self.owned.lock().values().filter_map(news).collect()
    }

    pub(super) fn note_committed(&self, stored: Vec<(Arc<Claim>, Checkpoint)>) {
        self.consumer.pool.count(|counts| counts.commits += 1);
        let mut owned = self.owned.lock();
        for (claim, checkpoint) in stored {
            if let Some(owned) =
                owned.get_mut(&claim.partition).filter(|owned| owned.claim.id == claim.id)
            {
                (owned.committed, owned.is_doubted) = (checkpoint, false);
            }
        }
    }

    /// Whether the claim's offsets are still ours to commit.
    pub(super) fn owns(&self, claim: &Claim) -> bool {
        self.owned
            .lock()
            .get(&claim.partition)
            .is_some_and(|owned| owned.claim.id == claim.id && !owned.void)
    }
}
