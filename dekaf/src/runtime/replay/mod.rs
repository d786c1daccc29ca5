//! Runs dead letters through the handler again, in this process.
//!
//! The dead-letter topic is only read. A dead letter is marked in the ledger after the handler
//! has finished it, so whatever goes wrong can repeat one and never hide one.

mod lane;
pub(super) mod lock;
mod outputs;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use self::lane::{Lanes, Verdict};
use self::lock::Lock;
use super::claim::{Claim, Ending, Role};
use super::consumer::Consumer;
use super::destinations::appearance;
use super::inspect::Inspector;
use super::inspect::letters::{Mailbox, Sorter, mark_of};
use super::inspect::scan::Scan;
use crate::clients::rdkafka::NewTopic;
use crate::contracts::copy::Outgoing;
use crate::contracts::letter::Letter;
use crate::decisions::ledger::{Entry, Ledger};
use crate::decisions::tally::{Sighting, Tally};
use crate::words::error::{Error, ErrorKind};
use crate::words::run::Slice;
use crate::words::topic::{TopicPartition, check_name};

/// A crash repeats what finished in about this long.
const SAVE_EVERY: Duration = Duration::from_millis(250);
/// From `Cancel` until a call is dropped, as in a shutdown.
const GRACE: Duration = Duration::from_secs(5);

/// What a replay has done.
#[derive(Default)]
pub(crate) struct Replayed {
    pub accepted: u64,
    pub discarded: u64,
    pub released: u64,
    /// Those that failed again, by their new error.
    pub failed: Tally,
    /// Those that an earlier replay had finished.
    pub earlier: u64,
    /// Offsets that were deleted while it ran, before it came to them.
    pub expired: u64,
    pub is_interrupted: bool,
}

pub(crate) struct Replay<'a> {
    pub inspector: &'a Inspector,
    pub sorter: &'a mut Sorter,
    pub report: &'a mut Replayed,
    /// Hears how many more records have been dealt with.
    pub advance: &'a (dyn Fn(u64) + Sync),
}

/// The ledger's topic for a dead-letter topic with this many replicas.
pub(super) fn ledger_like(name: String, replication: i32) -> NewTopic {
    // Only full segments are compacted, and every command reads the whole ledger.
    let config =
        vec![("cleanup.policy", "compact".into()), ("segment.bytes", (64 << 20).to_string())];
    NewTopic { name, partitions: 1, replication, config }
}

impl Replay<'_> {
    pub(crate) async fn run(mut self, mailboxes: &[Mailbox]) -> Result<(), Error> {
        let shutdown = &self.inspector.consumer.commons.shutdown;
        for mailbox in mailboxes.iter().filter(|mailbox| mailbox.size() > 0) {
            let mut lock = None;
            let opened = shutdown.run_until_cancelled(self.open(mailbox, &mut lock)).await;
            let result = match (opened, &mut lock) {
                (Some(Ok(ledger)), Some(lock)) => self.work_through(mailbox, ledger, lock).await,
                (Some(Err(error)), _) => Err(error),
                _ => Ok(()),
            };
            if let Some(lock) = lock {
                lock.release().await;
            }
            self.report.is_interrupted = shutdown.is_cancelled();
            result?;
        }
        Ok(())
    }

    /// Takes the lock, reads the ledger, and makes sure that it can be written to.
    async fn open(&self, mailbox: &Mailbox, lock: &mut Option<Lock>) -> Result<Ledger, Error> {
        let (consumer, name) = (&self.inspector.consumer, mailbox.ledger_topic());
        let no_ids = || {
            Error::refused(
                "a replay needs topic ids, which Kafka has from 2.8, to tell a dead-letter topic from an earlier one of its name",
            )
        };
        mailbox.extents.first().and_then(|extent| extent.topic_id).ok_or_else(no_ids)?;
        check_name(&name)
            .map_err(|why| Error::config(why).within("a replay cannot keep its ledger"))?;
        let existing = consumer.cluster.describe(vec![mailbox.topic.clone(), name.clone()]).await?;
        if !existing.contains_key(&name) {
            let replication = existing.get(&mailbox.topic).map_or(-1, |info| info.replication);
            consumer.cluster.admin()?.create(&ledger_like(name.clone(), replication)).await?;
            appearance(consumer, &name).await?;
        }
        consumer.cluster.prepare_producer()?;
        lock.insert(Lock::request(consumer, &name).await?).acquire().await?;
        let ledger = self.inspector.ledger(mailbox).await?.ok_or_else(no_ids)?;
        save(consumer, &name, vec![ledger.blank()]).await?;
        Ok(ledger)
    }

    async fn work_through(
        &mut self,
        mailbox: &Mailbox,
        mut ledger: Ledger,
        lock: &mut Lock,
    ) -> Result<(), Error> {
        let (consumer, name, writer) =
            (&self.inspector.consumer, mailbox.ledger_topic(), fastrand::u64(1..));
        let partition = TopicPartition::new(mailbox.topic.as_str(), 0);
        let claim =
            Claim::new(partition.clone(), Role { source: partition.topic, tier: None }, None, None);
        let mut scan = Scan::start(consumer, &mailbox.extents).await?;
        let (judge, mut verdicts) = unbounded_channel();
        let mut lanes = Some(Lanes::new(consumer.clone(), claim.clone(), judge)?);

        let stop = consumer.commons.shutdown.child_token();
        let mut overrun = pin!(wind_down(consumer, &claim, &stop));
        let mut saving = interval(SAVE_EVERY);
        saving.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut undecided, mut failure, mut unsaved, mut decided) =
            (0_u64, None, None, Vec::new());
        loop {
            let step = tokio::select! {
                biased;
                () = &mut overrun => break,
                () = stop.cancelled(), if lanes.is_some() => {
                    lanes = None;
                    Ok(())
                }
                error = lock.loss(), if failure.is_none() => Err(error),
                _ = saving.tick(), if unsaved.is_none() => {
                    let entries = ledger.take_unsaved(writer);
                    let saved = save(consumer, &name, entries).await;
                    // A write may be slower than the interval, and must leave the rest their turn.
                    saving.reset();
                    saved.inspect_err(|error| unsaved = Some(error.clone()))
                }
                count = verdicts.recv_many(&mut decided, 1024) => {
                    if count == 0 {
                        break;
                    }
                    undecided -= count as u64;
                    self.note(&mut decided, &mut ledger);
                    Ok(())
                }
                next = scan.next(), if lanes.is_some() => next.map(|records| match (records, &mut lanes) {
                    (Some(records), Some(lanes)) => undecided += self.deal(records, &ledger, lanes),
                    _ => lanes = None,
                }),
            };
            if let Err(error) = step {
                failure.get_or_insert(error);
                stop.cancel();
            }
        }
        self.report.expired += scan.expired;
        if let Some(error) = unsaved {
            return Err(error);
        }
        save(consumer, &name, ledger.take_unsaved(writer)).await?;
        if undecided > 0 && !stop.is_cancelled() {
            let text = format!("a task died, and {undecided} dead letters were not tried");
            return Err(Error::new(ErrorKind::System, text));
        }
        failure.map_or(Ok(()), Err)
    }

    /// Gives the lanes those of `records` that are due for a replay, and says how many they are.
    fn deal(&mut self, records: Slice, ledger: &Ledger, lanes: &mut Lanes) -> u64 {
        let (count, mut dealt) = (records.len() as u64, 0);
        for single in records.singles() {
            let letter = Letter::read(single.first());
            if !self.sorter.takes(&letter) {
                continue;
            }
            if ledger.has(mark_of(&single)) {
                self.report.earlier += 1;
            } else {
                lanes.push(&single, &letter);
                dealt += 1;
            }
        }
        (self.advance)(count - dealt);
        dealt
    }

    fn note(&mut self, decided: &mut Vec<(Slice, Verdict)>, ledger: &mut Ledger) {
        (self.advance)(decided.len() as u64);
        let time = jiff::Timestamp::now().as_millisecond();
        for (letter, verdict) in decided.drain(..) {
            if matches!(verdict, Verdict::Accepted | Verdict::Discarded) {
                ledger.add(mark_of(&letter));
            }
            match verdict {
                Verdict::Accepted => self.report.accepted += 1,
                Verdict::Discarded => self.report.discarded += 1,
                Verdict::Released => self.report.released += 1,
                Verdict::Failed(fault) => self.report.failed.count(Sighting {
                    kind: &fault.kind().to_string(),
                    message: &fault.to_string(),
                    time,
                    is_replayed: false,
                    place: &letter.first(),
                }),
            }
        }
    }
}

async fn save(consumer: &Consumer, topic: &str, entries: Vec<Entry>) -> Result<(), Error> {
    let writes = entries.iter().map(|Entry { key, value }| {
        let (key, value) = (Some(key.as_bytes()), Some(value.as_bytes()));
        consumer.cluster.write(Outgoing { topic, key, value, headers: &[] })
    });
    let unsaved = "cannot save what is replayed, so the next replay may repeat some of it";
    try_join_all(writes).await.map(drop).map_err(|error| error.within(unsaved))
}

/// After `stop`, ends the claim as a shutdown would. It returns when no call can be waited for.
async fn wind_down(consumer: &Arc<Consumer>, claim: &Claim, stop: &CancellationToken) {
    stop.cancelled().await;
    consumer.pool.end(claim, Ending::Halted);
    let timeout = sleep(consumer.settings.shutdown_timeout);
    consumer.commons.hurry.run_until_cancelled(timeout).await;
    consumer.pool.end(claim, Ending::Cancelled);
    sleep(GRACE).await;
    consumer.pool.end(claim, Ending::Abandoned);
}
