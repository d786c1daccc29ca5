use std::time::Duration;

/// Longer than any delay that makes sense, and far too short to overflow a clock.
const LONGEST: Duration = Duration::from_secs(10 * 366 * 86_400);

/// The value of a setting: text, a number, a flag, a `Duration`, or an array of texts.
///
/// It is kept as the text that a file or the environment would hold, and is read when the key
/// is known. It has no `Debug`, since it may be a secret.
#[derive(Clone)]
pub struct Value(Form);

#[derive(Clone)]
enum Form {
    One(String),
    Many(Vec<String>),
}

macro_rules! from_display {
    ($($source:ty),+) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self(Form::One(value.to_string()))
            }
        }
    )+};
}

from_display!(&str, &String, String, bool, i32, u32, i64, u64, usize);

impl From<Duration> for Value {
    fn from(duration: Duration) -> Self {
        humantime::format_duration(duration).to_string().into()
    }
}

impl<S: AsRef<str>> FromIterator<S> for Value {
    fn from_iter<I: IntoIterator<Item = S>>(items: I) -> Self {
        Self(Form::Many(items.into_iter().map(|item| item.as_ref().into()).collect()))
    }
}

impl<S: AsRef<str>, const N: usize> From<[S; N]> for Value {
    fn from(items: [S; N]) -> Self {
        items.into_iter().collect()
    }
}

impl<S: AsRef<str>> From<Vec<S>> for Value {
    fn from(items: Vec<S>) -> Self {
        items.into_iter().collect()
    }
}

/// No error here quotes the value, which might be a secret under the wrong key.
impl Value {
    pub(super) fn text(&self) -> Result<&str, String> {
        match &self.0 {
            Form::One(text) => Ok(text),
            Form::Many(_) => Err("expected one value, not a list".into()),
        }
    }

    /// As text, a list is `a,b` or `["a", "b"]`.
    pub(super) fn list(&self) -> Result<Vec<String>, String> {
        match &self.0 {
            Form::Many(items) => Ok(items.clone()),
            // An IPv6 address begins with a bracket too, but never ends with one.
            Form::One(text) if text.trim().starts_with('[') && text.trim().ends_with(']') => {
                serde_json::from_str(text).map_err(|_| r#"expected a,b or ["a", "b"]"#.into())
            }
            Form::One(text) => {
                let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
                Ok(items.map(String::from).collect())
            }
        }
    }

    pub(super) fn flag(&self) -> Result<bool, String> {
        let text = self.text()?.trim().to_ascii_lowercase();
        text.parse().map_err(|_| "expected true or false".into())
    }

    pub(super) fn number(&self, least: u32) -> Result<u32, String> {
        let number = self.text()?.trim().replace('_', "").parse().ok();
        let expected = || format!("expected a whole number from {least} to {}", u32::MAX);
        number.filter(|&number| number >= least).ok_or_else(expected)
    }

    pub(super) fn duration(&self) -> Result<Duration, String> {
        duration(self.text()?)
    }

    pub(super) fn positive_duration(&self) -> Result<Duration, String> {
        Some(self.duration()?).filter(|d| !d.is_zero()).ok_or_else(|| "it cannot be zero".into())
    }

    /// `None` for `false`, which turns an inherited setting off.
    pub(super) fn unless_off<T>(
        &self,
        read: impl FnOnce(&Self) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        if self.flag() == Ok(false) { Ok(None) } else { read(self).map(Some) }
    }

    pub(super) fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, String> {
        let text = self.text()?.trim();
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        chosen.map(|&(_, choice)| choice).ok_or_else(|| format!("expected one of {}", names()))
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("a duration can be ten years at most".into()),
        Err(_) => Err(r#"expected a duration with a unit, such as "250ms", "5s" or "2h""#.into()),
    }
}
