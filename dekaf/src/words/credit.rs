//! The bound on what a consumer holds in memory, and each partition's share of it.
//!
//! Half of a budget goes to whoever comes first. The other half is split evenly, so that stuck
//! partitions can never keep a healthy one from fetching.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Waker;

use parking_lot::Mutex;

/// An amount of records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Load {
    pub records: usize,
    pub bytes: usize,
}

#[derive(Default)]
struct Held {
    records: AtomicUsize,
    bytes: AtomicUsize,
}

/// What a set of partitions may hold together.
pub(crate) struct Budget {
    limit: Load,
    held: Held,
    accounts: AtomicUsize,
    waiting: Mutex<Vec<Waker>>,
}

impl Budget {
    pub(crate) fn new(limit: Load) -> Arc<Self> {
        let (held, accounts, waiting) = Default::default();
        Arc::new(Self { limit, held, accounts, waiting })
    }

    pub(crate) fn open_account(self: &Arc<Self>) -> Arc<Account> {
        self.accounts.fetch_add(1, SeqCst);
        Arc::new(Account { budget: self.clone(), held: Held::default() })
    }
}

/// One partition's part in a [`Budget`].
pub(crate) struct Account {
    budget: Arc<Budget>,
    held: Held,
}

impl Account {
    /// How much more the partition may take now. The last record taken may overshoot the bytes.
    pub(crate) fn credit(&self) -> Load {
        let Budget { limit, held, .. } = &*self.budget;
        let room = |limit: usize, all: &AtomicUsize, own: &AtomicUsize| {
            let common = (limit / 2).saturating_sub(all.load(SeqCst));
            common.max(self.share(limit).saturating_sub(own.load(SeqCst)))
        };
        // A record larger than a share overshoots it, so bytes need the overall limit too.
        let left = limit.bytes.saturating_sub(held.bytes.load(SeqCst));
        Load {
            records: room(limit.records, &held.records, &self.held.records),
            bytes: room(limit.bytes, &held.bytes, &self.held.bytes).min(left),
        }
    }

    /// The credit, if enough is free that fetching again is worth a round trip.
    pub(crate) fn refill(&self) -> Option<Load> {
        let limit = self.budget.limit;
        Some(self.credit()).filter(|credit| {
            credit.records >= self.share(limit.records).div_ceil(2)
                && credit.bytes >= self.share(limit.bytes).div_ceil(2)
        })
    }

    /// Wakes `waker` once, when any credit comes back.
    pub(crate) fn wake_on_credit(&self, waker: &Waker) {
        let mut waiting = self.budget.waiting.lock();
        if !waiting.iter().any(|known| known.will_wake(waker)) {
            waiting.push(waker.clone());
        }
    }

    pub(crate) fn borrow(self: &Arc<Self>, mut load: Load) -> Loan {
        // One giant record must not use up what the other partitions need.
        load.bytes = load.bytes.min(self.budget.limit.bytes / 4);
        for held in [&self.held, &self.budget.held] {
            held.records.fetch_add(load.records, SeqCst);
            held.bytes.fetch_add(load.bytes, SeqCst);
        }
        Loan { account: self.clone(), load }
    }

    fn share(&self, limit: usize) -> usize {
        (limit / 2 / self.budget.accounts.load(SeqCst).max(1)).max(1)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.accounts.fetch_sub(1, SeqCst);
    }
}

/// Credit in use. Dropping it pays it back.
pub(crate) struct Loan {
    account: Arc<Account>,
    load: Load,
}

impl Loan {
    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.account
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let budget = &self.account.budget;
        for held in [&self.account.held, &budget.held] {
            held.records.fetch_sub(self.load.records, SeqCst);
            held.bytes.fetch_sub(self.load.bytes, SeqCst);
        }
        budget.waiting.lock().drain(..).for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_partitions_stay_within_the_limit_and_leave_room_for_the_last() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let limit = Load { records: rng.usize(100..5_000), bytes: 1 << 30 };
            let budget = Budget::new(limit);
            let accounts: Vec<_> = (0..rng.usize(2..20)).map(|_| budget.open_account()).collect();
            let mut loans = Vec::new();
            for _ in 0..500 {
                let account = &accounts[rng.usize(1..accounts.len())];
                let records = rng.usize(0..=account.credit().records);
                loans.push(account.borrow(Load { records, bytes: records }));
            }
            assert!(budget.held.records.load(SeqCst) <= limit.records, "seed {seed}");
            assert!(accounts[0].refill().is_some(), "seed {seed}");
            drop(loans);
            assert_eq!(accounts[1].credit().records, limit.records / 2, "seed {seed}");
        }
    }
}
