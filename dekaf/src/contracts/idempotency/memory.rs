use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::{Claimed, Lease, Store};
use crate::words::error::BoxError;

type Key = Arc<(Arc<str>, String)>;

/// Keys in this process's memory, so a restart forgets them and other processes never see them.
///
/// Past its capacity it forgets the key completed longest ago: a duplicate of that key is then
/// handled again. Clones share their keys.
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<Keys>>);

struct Keys {
    capacity: usize,
    /// At most one for each running call: the owner, and when the lease runs out.
    leased: HashMap<Key, (u64, Instant)>,
    /// The key's place in `by_age`, and when it is forgotten.
    completed: HashMap<Key, (u64, Instant)>,
    by_age: BTreeMap<u64, Key>,
}

impl MemoryStore {
    /// A store that remembers up to `capacity` completed keys.
    pub fn new(capacity: usize) -> Self {
        let (leased, completed, by_age) = Default::default();
        Self(Arc::new(Mutex::new(Keys { capacity, leased, completed, by_age })))
    }
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "MemoryStore({} keys)", self.0.lock().completed.len())
    }
}

fn key_of(lease: &Lease) -> Key {
    Arc::new((lease.group.clone(), lease.key.clone()))
}

impl Store for MemoryStore {
    async fn claim(&self, lease: &Lease) -> Result<Claimed, BoxError> {
        let (key, now, mut keys) = (key_of(lease), Instant::now(), self.0.lock());
        if keys.completed.get(&key).is_some_and(|&(_, until)| until > now) {
            return Ok(Claimed::Completed);
        }
        let taken = |&(owner, until): &(u64, Instant)| owner != lease.owner && until > now;
        if keys.leased.get(&key).is_some_and(taken) {
            return Ok(Claimed::Leased);
        }
        // Abandoned calls never free their keys. Sweeping before the map grows bounds them.
        if keys.leased.len() == keys.leased.capacity() {
            keys.leased.retain(|_, (_, until)| *until > now);
        }
        keys.leased.insert(key, (lease.owner, now + lease.duration));
        Ok(Claimed::Acquired)
    }

    async fn renew(&self, lease: &Lease) -> Result<bool, BoxError> {
        let mut keys = self.0.lock();
        let held = keys.leased.get_mut(&key_of(lease)).filter(|(owner, _)| *owner == lease.owner);
        Ok(held.map(|(_, until)| *until = Instant::now() + lease.duration).is_some())
    }

    async fn complete(&self, lease: &Lease) -> Result<(), BoxError> {
        let (key, mut keys) = (key_of(lease), self.0.lock());
        keys.leased.remove(&key);
        let age = keys.by_age.last_key_value().map_or(0, |(newest, _)| newest + 1);
        let entry = (age, Instant::now() + lease.retention);
        if let Some((former, _)) = keys.completed.insert(key.clone(), entry) {
            keys.by_age.remove(&former);
        }
        keys.by_age.insert(age, key);
        if keys.by_age.len() > keys.capacity
            && let Some((_, oldest)) = keys.by_age.pop_first()
        {
            keys.completed.remove(&oldest);
        }
        Ok(())
    }

    async fn release(&self, lease: &Lease) -> Result<(), BoxError> {
        let (key, mut keys) = (key_of(lease), self.0.lock());
        if keys.leased.get(&key).is_some_and(|&(owner, _)| owner == lease.owner) {
            keys.leased.remove(&key);
        }
        Ok(())
    }
}
