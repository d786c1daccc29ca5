//! Checks on the text of string literals. Each error says how to mend it.

use std::time::Duration;

pub(crate) type Check = fn(&str) -> Result<(), String>;

fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| {
        format!(
            r#"{text:?} is not a duration; write a number and a unit, as in "250ms", "5s" or "2h""#
        )
    })
}

pub(crate) fn duration(text: &str) -> Result<(), String> {
    parse_duration(text).map(drop)
}

pub(crate) fn positive_duration(text: &str) -> Result<(), String> {
    if parse_duration(text)?.is_zero() {
        Err("this duration cannot be zero".into())
    } else {
        Ok(())
    }
}

pub(crate) fn name(text: &str) -> Result<(), String> {
    if text.trim().is_empty() { Err("this name cannot be empty".into()) } else { Ok(()) }
}

pub(crate) fn topic(text: &str) -> Result<(), String> {
    match text.chars().find(|&c| !c.is_ascii_alphanumeric() && !"._-".contains(c)) {
        Some('*' | '^') => {
            Err("a topic name is matched exactly; use `pattern = \"..\"` instead".into())
        }
        Some(c) => {
            Err(format!("a topic name cannot hold {c:?}; use a-z, A-Z, 0-9, `.`, `_` and `-`"))
        }
        None if text.len() > 249 => Err("a topic name can be 249 characters at most".into()),
        None if ["", ".", ".."].contains(&text) => {
            Err("a topic name cannot be empty, `.` or `..`".into())
        }
        None => Ok(()),
    }
}

pub(crate) fn pattern(text: &str) -> Result<(), String> {
    let explain = |error| format!(r#"not a regular expression, such as "orders-.*": {error}"#);
    regex_lite::Regex::new(text).map(drop).map_err(explain)
}

pub(crate) fn rate(text: &str) -> Result<(), String> {
    let (calls, period) = text.split_once('/').unwrap_or_default();
    let periods = [period.trim().to_owned(), format!("1{}", period.trim())];
    if calls.trim().parse::<u32>().is_ok_and(|calls| calls > 0)
        && periods
            .iter()
            .find_map(|period| parse_duration(period).ok())
            .is_some_and(|d| !d.is_zero())
    {
        return Ok(());
    }
    Err(r#"a rate is some calls for each period, as in "100/s" or "5/10m""#.into())
}

pub(crate) const STARTS: &str = r#"`start` is `earliest`, `latest`, an offset, a time ago like "-2h", or "2027-01-31T12:00:00Z""#;

pub(crate) fn start(text: &str) -> Result<(), String> {
    match text.strip_prefix('-') {
        Some(ago) => duration(ago),
        None if ["earliest", "latest"].contains(&text) => Ok(()),
        None => text.parse::<jiff::Timestamp>().map(drop).map_err(|_| STARTS.into()),
    }
}
