//! Counts failures by their error, in bounded memory however many different ones there are.

use std::collections::HashMap;
use std::fmt::Display;

const MOST_CAUSES: usize = 1_000;
const LONGEST_TEXT: usize = 300;

/// Failures of one kind whose messages differ at most in their numbers and ids.
pub(crate) struct Cause {
    pub kind: String,
    /// Their message; or its [`shape`], once two have differed.
    pub message: String,
    pub remaining: u64,
    pub replayed: u64,
    /// The earliest and the latest, in milliseconds since 1970.
    pub times: (i64, i64),
    /// Where one of them is; one that remains, if any does.
    pub example: String,
}

pub(crate) struct Sighting<'a> {
    pub kind: &'a str,
    pub message: &'a str,
    pub time: i64,
    pub is_replayed: bool,
    pub place: &'a dyn Display,
}

#[derive(Default)]
pub(crate) struct Tally(HashMap<Option<(String, String)>, Cause>);

impl Tally {
    pub(crate) fn count(
        &mut self,
        Sighting { kind, message, time, is_replayed, place }: Sighting<'_>,
    ) {
        let (mut kind, mut message) = (cut(kind), cut(message));
        let mut key = Some((kind.to_owned(), shape(message)));
        if self.0.len() >= MOST_CAUSES && !self.0.contains_key(&key) {
            (key, kind, message) = (None, "", "(all other errors)");
        }
        let cause = self.0.entry(key).or_insert_with(|| Cause {
            kind: kind.into(),
            message: message.into(),
            remaining: 0,
            replayed: 0,
            times: (time, time),
            example: place.to_string(),
        });
        if cause.message != message {
            cause.message = shape(message);
        }
        if !is_replayed && cause.remaining == 0 {
            cause.example = place.to_string();
        }
        cause.times = (cause.times.0.min(time), cause.times.1.max(time));
        *if is_replayed { &mut cause.replayed } else { &mut cause.remaining } += 1;
    }

    /// Those with the most that remain come first.
    pub(crate) fn causes(&self) -> Vec<&Cause> {
        let mut all: Vec<_> = self.0.values().collect();
        all.sort_by_key(|one| (std::cmp::Reverse((one.remaining, one.replayed)), &one.example));
        all
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.0.values().map(|cause| cause.remaining).sum()
    }

    pub(crate) fn replayed(&self) -> u64 {
        self.0.values().map(|cause| cause.replayed).sum()
    }
}

pub(crate) fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_TEXT)]
}

/// The message with `#` for each word that holds a digit. Hyphens join words, as in a UUID.
pub(crate) fn shape(message: &str) -> String {
    let is_in_word = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_');
    let mut shape = String::with_capacity(message.len());
    for piece in message.split_inclusive(|c| !is_in_word(c)) {
        let (word, rest) = piece.split_at(piece.trim_end_matches(|c| !is_in_word(c)).len());
        shape.push_str(if word.bytes().any(|byte| byte.is_ascii_digit()) { "#" } else { word });
        shape.push_str(rest);
    }
    shape
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_ids_do_not_set_errors_apart() {
        let message = "order 17 of é3 (0c9e6f1a-aaaa-4bcd): not found";
        assert_eq!(shape(message), "order # of # (#): not found");
    }

    #[test]
    fn every_failure_is_counted_however_many_errors_there_are() {
        for seed in 0..10 {
            let (mut rng, mut tally) = (fastrand::Rng::with_seed(seed), Tally::default());
            let mut replayed = 0;
            for time in 0..3_000 {
                let length = rng.usize(..200);
                let text: String = std::iter::repeat_with(|| rng.char(..)).take(length).collect();
                let is_replayed = rng.bool();
                replayed += u64::from(is_replayed);
                tally.count(Sighting {
                    kind: &text,
                    message: &text,
                    time,
                    is_replayed,
                    place: &time,
                });
            }
            assert_eq!((tally.replayed(), tally.remaining()), (replayed, 3_000 - replayed));
            let causes = tally.causes();
            assert_eq!(causes.len(), MOST_CAUSES + 1, "seed {seed}");
            assert!(causes.iter().all(|one| one.kind.len().max(one.message.len()) <= LONGEST_TEXT));
        }
    }
}
