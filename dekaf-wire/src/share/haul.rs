//! Picks the acquired records out of batches that hold other members' records too.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeMap;

use super::Verdict;
use super::leases::State;
use crate::batch::{Aborted, Batches, Checks, Chunk, Entry, Position, Reader, Room};
use crate::buffer::Pinned;
use crate::error::Error;

/// What becomes one lease.
pub(super) struct Haul {
    pub deliveries: u32,
    pub offsets: RangeMap<i64, State>,
    pub records: Result<Vec<Chunk>, Error>,
}

/// `acquired` has each offset's delivery count.
pub(super) fn read(batches: Pinned, acquired: &RangeMap<i64, u32>, checks: Checks) -> Vec<Haul> {
    let (Some((first, _)), Some((last, _))) =
        (acquired.first_range_value(), acquired.last_range_value())
    else {
        return Vec::new();
    };
    let (mut chunks, mut flaws) = (BTreeMap::<u32, Vec<Chunk>>::new(), RangeMap::new());
    let (mut unread, mut passed) = (Some(batches), first.start);
    while let Some(batches) = unread.take() {
        // The broker leaves aborted records out of what it acquires.
        let from = Position { offset: passed, epoch: None };
        let mut reader = Reader::new(batches.clone(), from, Aborted::default(), checks);
        while passed < last.end {
            let room = Room { records: last.end.abs_diff(passed) as usize, bytes: usize::MAX };
            let read = reader.read(room);
            passed = reader.position().offset;
            match read {
                Ok(Some(chunk)) => sort(chunk, acquired, &mut chunks),
                Ok(None) => break,
                Err(error) => {
                    let (end, rest) = beyond_flaw(batches, passed).unzip();
                    let end = end.unwrap_or(i64::MAX);
                    flaws.extend((passed < end).then_some((passed..end, error)));
                    (unread, passed) = (rest, end);
                    break;
                }
            }
        }
    }

    let (mut hauls, mut sound) = (Vec::new(), BTreeMap::<u32, RangeMap<i64, State>>::new());
    for (range, &deliveries) in acquired.iter() {
        // A gap is dropped for good, so only offsets that the reader has passed can be one.
        let offsets = sound.entry(deliveries).or_default();
        offsets.insert(range.clone(), State::Decided(Verdict::Release));
        let read = range.start..passed.min(range.end);
        offsets.extend((!read.is_empty()).then_some((read, State::Decided(Verdict::Gap))));
    }
    for (deliveries, mut offsets) in sound {
        for (flawed, error) in flaws.iter() {
            let clip = |(range, _): (&Range<i64>, _)| {
                (range.start.max(flawed.start)..range.end.min(flawed.end), State::Open)
            };
            let held: RangeMap<_, _> = offsets.overlapping(flawed).map(clip).collect();
            offsets.remove(flawed.clone());
            hauls.push(Haul { deliveries, offsets: held, records: Err(error.clone()) });
        }
        let chunks = chunks.remove(&deliveries).unwrap_or_default();
        let found = chunks.iter().flat_map(|chunk| unbroken(&chunk.entries));
        found.for_each(|range| offsets.insert(range, State::Open));
        hauls.push(Haul { deliveries, offsets, records: Ok(chunks) });
    }
    hauls.retain(|haul| !haul.offsets.is_empty());
    hauls
}

/// The offset and the bytes of the batches after the one in which reading failed at `position`.
fn beyond_flaw(mut batches: Pinned, position: i64) -> Option<(i64, Pinned)> {
    let (mut walk, mut is_beyond) = (Batches(&batches.bytes), false);
    loop {
        let batch = walk.peek().ok()??;
        if is_beyond {
            let offset = batch.base_offset;
            batches.bytes = batches.bytes.slice_ref(walk.0);
            return Some((offset, batches));
        }
        is_beyond = batch.end.offset > position;
        walk.pass(&batch);
    }
}

/// Adds the chunk's acquired records to those of their delivery count.
fn sort(chunk: Chunk, acquired: &RangeMap<i64, u32>, sorted: &mut BTreeMap<u32, Vec<Chunk>>) {
    let span = span(&chunk.entries);
    if let Some((range, &count)) = acquired.get_key_value(&span.start)
        && range.end >= span.end
    {
        return sorted.entry(count).or_default().push(chunk);
    }
    let mut picked = BTreeMap::<u32, Vec<Entry>>::new();
    for (range, &count) in acquired.overlapping(span) {
        let [start, end] = [range.start, range.end]
            .map(|offset| chunk.entries.partition_point(|entry| entry.offset < offset));
        picked.entry(count).or_default().extend(&chunk.entries[start..end]);
    }
    for (count, entries) in picked.into_iter().filter(|(_, entries)| !entries.is_empty()) {
        let part = Chunk { entries, buffer: chunk.buffer.clone(), ..chunk };
        sorted.entry(count).or_default().push(part);
    }
}

fn span(entries: &[Entry]) -> Range<i64> {
    entries[0].offset..entries[entries.len() - 1].offset + 1
}

/// The offsets of `entries`, as ranges with no gap.
fn unbroken(entries: &[Entry]) -> impl Iterator<Item = Range<i64>> {
    entries.chunk_by(|one, next| one.offset + 1 == next.offset).map(span)
}
