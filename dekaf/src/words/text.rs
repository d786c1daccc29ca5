//! Text for people: escaping, spelling durations and suggesting names.

use std::fmt::{self, Write};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

/// Shows text from outside with its control characters escaped, so that it cannot forge a
/// log line or drive a terminal.
pub(crate) struct Escaped<T>(pub T);

impl<T: fmt::Display> fmt::Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| {
            if is_unsafe(c) { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

/// Whether a terminal would obey it, or reorder the text around it.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

const UNITS: [(&str, u128); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

/// Spells a delay in the largest unit that divides it. Retry topics are named with this.
pub(crate) fn spell(delay: Duration) -> String {
    let millis = delay.as_millis();
    let fits = |(_, size): &&(&str, u128)| millis >= *size && millis.is_multiple_of(*size);
    let (unit, size) = UNITS.iter().find(fits).unwrap_or(&("ms", 1));
    format!("{}{unit}", millis / size)
}

/// The inverse of [`spell`]: any other spelling gives `None`.
pub(crate) fn spelled(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok().filter(|&delay| spell(delay) == text)
}

/// "did you mean `x`?" for the nearest of `known`, or nothing if there is none.
pub(crate) fn suggestion<S: AsRef<str>>(wrong: &str, known: impl IntoIterator<Item = S>) -> String {
    let likeness = |name: &S| strsim::normalized_damerau_levenshtein(wrong, name.as_ref());
    known
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .map_or_else(String::new, |name| format!("; did you mean `{}`?", name.as_ref()))
}

/// 32 hexadecimal digits that no other process makes, since each state has keys from the system.
pub(crate) fn unique_id() -> String {
    let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
    format!("{high:016x}{low:016x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_take_the_largest_unit_that_divides_them() {
        for (millis, text) in [(90_000, "90s"), (60_000, "1m"), (1_500, "1500ms"), (0, "0ms")] {
            assert_eq!(spell(Duration::from_millis(millis)), text);
            assert_eq!(spelled(text), Some(Duration::from_millis(millis)));
        }
        assert_eq!(spelled("60s"), None);
    }

    #[test]
    fn control_characters_are_escaped_and_other_text_is_not() {
        assert_eq!(Escaped("é\n\u{1b}[2J\"").to_string(), "é\\n\\u{1b}[2J\"");
    }
}
