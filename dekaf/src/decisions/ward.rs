//! Keeps a record that kills the process from taking its neighbours to the dead letters.
//!
//! A crash counts a delivery for every record that the process held. So those near the limit,
//! the suspects, run one at a time while nothing else is acquired. They run by rising offset on
//! their last chance but one, which leaves the killer the lowest of those that remain. On their
//! last chance they run by falling offset, so that it comes after all the others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// How long the process waits for its calls to end, and for each suspect, before it goes on.
const PATIENCE: Duration = Duration::from_secs(30);

/// What a record's delivery count means for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Clear,
    /// It is handled on this many more deliveries, this one included.
    Suspect(u32),
    /// The broker will not deliver it again.
    Last,
}

impl Standing {
    pub(crate) fn of(deliveries: u32, limit: u32) -> Self {
        match limit.saturating_sub(deliveries) {
            _ if deliveries <= 1 => Self::Clear,
            0 => Self::Last,
            chances @ 1..=2 => Self::Suspect(chances),
            _ => Self::Clear,
        }
    }
}

/// Whether a record can well afford the delivery that a release costs it.
pub(crate) fn is_spare(deliveries: u32, limit: u32) -> bool {
    deliveries == 1 && Standing::of(2, limit) == Standing::Clear
}

/// Names one of the process's members of share groups.
pub(crate) type MemberId = u64;

pub(crate) enum Turn<T> {
    /// There are no suspects, and records may be acquired.
    Open,
    Wait,
    /// The member is to run this suspect.
    Run(T),
}

/// One for the process. `K` orders records in the same way in every process.
pub(crate) struct Ward<K, T> {
    suspects: BTreeMap<(u32, K, MemberId), T>,
    members: BTreeSet<MemberId>,
    /// Members that may have something running or in flight.
    restless: BTreeSet<MemberId>,
    /// When it closed, or the last suspect began.
    closed_since: Option<Instant>,
}

impl<K, T> Default for Ward<K, T> {
    fn default() -> Self {
        let (suspects, members, restless, closed_since) = Default::default();
        Self { suspects, members, restless, closed_since }
    }
}

impl<K: Ord + Clone, T> Ward<K, T> {
    pub(crate) fn admit(&mut self, member: MemberId, chances: u32, key: K, it: T, now: Instant) {
        if self.closed_since.is_none() {
            (self.closed_since, self.restless) = (Some(now), self.members.clone());
        }
        self.suspects.insert((chances, key, member), it);
    }

    /// A member is calm when it runs nothing, fetches nothing, and all that it has finished is
    /// confirmed.
    pub(crate) fn turn(
        &mut self,
        member: MemberId,
        is_calm: impl FnOnce() -> bool,
        now: Instant,
    ) -> Turn<T> {
        self.members.insert(member);
        let Some(since) = self.closed_since else { return Turn::Open };
        _ = if is_calm() { self.restless.remove(&member) } else { self.restless.insert(member) };
        if !self.restless.is_empty() && now < since + PATIENCE {
            return Turn::Wait;
        }
        let on_last_chance = self.suspects.keys().take_while(|(chances, ..)| *chances == 1).last();
        let Some(next) = on_last_chance.or(self.suspects.keys().next()).cloned() else {
            self.closed_since = None;
            return Turn::Open;
        };
        if next.2 != member {
            return Turn::Wait;
        }
        self.restless.insert(member);
        self.closed_since = Some(now);
        self.suspects.remove(&next).map_or(Turn::Wait, Turn::Run)
    }

    /// Takes out those of a member's suspects that `is_it`.
    pub(crate) fn discharge(&mut self, member: MemberId, is_it: impl Fn(&T) -> bool) -> Vec<T> {
        let own = self.suspects.extract_if(.., |(.., owner), it| *owner == member && is_it(it));
        own.map(|(_, it)| it).collect()
    }

    pub(crate) fn leave(&mut self, member: MemberId) {
        self.discharge(member, |_| true);
        self.members.remove(&member);
        self.restless.remove(&member);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A process acquires some of the unfinished records, and runs them until `killer` ends it.
    fn live(deliveries: &mut BTreeMap<u32, u32>, killer: u32, limit: u32, rng: &mut fastrand::Rng) {
        let (mut ward, now) = (Ward::default(), Instant::now());
        (0..3).for_each(|member| assert!(matches!(ward.turn(member, || false, now), Turn::Open)));
        let (mut clear, share) = (Vec::new(), rng.u8(1..=4));
        for (&record, count) in deliveries.iter_mut().filter(|_| rng.u8(..4) < share) {
            *count += 1;
            match Standing::of(*count, limit) {
                Standing::Clear => clear.push(record),
                Standing::Suspect(left) => {
                    ward.admit(u64::from(record % 3), left, record, record, now)
                }
                Standing::Last => assert_eq!(record, killer, "a neighbour was dead-lettered"),
            }
        }
        deliveries.retain(|_, count| *count < limit);
        // At worst, nothing that runs beside the killer finishes.
        if clear.contains(&killer) {
            return;
        }
        deliveries.retain(|record, _| !clear.contains(record));
        let mut running = None;
        loop {
            let member = rng.u64(..3);
            if let Some((_, record)) = running.take_if(|(owner, _)| *owner == member && rng.bool())
            {
                deliveries.remove(&record);
            }
            match ward.turn(member, || running.is_none_or(|(owner, _)| owner != member), now) {
                Turn::Run(record) if record == killer => return assert_eq!(running, None),
                Turn::Run(record) => assert_eq!(running.replace((member, record)), None),
                Turn::Open => return assert_eq!(running, None),
                Turn::Wait => {}
            }
        }
    }

    #[test]
    fn only_the_record_that_kills_reaches_its_last_delivery() {
        for seed in 0..3_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (count, limit) = (rng.u32(1..40), rng.u32(4..8));
            let killer = rng.u32(..count);
            let mut deliveries: BTreeMap<_, _> = (0..count).map(|record| (record, 0)).collect();
            while !deliveries.is_empty() {
                live(&mut deliveries, killer, limit, &mut rng);
            }
        }
    }

    #[test]
    fn neither_a_long_job_nor_a_suspect_that_hangs_keeps_it_closed() {
        let (mut ward, now) = (Ward::default(), Instant::now());
        ward.admit(0, 2, 7, 7, now);
        assert!(matches!(ward.turn(0, || false, now + PATIENCE / 2), Turn::Wait));
        assert!(matches!(ward.turn(0, || false, now + PATIENCE), Turn::Run(7)));
        assert!(matches!(ward.turn(0, || false, now + PATIENCE), Turn::Wait));
        assert!(matches!(ward.turn(0, || false, now + 2 * PATIENCE), Turn::Open));
    }
}
