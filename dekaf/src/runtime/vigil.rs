//! Watches for records that do not finish, and for how far behind each partition is.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::warn;

use super::adoption::Reset;
use super::claim::Claim;
use super::consumer::Consumer;
use super::session::{Owned, Session};
use crate::clients::rdkafka::Landmark;
use crate::words::text::Escaped;

const LAG_INTERVAL: Duration = Duration::from_secs(2);
const OVERDUE: Duration = Duration::from_secs(60);

/// A claim's oldest unfinished record, and for how long it has been that.
#[derive(Clone, Copy)]
pub(super) struct Vigil {
    pub offset: i64,
    pub since: Instant,
    reminders: u32,
}

impl Consumer {
    /// Logs the claim's oldest record once for every minute that it stays unfinished.
    pub(super) fn keep_vigil(&self, claim: &Claim) {
        let former = *claim.vigil.lock();
        let Some(offset) = self.pool.oldest(claim).filter(|_| !self.pool.is_paused()) else {
            *claim.vigil.lock() = None;
            return claim.overdue.store(false, Ordering::Relaxed);
        };
        let known = former.filter(|vigil| vigil.offset == offset);
        let mut vigil =
            known.unwrap_or_else(|| Vigil { offset, since: Instant::now(), reminders: 0 });
        let minutes = vigil.since.elapsed().div_duration_f64(OVERDUE) as u32;
        let is_news = minutes > std::mem::replace(&mut vigil.reminders, minutes);
        *claim.vigil.lock() = Some(vigil);
        let troubles = claim.troubles.lock();
        let cause = troubles.get(&offset).map(|trouble| &*trouble.cause);
        // Long jobs are what a share group is for.
        let is_amiss = claim.lease.is_none() || cause.is_some();
        claim.overdue.store(minutes > 0 && is_amiss, Ordering::Relaxed);
        if is_news {
            warn!(
                consumer = self.name(),
                "{}@{offset} has been unfinished for {minutes} min{}; last error: {}",
                claim.partition,
                claim.cost_of_waiting(),
                Escaped(cause.unwrap_or("none, it is running or waits to"))
            );
        }
    }
}

impl Session {
    /// A fetch would tell only of partitions that have room, and lag matters most in the others.
    pub(super) async fn keep_measuring_lag(&self) -> Infallible {
        loop {
            sleep(LAG_INTERVAL).await;
            let claims: Vec<_> =
                self.owned.lock().values().map(|owned| owned.claim.clone()).collect();
            if claims.is_empty() {
                continue;
            }
            let partitions = claims.iter().map(|claim| claim.partition.clone()).collect();
            let Ok(ends) = self.member.locate(partitions, Landmark::Latest).await else { continue };
            for claim in claims {
                let behind = ends.get(&claim.partition).zip(self.consumer.finished_below(&claim));
                *claim.lag.lock() = behind.map(|(end, finished)| (end - finished).max(0) as u64);
            }
        }
    }

    pub(super) fn watch(&self) {
        let owned = self.owned.lock();
        owned.values().for_each(|owned| self.consumer.keep_vigil(&owned.claim));
        for Owned { claim, .. } in owned.values().filter(|owned| !owned.void) {
            if claim.broken.load(Ordering::Relaxed) {
                _ = self.resets.send((claim.clone(), Reset::Broken));
            }
        }
    }
}
