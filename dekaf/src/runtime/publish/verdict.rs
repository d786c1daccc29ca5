//! What an aborted transaction has found out about a record, for when it comes again.
//!
//! Trying again costs all of the member's partitions an abort, so that is done ever more rarely.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dekaf_wire::produce::Refusal;

use crate::contracts::publish::producer::refused;
use crate::decisions::ladder::Backoff;
use crate::runtime::claim::Claim;
use crate::runtime::item::Item;
use crate::words::error::Error;
use crate::words::outcome::{FailureKind, Fault, Remedy};

const TERMS: Backoff =
    Backoff { first: Duration::from_secs(10), max: Duration::from_secs(3_600), jitter: false };

#[derive(Default)]
pub(in crate::runtime) struct Verdict {
    /// Of its outputs, its copies and its error reply: one for each topic that will not have it.
    refusals: Vec<Arc<Refusal>>,
    /// It was in a batch that was refused, and must be called alone to see whether it is to blame.
    suspicion: Option<Arc<Refusal>>,
    terms: u32,
    until: Option<Instant>,
}

impl Verdict {
    fn standing(&self) -> &[Arc<Refusal>] {
        if self.until > Some(Instant::now()) { &self.refusals } else { &[] }
    }
}

impl Claim {
    /// Says whether that is news, so that the record will fare differently the next time.
    pub(super) fn condemn(&self, offset: i64, refusal: &Arc<Refusal>, was_in_batch: bool) -> bool {
        let mut verdicts = self.verdicts.lock();
        let verdict = verdicts.entry(offset).or_default();
        if was_in_batch {
            return verdict.suspicion.replace(refusal.clone()).is_none();
        }
        if verdict.standing().is_empty() {
            (verdict.refusals, verdict.terms) = (Vec::new(), verdict.terms + 1);
            verdict.until = Some(Instant::now() + TERMS.nth(verdict.terms));
        }
        let is_news = verdict.refusals.iter().all(|known| known.topic != refusal.topic);
        verdict.refusals.extend(is_news.then(|| refusal.clone()));
        is_news
    }
}

impl Item {
    /// What its call fails with, without being made. A batch that has it is halved.
    pub(super) fn verdict(&self, is_alone: bool) -> Option<Fault> {
        self.claim.transaction.as_ref()?;
        let verdicts = self.claim.verdicts.lock();
        let verdict = verdicts.get(&self.offset())?;
        let refusal = match is_alone {
            true => verdict.standing().first(),
            false => verdict.suspicion.as_ref().or(verdict.refusals.first()),
        };
        Some(Fault::new(FailureKind::Publish, refused(refusal?)).with(Remedy::None))
    }

    /// Why `topic` will not have what is written to it for this record, if that is known.
    pub(in crate::runtime) fn refusal_by(&self, topic: &str) -> Option<Error> {
        let verdicts = self.claim.verdicts.lock();
        let mut standing = verdicts.get(&self.offset())?.standing().iter();
        standing.find(|refusal| &*refusal.topic == topic).map(|refusal| refused(refusal))
    }
}
