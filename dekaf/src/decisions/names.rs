//! The names of retry and dead-letter topics. They are stored data: see `docs/formats.md`.

use std::time::Duration;

use crate::words::text::{spell, spelled};

pub(crate) const DEAD_LETTER_SUFFIX: &str = ".DLQ";
/// After a dead-letter topic's name: the topic that says which of its records were replayed.
pub(crate) const LEDGER_SUFFIX: &str = ".dekaf-replayed";
const TIER_PATTERN: &str = "{topic}-{group}-retry-{delay}";

/// Where a consumer's dead letters go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DeadLetterName {
    Suffix(String),
    Topic(String),
}

impl Default for DeadLetterName {
    fn default() -> Self {
        Self::Suffix(DEAD_LETTER_SUFFIX.into())
    }
}

impl DeadLetterName {
    pub(crate) fn of(&self, source: &str) -> String {
        match self {
            Self::Suffix(suffix) => format!("{source}{suffix}"),
            Self::Topic(topic) => topic.clone(),
        }
    }

    pub(crate) fn could_be(&self, topic: &str) -> bool {
        match self {
            Self::Suffix(suffix) => topic.ends_with(suffix),
            Self::Topic(name) => topic == name,
        }
    }
}

/// How a consumer's retry topics are named.
#[derive(Clone, Debug)]
pub(crate) struct TierNames {
    pattern: String,
    shape: regex_lite::Regex,
}

impl Default for TierNames {
    fn default() -> Self {
        Self::new(TIER_PATTERN).expect("the default pattern has every placeholder")
    }
}

impl TierNames {
    pub(crate) fn new(pattern: &str) -> Result<Self, String> {
        let mut shape = regex_lite::escape(pattern);
        let parts = [("{topic}", ".+"), ("{group}", ".+"), ("{delay}", "[0-9]+(d|h|m|s|ms)")];
        for (placeholder, matcher) in parts {
            if pattern.matches(placeholder).count() != 1 {
                return Err(format!("it must hold {placeholder} once, as in `{TIER_PATTERN}`"));
            }
            shape = shape.replace(&regex_lite::escape(placeholder), matcher);
        }
        let shape = regex_lite::Regex::new(&format!("^{shape}$")).map_err(|e| e.to_string())?;
        Ok(Self { pattern: pattern.into(), shape })
    }

    #[cfg(feature = "cli")]
    pub(crate) fn pattern(&self) -> &str {
        &self.pattern
    }

    pub(crate) fn of(&self, source: &str, group: &str, delay: Duration) -> String {
        self.with_open_delay(source, group).replace("{delay}", &spell(delay))
    }

    /// The delay of `topic`, if it is a tier of this source and group.
    pub(crate) fn delay_of(&self, topic: &str, source: &str, group: &str) -> Option<Duration> {
        let name = self.with_open_delay(source, group);
        let (before, after) = name.split_once("{delay}")?;
        spelled(topic.strip_prefix(before)?.strip_suffix(after)?)
    }

    /// Whether `topic` is named like a tier of any source and group.
    pub(crate) fn could_be(&self, topic: &str) -> bool {
        self.shape.is_match(topic)
    }

    fn with_open_delay(&self, source: &str, group: &str) -> String {
        self.pattern.replace("{topic}", source).replace("{group}", group)
    }
}

/// The tier that follows a delivery from the retry topic with `delay`.
///
/// Tiers with equal delays share a topic, so a copy says which of them it is in. A tier that
/// is no longer configured leads to the first longer one.
pub(crate) fn tier_after(
    tiers: &[Duration],
    delay: Duration,
    stated: Option<usize>,
) -> Option<usize> {
    let stated = stated.filter(|&tier| tiers.get(tier) == Some(&delay));
    match stated.or_else(|| tiers.iter().rposition(|&tier| tier == delay)) {
        Some(current) => Some(current + 1).filter(|&next| next < tiers.len()),
        None => tiers.iter().position(|&tier| tier > delay),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tier_is_known_by_its_name() {
        let (names, minute) = (TierNames::default(), Duration::from_secs(60));
        assert_eq!(names.of("orders", "billing", minute), "orders-billing-retry-1m");
        assert_eq!(names.delay_of("orders-billing-retry-1m", "orders", "billing"), Some(minute));
        assert_eq!(names.delay_of("orders-billing-retry-1m", "orders", "bill"), None);
        assert!(names.could_be("a-b-retry-250ms") && !names.could_be("a-b-retry-later"));
    }

    #[test]
    fn every_tier_leads_onwards_whatever_a_copy_states() {
        let [short, long, removed] = [5, 300, 60].map(Duration::from_secs);
        let tiers = [short, long, long];
        assert_eq!(tier_after(&tiers, short, Some(99)), Some(1));
        assert_eq!(tier_after(&tiers, long, Some(1)), Some(2));
        assert_eq!(tier_after(&tiers, long, Some(0)), None);
        assert_eq!(tier_after(&tiers, removed, Some(0)), Some(1));
    }
}
