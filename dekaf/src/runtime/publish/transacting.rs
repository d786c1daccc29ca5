//! A transactional member's commits, and its way back after one that failed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use dekaf_wire::produce::{Commit, Transactor};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, warn};

use super::transaction::{Parcel, Standing, Streak, Transaction};
use crate::clients::direct::beside_fetchers;
use crate::contracts::publish::producer::refused;
use crate::decisions::checkpoint::Checkpoint;
use crate::decisions::ladder::Backoff;
use crate::runtime::claim::Claim;
use crate::runtime::session::Session;
use crate::runtime::starts::{Beginning, Unknown};
use crate::words::error::{Error, ErrorKind};
use crate::words::text::{Escaped, spell};

/// Each transaction costs the brokers several writes, so a trickle must not make one a record.
const LEAST_APART: Duration = Duration::from_millis(20);
/// How long a rebalance may take to give the member its new generation.
const GENERATION_LIMIT: Duration = Duration::from_secs(3);
const ABORT_LIMIT: Duration = Duration::from_secs(3);
/// Rebalances wait meanwhile, so it stays short.
const AFTER_ABORT: Backoff =
    Backoff { first: Duration::from_millis(250), max: Duration::from_secs(8), jitter: false };

type Progress = [(Arc<Claim>, Checkpoint)];

/// Why a transaction was not committed.
enum Failed {
    /// The records that are to blame have their verdicts.
    ByRecords(Error),
    Otherwise(Error),
    InDoubt(Error),
}

fn explain(error: dekaf_wire::Error) -> Error {
    let kind = if error.is_refusal() { ErrorKind::Refused } else { ErrorKind::Kafka };
    Error::new(kind, Escaped(error).to_string())
}

impl Transaction {
    /// Takes one step, where batches are encoded without holding up the supervision.
    async fn step<F>(
        &self,
        step: impl FnOnce(OwnedMutexGuard<Transactor>) -> F,
    ) -> Result<Result<(), dekaf_wire::Error>, Error>
    where
        F: Future<Output = Result<(), dekaf_wire::Error>> + Send + 'static,
    {
        beside_fetchers(step(self.transactor.clone().lock_owned().await)).await
    }

    async fn reset(&self) -> Result<(), Error> {
        self.step(|mut it| async move { it.reset().await }).await?.map_err(explain)
    }

    /// Ends what this instance had left open, and shows that it may make transactions.
    pub(in crate::runtime) async fn prepare(&self) -> Result<(), Unknown> {
        self.reset().await.map_err(|error| match error.kind() {
            ErrorKind::Refused => Unknown::Refused(error.within("it cannot make transactions")),
            _ => Unknown::Yet(error.within("its transactions cannot begin")),
        })
    }

    /// Waits until there are outputs, and the transaction that began at `last` is not too recent.
    pub(in crate::runtime) async fn is_due(&self, last: Instant) {
        self.filled.notified().await;
        tokio::time::sleep_until(last + LEAST_APART).await;
    }
}

impl Session {
    /// Commits what has finished, with its outputs. A failure is logged, and left to `recover`.
    pub(in crate::runtime) async fn transact(&self, transaction: &Transaction) {
        if !matches!(*transaction.standing.lock(), Standing::Ready) {
            return transaction.failed.notify_one();
        }
        let (parcels, progress) = {
            let _cut = self.consumer.cut.write();
            (std::mem::take(&mut *transaction.parcels.lock()), self.progress(false))
        };
        if parcels.is_empty() && progress.is_empty() {
            return;
        }
        // So it stays if this future is dropped.
        *transaction.standing.lock() =
            Standing::InDoubt(Error::kafka("a transaction took too long"));
        let name = self.consumer.name();
        let standing = match self.make(transaction, &parcels, &progress).await {
            Ok(()) => {
                for (claim, Checkpoint { position, .. }) in &progress {
                    claim.committed.store(position.offset, Ordering::Release);
                    claim.verdicts.lock().retain(|&offset, _| offset >= position.offset);
                }
                self.note_committed(progress);
                *transaction.streak.lock() = None;
                *transaction.standing.lock() = Standing::Ready;
                return;
            }
            Err(Failed::ByRecords(cause)) => {
                warn!(
                    consumer = name,
                    "a transaction was aborted, and its records are run again: {cause}"
                );
                Standing::Aborted
            }
            Err(Failed::Otherwise(cause)) => {
                let delay = spell(AFTER_ABORT.nth(transaction.note_failure(&cause)));
                error!(
                    consumer = name,
                    "a transaction was aborted, and its records are run again in {delay}: {cause}"
                );
                Standing::Aborted
            }
            Err(Failed::InDoubt(cause)) => {
                Standing::InDoubt(cause.within("a transaction may not have been committed"))
            }
        };
        self.consumer.pool.count(|counts| counts.failed_commits += 1);
        // Readers wait for the abort. If it fails, the next transaction or the timeout makes it.
        _ = timeout(ABORT_LIMIT, transaction.reset()).await;
        *transaction.standing.lock() = standing;
        transaction.failed.notify_one();
    }

    async fn make(
        &self,
        transaction: &Transaction,
        parcels: &[Parcel],
        progress: &Progress,
    ) -> Result<(), Failed> {
        let are_ours = || {
            let mut claims =
                parcels.iter().map(|parcel| &parcel.claim).chain(progress.iter().map(|it| &it.0));
            let gone = claims.find(|claim| !self.owns(claim));
            gone.map_or(Ok(()), |claim| {
                Err(Failed::Otherwise(Error::kafka(format!("{} was taken away", claim.partition))))
            })
        };
        let settle = |stepped: Result<Result<(), _>, _>| stepped?.map_err(explain);
        are_ours()?;
        if self.consumer.settings.connection.is_embedded() {
            return self.make_believe(parcels, progress).await;
        }
        let shipments =
            self.consumer.outlet.shipments(parcels.iter().map(|it| &it.outputs).collect()).await;
        settle(transaction.step(|mut it| async move { it.write(&shipments).await }).await)
            .map_err(Failed::Otherwise)?;
        self.judge(parcels)?;

        let commit = |(claim, checkpoint): &(Arc<Claim>, Checkpoint)| Commit {
            topic: claim.partition.topic.clone(),
            partition: claim.partition.partition,
            position: checkpoint.position,
            metadata: checkpoint.metadata(),
        };
        let (commits, began) = (progress.iter().map(commit).collect::<Arc<[_]>>(), Instant::now());
        loop {
            // In this order: a member joins anew only after it has given its claims up.
            let (member, commits) =
                (self.member.generation().await.map_err(Failed::Otherwise)?, commits.clone());
            are_ours()?;
            match transaction
                .step(|mut it| async move { it.add_offsets(&member, &commits).await })
                .await
            {
                Ok(Err(dekaf_wire::Error::StaleGeneration))
                    if began.elapsed() < GENERATION_LIMIT =>
                {
                    sleep(LEAST_APART).await
                }
                added => break settle(added).map_err(Failed::Otherwise)?,
            }
        }
        settle(transaction.step(|mut it| async move { it.commit().await }).await)
            .map_err(Failed::InDoubt)?;
        Ok(())
    }

    /// The mock keeps no offsets of a transaction, and its markers have no checksum.
    async fn make_believe(&self, parcels: &[Parcel], progress: &Progress) -> Result<(), Failed> {
        let outlet = &self.consumer.outlet;
        let shipments = outlet.shipments(parcels.iter().map(|it| &it.outputs).collect()).await;
        for (shipment, writer) in
            shipments.iter().filter_map(|it| Some((it, outlet.writer.as_ref().ok()?)))
        {
            outlet.create_embedded_topics(shipment);
            writer.send(shipment.clone());
        }
        for parcel in parcels.iter().filter(|_| !shipments.is_empty()) {
            _ = parcel.outputs.stored().await;
        }
        self.judge(parcels)?;
        let plain = progress.iter().map(|(claim, at)| (claim.partition.clone(), at.clone()));
        _ = self.member.commit(plain.collect()).await;
        Ok(())
    }

    /// Fails unless everything is stored, and then marks the records that are to blame.
    fn judge(&self, parcels: &[Parcel]) -> Result<(), Failed> {
        let (mut by_records, mut otherwise) = (None, None);
        for Parcel { claim, records, outputs } in parcels {
            let is_refused = outputs.refusals().next().is_some();
            for record in records.records().filter(|_| is_refused) {
                for refusal in outputs.of(record.offset()..record.offset() + 1).refusals() {
                    let error = refused(&refusal);
                    if self.consumer.is_hopeless(&refusal, record)
                        && claim.condemn(record.offset(), &refusal, outputs.is_of_batch)
                    {
                        by_records.get_or_insert_with(|| error.within(record));
                    } else {
                        otherwise.get_or_insert_with(|| error.within(record));
                    }
                }
            }
        }
        match (by_records, otherwise) {
            (Some(error), _) => Err(Failed::ByRecords(error)),
            (None, None) if parcels.iter().all(|parcel| parcel.outputs.are_stored()) => Ok(()),
            (None, error) => Err(Failed::Otherwise(
                error.unwrap_or_else(|| Error::kafka("a record was not written")),
            )),
        }
    }

    /// Waits until a transaction has failed.
    pub(in crate::runtime) async fn failed_transaction(&self) -> &Transaction {
        let Some(transaction) = &self.transaction else { return std::future::pending().await };
        transaction.failed.notified().await;
        transaction
    }

    /// Takes every claim back to its last commit. An error means that the member must join anew.
    pub(in crate::runtime) async fn recover(&self, transaction: &Transaction) -> Result<(), Error> {
        let standing = {
            let _turn = self.committer.turn().await;
            transaction.standing.lock().clone()
        };
        match standing {
            Standing::Ready => return Ok(()),
            Standing::InDoubt(error) => return Err(error),
            Standing::Aborted => {}
        }
        let partitions: Vec<_> = self.owned.lock().keys().cloned().collect();
        let claims = self.void(&partitions);
        self.wind_down(&claims, false).await;
        if let Some(Streak { failures, .. }) = transaction.streak() {
            self.consumer.sleep(AFTER_ABORT.nth(failures)).await;
        }
        let former = std::mem::take(&mut *self.owned.lock());
        self.forget(&claims);
        transaction.clear();
        *transaction.standing.lock() = Standing::Ready;
        for (partition, owned) in former {
            let stored = Some(owned.committed).filter(|stored| {
                stored.position.offset > 0 || !stored.beyond.unfinished.is_empty()
            });
            let verdicts = std::mem::take(&mut *owned.claim.verdicts.lock());
            self.adopt(partition, Beginning { topic_id: owned.topic_id, stored }, verdicts);
        }
        Ok(())
    }
}
