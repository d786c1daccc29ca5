//! Notices a partition that the broker hands out nothing of, although records wait in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dekaf_wire::share::ShareGroup;
use tokio::time::sleep;

use crate::runtime::consumer::Consumer;
use crate::words::topic::TopicPartition;

const LOOK_EVERY: Duration = Duration::from_secs(15);

/// The start offset of each partition that has reached its limit of locks, and whether it was
/// the same at the look before.
pub(super) type Standstills = BTreeMap<TopicPartition, (i64, bool)>;

/// Takes the next look. It notes the lag, and finds none unless the member `is_starving`.
pub(super) async fn look(
    consumer: Arc<Consumer>,
    group: ShareGroup,
    former: Standstills,
    most_locks: i64,
    is_starving: bool,
) -> Standstills {
    sleep(LOOK_EVERY).await;
    let looking = async {
        let mut behind = group.progress().await.ok()?;
        let lag = |((topic, at), (_, lag)): (&(Arc<str>, i32), &(i64, i64))| {
            Some((TopicPartition::new(topic.clone(), *at), u64::try_from(*lag).ok()?))
        };
        consumer.sharing.lock().lags = behind.iter().filter_map(lag).collect();
        behind.retain(|_, &mut (_, lag)| lag > 0 && is_starving);
        let topics = behind.keys().map(|(topic, _)| topic.to_string()).collect();
        let ends = consumer.cluster.ends(topics).await.ok()?.into_iter();
        let at_limit = ends.filter_map(|(partition, end)| {
            let &(start, _) = behind.get(&(partition.topic.clone(), partition.partition))?;
            let is_unmoved = former.get(&partition).is_some_and(|&(then, _)| then == start);
            (start >= 0 && end - start > most_locks).then_some((partition, (start, is_unmoved)))
        });
        Some(at_limit.collect())
    };
    if consumer.settings.connection.is_embedded() {
        Standstills::new()
    } else {
        looking.await.unwrap_or_default()
    }
}
