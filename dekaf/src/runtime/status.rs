//! A consumer's account of itself.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::claim::Claim;
use super::consumer::{Consumer, Duty};
use super::gates::Circuit;
use super::publish::transaction::{Streak, Transaction};
use crate::contracts::status::{Blocker, ConsumerStatus, PartitionStatus, Phase};

impl Consumer {
    pub(crate) fn status(&self) -> ConsumerStatus {
        let Duty { wanted, active, .. } = *self.duty.borrow();
        let ready = self.joined.load(Ordering::Relaxed) == self.settings.instances
            && self.has_all_topics.load(Ordering::Relaxed);
        let phase = match (wanted && !self.commons.shutdown.is_cancelled(), active) {
            (false, false) => Phase::Stopped,
            (false, true) => Phase::Stopping,
            (true, _) if !ready => Phase::Starting,
            _ if self.pool.is_paused() => Phase::Paused,
            _ => Phase::Running,
        };
        let mut claims: Vec<_> = self.pool.lock().lanes.tags().cloned().collect();
        claims.sort_by_key(|claim| claim.id);
        let breaker_open = self.circuit.as_ref().is_some_and(Circuit::is_open);
        let mut degraded = breaker_open
            || self.has_given_up.load(Ordering::Relaxed)
            || claims.iter().any(|claim| claim.is_troubled());

        let mut partitions = BTreeMap::new();
        {
            let sharing = self.sharing.lock();
            degraded |= sharing.stalled > 0;
            for partition in sharing.assigned.values().flatten() {
                let (lag, is_retry) =
                    (sharing.lags.get(partition).copied(), !self.settings.reads(partition.topic()));
                let status = PartitionStatus {
                    partition: partition.clone(),
                    finished_below: 0,
                    is_retry,
                    lag,
                    blocker: None,
                };
                partitions.insert(partition.clone(), status);
            }
        }
        for claim in &claims {
            if claim.lease.is_none() {
                partitions
                    .extend(self.status_of(claim).map(|status| (claim.partition.clone(), status)));
            }
            // A partition of a share group has many claims, and the oldest comes first.
            if let Some(status) =
                partitions.get_mut(&claim.partition).filter(|it| it.blocker.is_none())
            {
                status.blocker = self.blocker_of(claim);
            }
        }
        ConsumerStatus {
            name: self.name().into(),
            group: self.settings.group.to_string(),
            phase,
            degraded,
            breaker_open,
            failure_path: self.settings.failure_path(),
            partitions: partitions.into_values().collect(),
            counts: self.pool.count(|counts| *counts),
        }
    }

    pub(super) fn finished_below(&self, claim: &Claim) -> Option<i64> {
        Some(match claim.transaction {
            Some(_) => claim.committed.load(Ordering::Acquire),
            None => self.pool.checkpoint(claim)?.position.offset,
        })
    }

    fn status_of(&self, claim: &Claim) -> Option<PartitionStatus> {
        Some(PartitionStatus {
            partition: claim.partition.clone(),
            finished_below: self.finished_below(claim)?,
            is_retry: claim.role.tier.is_some(),
            lag: *claim.lag.lock(),
            blocker: None,
        })
    }

    fn blocker_of(&self, claim: &Claim) -> Option<Blocker> {
        let streak = claim.transaction.as_deref().and_then(Transaction::streak);
        if let Some(Streak { failures, since, cause }) =
            streak.filter(|_| *claim.lag.lock() != Some(0))
        {
            let offset = self.finished_below(claim)?;
            return Some(Blocker {
                offset,
                age: since.elapsed(),
                failures,
                last_error: Some(cause),
            });
        }
        let offset = self.pool.oldest(claim)?;
        let vigil = claim.vigil.lock().filter(|vigil| vigil.offset == offset);
        let (age, troubles) =
            (vigil.map(|vigil| vigil.since.elapsed()).unwrap_or_default(), claim.troubles.lock());
        let trouble = troubles.get(&offset);
        let (failures, last_error) =
            (trouble.map_or(0, |it| it.failures), trouble.map(|it| it.cause.clone()));
        (trouble.is_some() || age.as_secs() > 0).then_some(Blocker {
            offset,
            age,
            failures,
            last_error,
        })
    }
}
