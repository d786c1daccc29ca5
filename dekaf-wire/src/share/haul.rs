//! Picks the acquired records out of batches that hold other members' records too.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeMap;

use super::Verdict;
use super::leases::State;
use crate::batch::{Aborted, Checks, Chunk, Entry, Position, Reader, Room};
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
    // The broker leaves aborted records out of what it acquires.
    let from = Position { offset: first.start, epoch: None };
    let mut reader = Reader::new(batches, from, Aborted::default(), checks);
    let (mut chunks, mut flaw) = (BTreeMap::<u32, Vec<Chunk>>::new(), None);
    while reader.position().offset < last.end {
        let records = last.end.abs_diff(reader.position().offset) as usize;
        match reader.read(Room { records, bytes: usize::MAX }) {
            Ok(Some(chunk)) => sort(chunk, acquired, &mut chunks),
            Ok(None) => break,
            Err(error) => {
                flaw = Some(error);
                break;
            }
        }
    }

    // A gap is dropped for good, so only offsets that the reader has passed can be one.
    let passed = reader.position().offset;
    let mut hauls = BTreeMap::<(u32, bool), RangeMap<i64, State>>::new();
    for (range, &deliveries) in acquired.iter() {
        let middle = passed.clamp(range.start, range.end);
        let unread = if flaw.is_some() { State::Open } else { State::Decided(Verdict::Release) };
        let parts = [
            (range.start..middle, false, State::Decided(Verdict::Gap)),
            (middle..range.end, flaw.is_some(), unread),
        ];
        for (part, is_flawed, state) in parts.into_iter().filter(|(part, ..)| !part.is_empty()) {
            hauls.entry((deliveries, is_flawed)).or_default().insert(part, state);
        }
    }
    let haul = |((deliveries, is_flawed), mut offsets): (_, RangeMap<i64, State>)| {
        let records = match flaw.clone().filter(|_| is_flawed) {
            Some(flaw) => Err(flaw),
            None => Ok(chunks.remove(&deliveries).unwrap_or_default()),
        };
        for chunk in records.iter().flatten() {
            unbroken(&chunk.entries).for_each(|range| offsets.insert(range, State::Open));
        }
        Haul { deliveries, offsets, records }
    };
    hauls.into_iter().map(haul).collect()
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
