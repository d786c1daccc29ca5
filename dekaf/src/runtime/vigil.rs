//! Watches for records that do not finish.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::claim::Claim;
use super::consumer::Consumer;
use crate::decisions::lanes::ClaimId;
use crate::words::text::Escaped;

const OVERDUE: Duration = Duration::from_secs(60);

/// A claim's oldest unfinished record, and for how long it has been that.
struct Vigil {
    offset: i64,
    since: Instant,
    reminders: u32,
}

#[derive(Default)]
pub(super) struct Vigils(HashMap<ClaimId, Vigil>);

impl Vigils {
    /// Logs each claim's oldest record once for every minute that it stays unfinished.
    pub(super) fn watch<'c>(
        &mut self,
        consumer: &Consumer,
        claims: impl Iterator<Item = &'c Claim>,
    ) {
        let (pool, mut former) = (&consumer.pool, std::mem::take(&mut self.0));
        for claim in claims {
            let Some(offset) = pool.oldest(claim).filter(|_| !pool.is_paused()) else {
                claim.overdue.store(false, Ordering::Relaxed);
                continue;
            };
            let known = former.remove(&claim.id).filter(|vigil| vigil.offset == offset);
            let mut vigil =
                known.unwrap_or_else(|| Vigil { offset, since: Instant::now(), reminders: 0 });
            let minutes = vigil.since.elapsed().div_duration_f64(OVERDUE) as u32;
            let troubles = claim.troubles.lock();
            let cause = troubles.get(&offset).map(|trouble| &*trouble.cause);
            // Long jobs are what a share group is for.
            let is_amiss = claim.lease.is_none() || cause.is_some();
            claim.overdue.store(minutes > 0 && is_amiss, Ordering::Relaxed);
            if minutes > std::mem::replace(&mut vigil.reminders, minutes) {
                warn!(
                    consumer = consumer.name(),
                    "{}@{offset} has been unfinished for {minutes} min{}; last error: {}",
                    claim.partition,
                    claim.cost_of_waiting(),
                    Escaped(cause.unwrap_or("none, it is running or waits to"))
                );
            }
            self.0.insert(claim.id, vigil);
        }
    }
}
