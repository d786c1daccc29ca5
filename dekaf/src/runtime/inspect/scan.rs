//! Reads partitions once, up to ends that are fixed beforehand, holding little at a time.

use std::collections::HashMap;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tracing::warn;

use super::Extent;
use crate::clients::rdkafka::Member;
use crate::contracts::fetch::{Feed, Fetched, Fetcher};
use crate::runtime::consumer::Consumer;
use crate::words::credit::{Budget, Load};
use crate::words::error::Error;
use crate::words::run::Slice;
use crate::words::text::Escaped;
use crate::words::topic::{Position, TopicPartition};

/// The most that is fetched and still held, by the scan or by whoever took it from there.
const WINDOW: Load = Load { records: 20_000, bytes: 16 << 20 };

pub(in crate::runtime) struct Scan {
    fetcher: Box<dyn Fetcher>,
    /// The ends of the partitions that have not reached them.
    unread: HashMap<TopicPartition, i64>,
    /// How many offsets were deleted before it came to them.
    pub expired: u64,
    /// Credit bounds it.
    arrivals: UnboundedReceiver<(TopicPartition, Fetched)>,
}

impl Scan {
    pub(in crate::runtime) async fn start(
        consumer: &Consumer,
        extents: &[Extent],
    ) -> Result<Self, Error> {
        let extents: Vec<_> = extents.iter().filter(|extent| !extent.offsets.is_empty()).collect();
        let (budget, (arrive, arrivals)) = (Budget::new(WINDOW), unbounded_channel());
        let start_all = |fetcher: &dyn Fetcher| {
            for Extent { partition, topic_id, offsets } in &extents {
                let (arrive, own) = (arrive.clone(), partition.clone());
                let deliver = Box::new(move |fetched| _ = arrive.send((own.clone(), fetched)));
                let account = budget.open_account();
                let feed = Feed { account, waits: false, topic_id: *topic_id, deliver };
                fetcher.start(
                    partition.clone(),
                    Some(Position { offset: offsets.start, epoch: None }),
                    feed,
                );
            }
        };
        let unread: HashMap<_, _> =
            extents.iter().map(|extent| (extent.partition.clone(), extent.offsets.end)).collect();
        let fetcher: Box<dyn Fetcher> = match consumer.direct_fetcher()? {
            Some(direct) => {
                start_all(&direct);
                Box::new(direct)
            }
            None => {
                let (member, _events) =
                    Member::new(&consumer.cluster, &consumer.settings.group, 0)?;
                start_all(&member);
                member.assign(unread.keys().cloned().collect()).await?;
                Box::new(member)
            }
        };
        Ok(Self { fetcher, unread, expired: 0, arrivals })
    }

    /// The next records of any partition, or `None` at the end. Dropping the future loses nothing.
    pub(in crate::runtime) async fn next(&mut self) -> Result<Option<Slice>, Error> {
        while !self.unread.is_empty() {
            let arrival = self.arrivals.recv().await;
            let (partition, fetched) =
                arrival.ok_or_else(|| Error::kafka("the fetcher has died"))?;
            let Some(&end) = self.unread.get(&partition) else { continue };
            let (reached, records) = match fetched {
                Fetched::Run(run) => {
                    let last = run.entries.last().map_or(0, |last| last.offset.saturating_add(1));
                    let count = run.entries.partition_point(|entry| entry.offset < end);
                    (last, Some(Slice::from(run).split_front(count)))
                }
                Fetched::Advanced(position) => (position.offset, None),
                Fetched::Gap(gone) => {
                    warn!(
                        "{partition} lost offsets {} to {} to retention just now",
                        gone.start,
                        gone.end - 1
                    );
                    self.expired += (gone.end.min(end) - gone.start).max(0) as u64;
                    (gone.end, None)
                }
                Fetched::Resumed => continue,
                Fetched::Rewound(_) | Fetched::MadeAgain => {
                    return Err(Error::kafka(format!(
                        "{partition} was truncated or made again while it was read; run this again"
                    )));
                }
                Fetched::Stalled { cause, too_old } => {
                    let hint = if too_old { "; set `fetcher` to `librdkafka`" } else { "" };
                    return Err(Error::kafka(format!(
                        "cannot fetch {partition}: {}{hint}",
                        Escaped(cause)
                    )));
                }
            };
            if reached >= end {
                self.unread.remove(&partition);
                self.fetcher.stop(&partition);
            }
            if records.is_some() {
                return Ok(records);
            }
        }
        Ok(None)
    }
}
