//! Records that wait in line, each still in its shipment.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::shipment::{Refusal, Shipment};

/// Some records of one shipment.
pub(super) struct Lot {
    pub shipment: Arc<Shipment>,
    pub indices: VecDeque<usize>,
    pub since: Instant,
}

#[derive(Default)]
pub(super) struct Line(pub VecDeque<Lot>);

impl Line {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn push(&mut self, shipment: &Arc<Shipment>, index: usize, since: Instant) {
        match self.0.back_mut().filter(|last| Arc::ptr_eq(&last.shipment, shipment)) {
            Some(last) => last.indices.push_back(index),
            None => {
                self.0.push_back(Lot { shipment: shipment.clone(), indices: [index].into(), since })
            }
        }
    }

    /// Puts `earlier` in front.
    pub(super) fn prepend(&mut self, earlier: Self) {
        earlier.0.into_iter().rev().for_each(|lot| self.0.push_front(lot));
    }

    /// Tells those that have waited for `patience` why.
    pub(super) fn hinder(&self, refusal: &Arc<Refusal>, patience: Duration, now: Instant) {
        for Lot { shipment, indices, .. } in self.0.iter().filter(|lot| lot.since + patience <= now)
        {
            shipment.change(|cargo| indices.iter().for_each(|&index| cargo.hinder(index, refusal)));
        }
    }

    /// Drops those that have been refused or withdrawn.
    pub(super) fn tidy(&mut self) {
        self.0.retain_mut(|Lot { shipment, indices, .. }| {
            let cargo = shipment.lock();
            indices.retain(|&index| cargo.is_open(index));
            !indices.is_empty()
        });
    }
}
