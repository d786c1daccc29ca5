//! What a commit stores: the offset, and in its metadata what has finished beyond it.
//!
//! The format is described in `docs/formats.md`, and every release must go on reading it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use integer_encoding::VarInt;

use crate::words::topic::{Position, TopicId};

const VERSION: &str = "dekaf1";
/// As base64 this leaves room for the other fields within Kafka's 4,096 bytes.
const PAYLOAD_BYTES: u64 = 3_000;
const BITMAP_SPAN: u64 = PAYLOAD_BYTES * 8;

/// Every offset from the commit point up to `end` has finished, but for the `unfinished`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Beyond {
    /// Ascending. The first is the commit point; none means that nothing is saved.
    pub unfinished: Vec<i64>,
    pub end: i64,
    /// The latest leader epoch that had been seen. A record from a later one was written after
    /// a truncation, and is not the record that finished at its offset.
    pub epoch: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    pub position: Position,
    pub topic_id: Option<TopicId>,
    pub beyond: Beyond,
}

/// Whether any `count` unfinished offsets within `span` offsets can be saved.
#[inline]
pub(crate) fn fits(count: usize, span: u64) -> bool {
    // A gap's varint takes at most 1 + log2(gap) / 7 bytes, and even gaps cost the most.
    let count = count.max(1) as u64;
    span <= BITMAP_SPAN || count * u64::from(8 + (span / count + 1).ilog2()) <= PAYLOAD_BYTES * 7
}

impl Checkpoint {
    pub(crate) fn at(position: Position, topic_id: Option<TopicId>) -> Self {
        Self { position, topic_id, beyond: Beyond::default() }
    }

    pub(crate) fn metadata(&self) -> String {
        let id = self.topic_id.map_or_else(|| "-".into(), |id| format!("{:032x}", id.0));
        let body = format!("{VERSION} {id}{}", self.beyond.encode());
        format!("{body} {:08x}", checksum(self.position.offset, &body))
    }

    /// Metadata that is foreign, damaged or written for another offset counts as none.
    pub(crate) fn read(position: Position, metadata: &[u8]) -> Self {
        Self::parse(position, metadata).unwrap_or_else(|| Self::at(position, None))
    }

    fn parse(position: Position, metadata: &[u8]) -> Option<Self> {
        let (body, sum) = str::from_utf8(metadata).ok()?.rsplit_once(' ')?;
        if sum != format!("{:08x}", checksum(position.offset, body)) {
            return None;
        }
        let (id, beyond) = match body.split(' ').collect::<Vec<_>>()[..] {
            [VERSION, id] => (id, Beyond::default()),
            [VERSION, id, epoch, span, layout, payload] => {
                let (span, payload) = (span.parse().ok()?, BASE64.decode(payload).ok()?);
                let beyond = Beyond::decode(position.offset, span, layout, &payload)?;
                (id, Beyond { epoch: epoch.parse().ok(), ..beyond })
            }
            _ => return None,
        };
        Some(Self { position, topic_id: u128::from_str_radix(id, 16).ok().map(TopicId), beyond })
    }
}

/// It covers the offset, so that a reset which keeps the metadata still replays everything.
fn checksum(offset: i64, body: &str) -> u32 {
    crc32fast::hash(format!("{offset} {body}").as_bytes())
}

impl Beyond {
    fn encode(&self) -> String {
        let Some(&base) = self.unfinished.first() else { return String::new() };
        let (mut layout, (mut span, mut payload)) = ("gaps", self.as_gaps(base));
        let bitmap_span = self.end.abs_diff(base).min(BITMAP_SPAN);
        if bitmap_span > span || (bitmap_span == span && payload.len() as u64 > span / 8) {
            (layout, span, payload) = ("bits", bitmap_span, self.as_bitmap(base, bitmap_span));
        }
        let epoch = self.epoch.map_or_else(|| "-".into(), |epoch| epoch.to_string());
        format!(" {epoch} {span} {layout} {}", BASE64.encode(payload))
    }

    /// What does not fit is left out, which repeats records and never skips them.
    fn as_gaps(&self, base: i64) -> (u64, Vec<u8>) {
        let mut payload = Vec::new();
        for pair in self.unfinished.windows(2) {
            let gap = pair[1].abs_diff(pair[0]) - 1;
            if (payload.len() + gap.required_space()) as u64 > PAYLOAD_BYTES {
                return (pair[1].abs_diff(base), payload);
            }
            payload.extend(gap.encode_var_vec());
        }
        (self.end.abs_diff(base), payload)
    }

    fn as_bitmap(&self, base: i64, span: u64) -> Vec<u8> {
        let mut payload = vec![0; span.div_ceil(8) as usize];
        let bits = self.unfinished.iter().map(|offset| offset.abs_diff(base));
        for bit in bits.take_while(|&bit| bit < span) {
            payload[bit as usize / 8] |= 1 << (bit % 8);
        }
        payload
    }

    fn decode(base: i64, span: u64, layout: &str, mut payload: &[u8]) -> Option<Self> {
        let end = base.checked_add_unsigned(span)?;
        let mut unfinished = vec![base];
        match layout {
            "gaps" => {
                while !payload.is_empty() {
                    let (gap, used) = u64::decode_var(payload)?;
                    payload = &payload[used..];
                    unfinished.push(unfinished.last()?.checked_add_unsigned(gap)?.checked_add(1)?);
                }
            }
            "bits" if payload.len() as u64 == span.div_ceil(8) => {
                let set = (1..span).filter(|bit| payload[*bit as usize / 8] >> (bit % 8) & 1 == 1);
                unfinished.extend(set.map(|bit| base + bit as i64));
            }
            _ => return None,
        }
        (*unfinished.last()? < end).then_some(Self { unfinished, end, epoch: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random(rng: &mut fastrand::Rng) -> Checkpoint {
        let (offset, widest) = (rng.i64(0..1 << 40), 1_i64 << rng.u32(0..24));
        let mut unfinished = vec![offset];
        for _ in 0..rng.usize(..1 << 13) >> rng.u32(0..13) {
            unfinished.push(unfinished[unfinished.len() - 1] + rng.i64(1..=widest));
        }
        let end = unfinished[unfinished.len() - 1] + rng.i64(1..=widest);
        let (position, topic_id) = (Position { offset, epoch: None }, Some(TopicId(rng.u128(..))));
        Checkpoint { position, topic_id, beyond: Beyond { unfinished, end, epoch: Some(i32::MAX) } }
    }

    #[test]
    fn what_fits_is_saved_whole_and_the_rest_is_cut_short() {
        let (mut whole, mut cut) = (0, 0);
        for seed in 0..1_500 {
            let saved = random(&mut fastrand::Rng::with_seed(seed));
            let text = saved.metadata();
            assert!(text.len() <= 4_096 && text.is_ascii(), "seed {seed}");
            let read = Checkpoint::read(saved.position, text.as_bytes());
            let Beyond { unfinished, end, .. } = &saved.beyond;
            if fits(unfinished.len(), end.abs_diff(saved.position.offset)) {
                assert_eq!(read, saved, "seed {seed}");
                whole += 1;
            } else {
                let kept = unfinished.partition_point(|&offset| offset < read.beyond.end);
                assert_eq!(read.beyond.unfinished, unfinished[..kept], "seed {seed}");
                assert!(read.beyond.end <= *end, "seed {seed}");
                cut += 1;
            }
        }
        assert!(whole > 100 && cut > 100, "{whole} whole and {cut} cut");
    }

    #[test]
    fn damaged_metadata_and_metadata_for_another_offset_count_as_none() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let saved = random(&mut rng);
            let mut text = saved.metadata().into_bytes();
            let reset = Position { offset: saved.position.offset + 1, epoch: None };
            assert_eq!(Checkpoint::read(reset, &text), Checkpoint::at(reset, None));
            let at = rng.usize(..text.len());
            text[at] ^= rng.u8(1..);
            let none = Checkpoint::at(saved.position, None);
            assert_eq!(Checkpoint::read(saved.position, &text), none, "seed {seed}");
        }
    }
}
