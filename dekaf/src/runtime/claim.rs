//! A claim: one assignment of one partition, or in a share group one lease on some of its
//! records. All work is tagged with the claim that it is for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::select_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::publish::confirm::Unconfirmed;
use super::publish::transaction::Transaction;
use super::publish::verdict::Verdict;
use super::share::lease::Lease;
use super::vigil::Vigil;
use crate::decisions::lanes::ClaimId;
use crate::words::topic::TopicPartition;

/// The steps by which a claim ends. Each implies those before it.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    /// The drain has begun: records that wait are left for the next owner.
    Leaving,
    /// No more calls start.
    Halted,
    /// `Cancel` fires.
    Cancelled,
    /// Calls that still run are dropped.
    Abandoned,
}

/// What a topic is to its consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Role {
    pub source: Arc<str>,
    /// The delay, if the topic is one of the source's retry topics.
    pub tier: Option<Duration>,
}

/// Why a record has not finished.
pub(super) struct Trouble {
    pub cause: String,
    /// Whether only an operator or the end of an outage can mend it.
    pub stuck: bool,
    pub failures: u32,
}

pub(super) struct Claim {
    pub id: ClaimId,
    pub partition: TopicPartition,
    pub role: Role,
    pub lease: Option<Arc<Lease>>,
    /// How far a pass over the partition's records has come.
    pub progress: AtomicI64,
    /// Set while halted or paused, for the hot path to read.
    pub interrupt: AtomicBool,
    /// Its oldest record has been unfinished for too long.
    pub overdue: AtomicBool,
    /// Its fetcher cannot go on for now.
    pub stalled: AtomicBool,
    /// The last commit of its member failed.
    pub uncommitted: AtomicBool,
    /// Some of its records must be run again, and only a new claim can bring them back.
    pub broken: AtomicBool,
    pub troubles: Mutex<BTreeMap<i64, Trouble>>,
    pub vigil: Mutex<Option<Vigil>>,
    pub lag: Mutex<Option<u64>>,
    pub unconfirmed: Mutex<Unconfirmed>,
    /// Its member's, under `transactional`.
    pub transaction: Option<Arc<Transaction>>,
    /// The offset that its transactions have committed.
    pub committed: AtomicI64,
    pub verdicts: Mutex<BTreeMap<i64, Verdict>>,
    endings: [CancellationToken; 4],
}

impl Claim {
    pub(super) fn new(
        partition: TopicPartition,
        role: Role,
        lease: Option<Arc<Lease>>,
        transaction: Option<Arc<Transaction>>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let abandoned = CancellationToken::new();
        let cancelled = abandoned.child_token();
        let halted = cancelled.child_token();
        let endings = [halted.child_token(), halted, cancelled, abandoned];
        let (progress, interrupt, overdue, stalled, broken, troubles, unconfirmed) =
            Default::default();
        let (vigil, lag, committed, verdicts, uncommitted) = Default::default();
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            id,
            partition,
            role,
            lease,
            progress,
            interrupt,
            overdue,
            uncommitted,
            stalled,
            broken,
            troubles,
            vigil,
            lag,
            unconfirmed,
            transaction,
            committed,
            verdicts,
            endings,
        })
    }

    pub(super) fn token(&self, ending: Ending) -> &CancellationToken {
        &self.endings[ending as usize]
    }

    pub(super) fn is(&self, ending: Ending) -> bool {
        self.token(ending).is_cancelled()
    }

    pub(super) fn is_troubled(&self) -> bool {
        self.overdue.load(Ordering::Relaxed)
            || self.uncommitted.load(Ordering::Relaxed)
            || self.stalled.load(Ordering::Relaxed)
            || self.transaction.as_deref().and_then(Transaction::streak).is_some()
            || self.troubles.lock().values().any(|trouble| trouble.stuck)
    }
}

/// The different claims among `all`.
pub(super) fn distinct<'a>(all: impl IntoIterator<Item = &'a Arc<Claim>>) -> Vec<Arc<Claim>> {
    let mut claims: Vec<Arc<Claim>> = Vec::with_capacity(1);
    for claim in all {
        if !claims.iter().rev().any(|known| known.id == claim.id) {
            claims.push(claim.clone());
        }
    }
    claims
}

/// Waits until any of `claims`, which is not empty, has come to `ending`.
pub(super) async fn reached(claims: &[Arc<Claim>], ending: Ending) {
    match claims {
        [claim] => claim.token(ending).cancelled().await,
        _ => {
            _ = select_all(claims.iter().map(|claim| Box::pin(claim.token(ending).cancelled())))
                .await
        }
    }
}

/// Runs `work`, unless it has to wait and any of `claims` comes to `ending`.
pub(super) async fn unless<T>(
    claims: &[Arc<Claim>],
    ending: Ending,
    work: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = reached(claims, ending) => None,
    }
}
