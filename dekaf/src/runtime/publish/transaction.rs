//! What a member's calls have made for its next transaction.
//!
//! To the lanes a record has finished as soon as its outputs are held here. That is safe because
//! only a transaction commits offsets, and it takes the outputs and the offsets in one step.

use std::sync::Arc;
use std::time::Instant;

use dekaf_wire::produce::{Shipment, Transactor};
use parking_lot::{Mutex, RwLockReadGuard};
use tokio::sync::Notify;

use super::outlet::Outlet;
use crate::clients::direct;
use crate::contracts::publish::outputs::Outputs;
use crate::contracts::schemas::complete;
use crate::runtime::claim::Claim;
use crate::runtime::consumer::Consumer;
use crate::words::error::Error;
use crate::words::run::Slice;

/// Some finished records, and what must be written with their offsets.
pub(super) struct Parcel {
    pub claim: Arc<Claim>,
    pub records: Slice,
    pub outputs: Outputs,
}

#[derive(Clone)]
pub(super) enum Standing {
    Ready,
    /// Nothing may be committed until every claim has gone back to its last commit.
    Aborted,
    /// Only the broker knows what the last commit is.
    InDoubt(Error),
}

/// Transactions that have failed in a row, other than by a record's fault.
#[derive(Clone)]
pub(in crate::runtime) struct Streak {
    pub failures: u32,
    pub since: Instant,
    pub cause: String,
}

pub(in crate::runtime) struct Transaction {
    pub(super) transactor: Arc<tokio::sync::Mutex<Transactor>>,
    pub(super) parcels: Mutex<Vec<Parcel>>,
    pub(super) standing: Mutex<Standing>,
    pub(super) streak: Mutex<Option<Streak>>,
    /// There are outputs to commit.
    pub(super) filled: Notify,
    /// It is not ready.
    pub(super) failed: Notify,
}

impl Transaction {
    /// An instance keeps its id for the life of the process, so it ends what it has left open.
    pub(in crate::runtime) fn new(
        consumer: &Consumer,
        instance: usize,
    ) -> Result<Arc<Self>, Error> {
        let transactor = Arc::new(consumer.transactor(instance)?.into());
        let (standing, (parcels, streak, filled, failed)) =
            (Standing::Ready.into(), Default::default());
        Ok(Arc::new(Self { transactor, parcels, standing, streak, filled, failed }))
    }

    pub(super) fn hold(&self, claim: &Arc<Claim>, records: &Slice, outputs: Outputs) {
        if !outputs.is_empty() {
            self.parcels.lock().push(Parcel {
                claim: claim.clone(),
                records: records.clone(),
                outputs,
            });
            self.filled.notify_one();
        }
    }

    pub(in crate::runtime) fn streak(&self) -> Option<Streak> {
        self.streak.lock().clone()
    }

    /// Gives how many have failed in a row now.
    pub(super) fn note_failure(&self, cause: &Error) -> u32 {
        let mut streak = self.streak.lock();
        let (failures, since) =
            streak.as_ref().map_or((1, Instant::now()), |it| (it.failures + 1, it.since));
        *streak = Some(Streak { failures, since, cause: cause.to_string() });
        failures
    }

    /// Parcels and claims keep each other alive.
    pub(in crate::runtime) fn clear(&self) {
        self.parcels.lock().clear();
    }
}

impl Outlet {
    /// What a transaction must write for `all`: each shipment once, since a batch's records share
    /// theirs. None if one is hindered by its schema.
    pub(in crate::runtime) async fn shipments(&self, all: Vec<&Outputs>) -> Vec<Arc<Shipment>> {
        let (mut seen, mut shipments) = (foldhash::HashSet::default(), Vec::new());
        for outputs in all {
            for (sent, _) in &outputs.portions {
                if !seen.insert(Arc::as_ptr(sent).addr()) {
                    continue;
                }
                let blanks = sent.blanks.as_deref().unwrap_or_default();
                if let Err(refusal) = complete(self.schemas.as_ref(), &sent.shipment, blanks).await
                {
                    sent.shipment.hinder(&refusal);
                    return Vec::new();
                }
                shipments.push(sent.shipment.clone());
            }
        }
        shipments
    }
}

impl Consumer {
    /// How each of its transactional ids begins.
    pub(in crate::runtime) fn transactional_prefix(&self) -> String {
        format!("{}-dekaf-", self.settings.group)
    }

    pub(in crate::runtime) fn transactor(&self, instance: usize) -> Result<Transactor, Error> {
        let id = format!("{}{}-{instance}", self.transactional_prefix(), self.incarnation);
        direct::transactor(&self.cluster, &id, &self.settings.group)
    }

    /// What finishes while this is held goes into one transaction.
    pub(in crate::runtime) fn between_transactions(&self) -> RwLockReadGuard<'_, ()> {
        self.cut.read_recursive()
    }
}
