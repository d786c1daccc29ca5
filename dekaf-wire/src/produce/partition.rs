//! One partition's records, of which one batch at a time is under way.
//!
//! A batch that may have been stored is sent again as it is, and the broker knows it by its
//! sequence number. That number is never given to other records, or they would be dropped as
//! repeats.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::line::{Line, Lot};
use super::shipment::{Receipt, Refusal};
use crate::batch::{Codec, Draft, Stamp};
use crate::config::Config;
use crate::error::Error;

pub(super) struct Sealed {
    pub lots: Line,
    pub count: usize,
    pub bytes: Bytes,
    /// Whether a broker may have stored it.
    pub is_in_doubt: bool,
}

#[derive(Default)]
pub(super) struct Partition {
    pub waiting: Line,
    pub sealed: Option<Sealed>,
    /// The broker that has the sealed batch now.
    pub flight: Option<Arc<str>>,
    pub leader: Option<i32>,
    /// For the next batch. `None` takes the writer's identity, and begins at 0.
    pub stamp: Option<Stamp>,
    pub cause: Option<Error>,
    pub failures: u32,
    pub rests_until: Option<Instant>,
    /// After a batch was too large or not valid: how many records the next may have.
    pub most: Option<usize>,
    /// The next record was too large, and may have reached its source compressed.
    pub squeezes: bool,
}

impl Partition {
    /// Since when its oldest record has waited, if it has any.
    pub(super) fn since(&self) -> Option<Instant> {
        let line = self.sealed.as_ref().map_or(&self.waiting, |sealed| &sealed.lots);
        line.0.front().map(|lot| lot.since)
    }

    /// The batch to send next, unless all that waited has been withdrawn.
    pub(super) fn seal(&mut self, identity: Stamp, config: &Config) -> Option<Bytes> {
        if self.sealed.is_none() {
            let (mut draft, mut lots) = (Draft::default(), Line::default());
            let (most, mut is_full) = (self.most.unwrap_or(usize::MAX), false);
            while !is_full
                && let Some(Lot { shipment, indices, since }) = self.waiting.0.front_mut()
            {
                let (cargo, mut taken) = (shipment.lock(), VecDeque::with_capacity(indices.len()));
                while let Some(&index) = indices.front() {
                    if cargo.is_open(index) {
                        let body = cargo.records.body(index);
                        is_full = draft.count() >= most
                            || (draft.count() > 0
                                && draft.size() + body.len() > config.batch_bytes);
                        if is_full {
                            break;
                        }
                        draft.push(shipment.timestamp, body);
                        taken.push_back(index);
                    }
                    indices.pop_front();
                }
                drop(cargo);
                if !taken.is_empty() {
                    lots.0.push_back(Lot {
                        shipment: shipment.clone(),
                        indices: taken,
                        since: *since,
                    });
                }
                self.waiting.0.pop_front_if(|lot| lot.indices.is_empty());
            }
            let count = Some(draft.count()).filter(|&count| count > 0)?;
            let codec = if self.squeezes { Codec::Zstd } else { config.codec };
            let bytes = draft.seal(*self.stamp.get_or_insert(identity), codec);
            self.sealed = Some(Sealed { lots, count, bytes, is_in_doubt: false });
        }
        self.sealed.as_ref().map(|sealed| sealed.bytes.clone())
    }

    /// The sealed batch begins at `offset`, which is negative if that is not known.
    pub(super) fn note_stored(&mut self, partition: i32, mut offset: i64) {
        let Some(Sealed { lots, count, .. }) = self.sealed.take() else { return };
        let step = i64::from(offset >= 0);
        for Lot { shipment, indices, .. } in lots.0 {
            shipment.change(|cargo| {
                for index in indices {
                    cargo.store(index, Receipt { partition, offset });
                    offset = offset.saturating_add(step);
                }
            });
        }
        self.stamp = self.stamp.map(|stamp| stamp.after(count));
        self.most = self.most.and_then(|most| most.checked_add(most / 4 + 1));
        (self.cause, self.failures, self.squeezes) = (None, 0, false);
    }

    /// Whether a batch waits to be sent again although some of it has been given up. That must
    /// not land behind what others have written since.
    pub(super) fn is_stale(&self) -> bool {
        let is_given_up = |lot: &Lot| {
            let cargo = lot.shipment.lock();
            lot.indices.iter().any(|&index| !cargo.is_open(index))
        };
        self.flight.is_none()
            && self.sealed.iter().flat_map(|sealed| &sealed.lots.0).any(is_given_up)
    }

    /// Puts the sealed batch's records back in line, and says whether it was in doubt.
    pub(super) fn unseal(&mut self) -> bool {
        let Some(Sealed { lots, is_in_doubt, .. }) = self.sealed.take() else { return false };
        self.waiting.prepend(lots);
        is_in_doubt
    }

    pub(super) fn hinder(&mut self, refusal: &Arc<Refusal>, patience: Duration, now: Instant) {
        self.sealed.iter().for_each(|sealed| sealed.lots.hinder(refusal, patience, now));
        self.waiting.hinder(refusal, patience, now);
        self.waiting.tidy();
    }
}
