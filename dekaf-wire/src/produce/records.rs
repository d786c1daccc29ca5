//! Records to write, laid out as a batch will hold them.

use std::ops::Range;

use integer_encoding::VarInt;

use crate::batch::put_varint;

/// A record to write.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    /// Where to.
    pub topic: &'a str,
    /// It decides the partition.
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// In Kafka's layout, without their count.
    pub headers: &'a [u8],
}

/// One of a record's two fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    /// The key.
    Key,
    /// The value.
    Value,
}

/// Records for any topics, in one buffer.
#[derive(Default)]
pub struct Records {
    bytes: Vec<u8>,
    /// Where each ends, and the index of its topic.
    ends: Vec<(usize, usize)>,
    topics: Vec<Box<str>>,
}

impl Records {
    /// Copies a record in.
    #[inline]
    pub fn push(&mut self, Outgoing { topic, key, value, headers }: Outgoing<'_>) {
        for field in [key, value] {
            put_varint(&mut self.bytes, field.map_or(-1, |bytes| bytes.len() as i64));
            self.bytes.extend_from_slice(field.unwrap_or_default());
        }
        let mut rest = 0;
        let fields = std::iter::from_fn(|| field_at(headers, &mut rest)).count();
        put_varint(&mut self.bytes, fields as i64 / 2);
        self.bytes.extend_from_slice(headers);
        let topic = self.find(topic).unwrap_or_else(|| {
            self.topics.push(topic.into());
            self.topics.len() - 1
        });
        self.ends.push((self.bytes.len(), topic));
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// How many bytes they take.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The topics that they are for.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().map(|topic| &**topic)
    }

    /// The record that was pushed as number `index`, from 0.
    pub fn get(&self, index: usize) -> Outgoing<'_> {
        let (body, mut at) = (self.body(index), 0);
        let [key, value] = [(); 2].map(|()| field_at(body, &mut at).flatten().map(|it| &body[it]));
        let count = i64::decode_var(&body[at..]).map_or(0, |(_, used)| used);
        Outgoing {
            topic: &self.topics[self.ends[index].1],
            key,
            value,
            headers: &body[at + count..],
        }
    }

    /// The bytes of a record's key or value, unless that is null.
    pub fn field_mut(&mut self, index: usize, field: Field) -> Option<&mut [u8]> {
        let (span, mut at) = (self.span(index), 0);
        let body = &mut self.bytes[span];
        let found = std::iter::from_fn(|| field_at(body, &mut at)).nth(field as usize);
        body.get_mut(found??)
    }

    /// The index of a record's topic among [`topics`](Self::topics), and the hash of its key.
    #[inline]
    pub(super) fn address(&self, index: usize) -> (usize, Option<u32>) {
        let body = self.body(index);
        let key = field_at(body, &mut 0).flatten();
        let hash = |key| murmur2::murmur2(&body[key], murmur2::KAFKA_SEED) & i32::MAX as u32;
        (self.ends[index].1, key.map(hash))
    }

    /// A record from the length of its key on.
    #[inline]
    pub(super) fn body(&self, index: usize) -> &[u8] {
        &self.bytes[self.span(index)]
    }

    #[inline]
    fn span(&self, index: usize) -> Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.ends[before].0)..self.ends[index].0
    }

    #[inline]
    fn find(&self, topic: &str) -> Option<usize> {
        self.topics.iter().rposition(|known| **known == *topic)
    }
}

/// Where the field that begins `at` has its bytes, which is `None` inside for null.
#[inline]
fn field_at(bytes: &[u8], at: &mut usize) -> Option<Option<Range<usize>>> {
    let (length, used) = i64::decode_var(bytes.get(*at..)?)?;
    let start = *at + used;
    *at = start + length.max(0) as usize;
    Some((length >= 0).then_some(start..*at))
}
