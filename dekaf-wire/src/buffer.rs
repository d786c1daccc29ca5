//! Large buffers, used again. The system allocator would give their pages back to the kernel
//! each time, and faulting them in again costs more than reading the records in them.

use bytes::Bytes;
use parking_lot::Mutex;

/// Smaller buffers are the allocator's business, and larger ones are rounded up to this.
const GRAIN: usize = 64 << 10;
/// What the whole process keeps in reserve.
const SPARE_BYTES: usize = 8 << 20;

/// The most recently used is last, since it is the likeliest to be in a cache.
static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Bytes, and the size of the allocation that they keep alive.
#[derive(Clone, Default)]
pub(crate) struct Pinned {
    pub bytes: Bytes,
    pub size: usize,
}

impl Pinned {
    /// Copies the bytes if they are less than half of what they keep alive.
    pub(crate) fn trimmed(self) -> Self {
        if self.bytes.len() * 2 >= self.size {
            return self;
        }
        let mut copy = Vec::new();
        reserve(&mut copy, self.bytes.len());
        copy.extend_from_slice(&self.bytes);
        copy.into()
    }
}

impl From<Vec<u8>> for Pinned {
    fn from(buffer: Vec<u8>) -> Self {
        let size = buffer.capacity();
        Self {
            bytes: if size < GRAIN { buffer.into() } else { Bytes::from_owner(Lent(buffer)) },
            size,
        }
    }
}

/// Like [`Vec::reserve`], but a first large allocation is a spare one if any fits.
pub(crate) fn reserve(buffer: &mut Vec<u8>, more: usize) {
    if buffer.capacity() > 0 || more < GRAIN {
        return buffer.reserve(more);
    }
    let size = more.next_multiple_of(GRAIN);
    let mut spare = SPARE.lock();
    let fitting = spare.iter().rposition(|one| (size..=size + size / 4).contains(&one.capacity()));
    let found = fitting.map(|at| spare.remove(at));
    drop(spare);
    *buffer = found.unwrap_or_else(|| Vec::with_capacity(size));
}

struct Lent(Vec<u8>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if self.0.capacity() > SPARE_BYTES / 2 {
            return;
        }
        self.0.clear();
        let mut spare = SPARE.lock();
        spare.push(std::mem::take(&mut self.0));
        while spare.iter().map(Vec::capacity).sum::<usize>() > SPARE_BYTES {
            spare.remove(0);
        }
    }
}
