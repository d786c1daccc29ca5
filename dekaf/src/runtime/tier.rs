//! Holds the records of a retry topic back until they are due, with no slot and no polling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedReceiver;

use super::claim::Claim;
use super::consumer::Consumer;
use crate::contracts::copy;
use crate::words::record::Record;
use crate::words::run::Slice;
use crate::words::topic::Position;

/// What a partition brings for the lanes, in the order of its log.
pub(super) enum Arrival {
    Records(Slice),
    Advanced(Position),
}

impl Consumer {
    pub(super) fn admit(self: &Arc<Self>, claim: &Claim, arrival: Arrival) {
        match arrival {
            Arrival::Records(records) => self.push(claim, records),
            Arrival::Advanced(to) => self.pool.lock().lanes.advance(claim.id, to),
        }
    }

    /// Admits each arrival when it is due. The fetcher's credit bounds how many can wait.
    pub(super) async fn admit_when_due(
        self: Arc<Self>,
        claim: Arc<Claim>,
        delay: Duration,
        mut arrivals: UnboundedReceiver<(Instant, Arrival)>,
    ) {
        while let Some((read, arrival)) = arrivals.recv().await {
            let Arrival::Records(mut records) = arrival else {
                self.admit(&claim, arrival);
                continue;
            };
            while !records.is_empty() {
                // Whatever a record says, it waits no longer than its tier's delay.
                let (now, longest) =
                    (jiff::Timestamp::now().as_millisecond(), delay.saturating_sub(read.elapsed()));
                let wait = |record: Record<'_>| time_left(record, delay, now).min(longest);
                match records.records().take_while(|&record| wait(record).is_zero()).count() {
                    0 => tokio::time::sleep(wait(records.first())).await,
                    due => self.push(&claim, records.split_front(due)),
                }
            }
        }
    }
}

pub(super) fn is_due(record: Record<'_>, delay: Duration) -> bool {
    time_left(record, delay, jiff::Timestamp::now().as_millisecond()).is_zero()
}

fn time_left(record: Record<'_>, delay: Duration, now: i64) -> Duration {
    let by_timestamp = || record.timestamp_ms().saturating_add(delay.as_millis() as i64);
    let due = copy::due(record).unwrap_or_else(by_timestamp);
    Duration::from_millis(due.saturating_sub(now).try_into().unwrap_or(0))
}
