//! Reads the file, the environment, the attribute and the builder into flat entries.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::value::Value;
use super::{Config, keys, unknown_consumer};
use crate::contracts::registry::Declared;
use crate::words::error::Error;
use crate::words::text::{Escaped, suggestion};

const PREFIX: &str = "DEKAF_";
const FILE_VARIABLE: &str = "DEKAF_CONFIG";
const DEFAULT_FILE: &str = "dekaf.toml";
/// With the client properties and the schema registry's keys, these may stand outside `[defaults]` too.
const TOP_LEVEL: [&str; 5] =
    ["brokers", "fetcher", "http.listen", "shutdown.timeout", "shutdown.drain"];

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Target {
    Service,
    Defaults,
    Consumer(String),
}

impl Target {
    /// Within one source, the narrower target wins.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Service => 0,
            Self::Defaults => 1,
            Self::Consumer(_) => 2,
        }
    }
}

pub(super) struct Entry {
    pub target: Target,
    pub key: String,
    pub value: Value,
    /// Where it was set, for errors.
    pub place: String,
}

pub(super) fn attribute(consumer: &Declared) -> Vec<Entry> {
    let entry = |(key, value): &(String, Value)| Entry {
        target: Target::Consumer(consumer.name.clone()),
        key: key.clone(),
        value: value.clone(),
        place: format!("consumer `{}` ({})", consumer.name, consumer.location),
    };
    consumer.options.values.iter().map(entry).collect()
}

pub(super) fn builder(values: &[(String, Value)], names: &[&str]) -> Result<Vec<Entry>, Error> {
    let entry = |(path, value): &(String, Value)| {
        entry(path, value.clone(), "dekaf::run()".into(), names, &|path| path.into())
    };
    values.iter().map(entry).collect()
}

/// Every variable that is meant for dekaf.
pub(super) fn variables() -> Result<Vec<(String, String)>, Error> {
    let ours = std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(PREFIX));
    let read = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let name = name.to_string_lossy().into_owned();
        let not_text = |_| Error::config(format!("{} is not UTF-8", Escaped(&name)));
        value.into_string().map_err(not_text).map(|value| (name, value))
    };
    let mut variables = ours.map(read).collect::<Result<Vec<_>, _>>()?;
    // So that `DLQ=false` comes after `DLQ__TOPIC`, and wins.
    variables.sort_by(|a, b| b.0.cmp(&a.0));
    Ok(variables)
}

pub(super) fn environment(
    variables: &[(String, String)],
    names: &[&str],
) -> Result<Vec<Entry>, Error> {
    let shout = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
    let spell = |path: &str| {
        let table =
            ["kafka.", "producer."].iter().find_map(|table| Some(path.find(table)? + table.len()));
        let (tables, property) = path.split_at(table.unwrap_or(path.len()));
        format!(
            "{PREFIX}{}{}",
            tables.split('.').map(shout).collect::<Vec<_>>().join("__"),
            shout(property)
        )
    };
    let read = |(variable, value): &(String, String)| {
        let mut rest = variable[PREFIX.len()..].to_lowercase();
        let mut path = String::new();
        let prefix_of = |name: &str| format!("consumers__{}__", shout(name).to_lowercase());
        let mut owners = names.iter().filter(|name| rest.starts_with(&prefix_of(name)));
        if let Some(name) = owners.next() {
            if let Some(other) = owners.find(|other| *other != name) {
                let text =
                    format!("{variable} could mean consumer `{name}` or `{other}`; rename one");
                return Err(Error::config(text));
            }
            (path, rest) = (format!("consumers.{name}."), rest[prefix_of(name).len()..].into());
        }
        let mut in_properties = false;
        let parts = rest.split("__").map(|part| {
            let spelled = if in_properties { part.replace('_', ".") } else { part.into() };
            in_properties |= matches!(part, "kafka" | "producer");
            spelled
        });
        path += &parts.collect::<Vec<_>>().join(".");
        entry(&path, value.into(), Escaped(variable).to_string(), names, &spell)
    };
    variables.iter().filter(|(name, _)| name != FILE_VARIABLE).map(read).collect()
}

pub(super) fn file(
    config: &Config,
    variables: &[(String, String)],
    names: &[&str],
) -> Result<Vec<Entry>, Error> {
    let from_variable = variables.iter().find(|(name, _)| name == FILE_VARIABLE);
    let named = config.file.clone().or_else(|| from_variable.map(|(_, path)| PathBuf::from(path)));
    if named.is_none() && config.isolated {
        return Ok(Vec::new());
    }
    let path = named.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
    let text = match std::fs::read_to_string(path) {
        Ok(text) => text,
        Err(error) if error.kind() == ErrorKind::NotFound && named.is_none() => {
            return Ok(Vec::new());
        }
        Err(error) => {
            return Err(Error::config(format!("cannot read {}: {error}", path.display())));
        }
    };
    let file = File { path, text: &text, names };
    // Only the message is used: the error's own text quotes the line, which may hold a secret.
    let table = DeTable::parse(&text).map_err(|error| {
        let place = file.place(error.span().map_or(0, |span| span.start));
        Error::config(format!("this is not TOML: {}", Escaped(error.message()))).within(place)
    })?;
    let mut entries = Vec::new();
    file.flatten("", table.get_ref(), &mut entries)?;
    Ok(entries)
}

struct File<'a> {
    path: &'a Path,
    text: &'a str,
    names: &'a [&'a str],
}

impl File<'_> {
    fn place(&self, at: usize) -> String {
        let line = self.text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}:{line}", self.path.display())
    }

    fn flatten(
        &self,
        prefix: &str,
        table: &DeTable<'_>,
        out: &mut Vec<Entry>,
    ) -> Result<(), Error> {
        let mut in_order: Vec<_> = table.iter().collect();
        in_order.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in in_order {
            let (path, place) =
                (format!("{prefix}{}", key.get_ref()), self.place(key.span().start));
            let value = match value.get_ref() {
                DeValue::Table(inner) => {
                    // An empty `[consumers.bill.dlq]` still asks for dead letters.
                    if inner.is_empty()
                        && ["dlq", "retry", "breaker"].contains(&key.get_ref().as_ref())
                    {
                        out.push(entry(&path, true.into(), place, self.names, &|path| {
                            path.into()
                        })?);
                    }
                    self.flatten(&format!("{path}."), inner, out)?;
                    continue;
                }
                DeValue::Array(items) => items.iter().map(|item| self.as_written(item)).collect(),
                _ => self.as_written(value).into(),
            };
            out.push(entry(&path, value, place, self.names, &|path| path.into())?);
        }
        Ok(())
    }

    /// Numbers keep their spelling, since a password may look like one.
    fn as_written<'a>(&'a self, value: &'a Spanned<DeValue<'_>>) -> &'a str {
        value.get_ref().as_str().unwrap_or_else(|| self.text.get(value.span()).unwrap_or_default())
    }
}

/// Finds whom a full key such as `consumers.bill.retry.attempts` is for, or refuses it.
fn entry(
    path: &str,
    value: Value,
    place: String,
    names: &[&str],
    spell: &dyn Fn(&str) -> String,
) -> Result<Entry, Error> {
    let (target, key) = if let Some(rest) = path.strip_prefix("consumers.") {
        let owned =
            |name: &&str| Some((name.to_string(), rest.strip_prefix(name)?.strip_prefix('.')?));
        let Some((name, key)) = names.iter().filter_map(owned).max_by_key(|(name, _)| name.len())
        else {
            let name = rest.split('.').next().unwrap_or(rest);
            return Err(unknown_consumer(name, names).within(place));
        };
        (Target::Consumer(name), key)
    } else if let Some(key) = path.strip_prefix("defaults.") {
        (Target::Defaults, key)
    } else {
        (Target::Service, path)
    };

    if key == "http.listen" && target != Target::Service {
        return Err(
            Error::config(format!("`{}` is for the whole service", spell(key))).within(place)
        );
    }
    let allowed = target != Target::Service || TOP_LEVEL.contains(&key) || keys::is_connection(key);
    if keys::is_property(key) || (allowed && keys::names().any(|name| name == key)) {
        return Ok(Entry { target, key: key.into(), value, place });
    }
    let known = neighbours(&path[..path.len() - key.len()], key, names);
    let hint = suggestion(&spell(path), known.iter().map(|known| spell(known)));
    Err(Error::config(format!("unknown key `{}`{hint}", Escaped(spell(path)))).within(place))
}

/// The full keys that an unknown `key` under `prefix` may have been meant as.
fn neighbours(prefix: &str, key: &str, names: &[&str]) -> Vec<String> {
    let under = |prefix: String| keys::names().map(move |name| format!("{prefix}{name}"));
    let mut known = Vec::new();
    // A client property, whose table is misspelt, joined to it or left out.
    let property =
        key.split_once(['.', '_']).map(|(_, rest)| rest).filter(|rest| rest.contains(['.', '_']));
    for table in ["kafka", "producer"] {
        known.extend(
            property.map(|property| format!("{prefix}{table}.{}", property.replace('_', "."))),
        );
    }
    if ["sasl.", "ssl.", "security."].iter().any(|family| key.starts_with(family)) {
        return vec![format!("{prefix}kafka.{key}")];
    }
    if !prefix.is_empty() {
        known.extend(under(prefix.into()));
    } else if keys::names().any(|name| name == key) {
        return vec![format!("defaults.{key}")];
    } else {
        known.extend(TOP_LEVEL.map(String::from).into_iter().chain(under("defaults.".into())));
        known.extend(keys::names().filter(|name| keys::is_connection(name)).map(String::from));
        known.extend(names.iter().flat_map(|name| under(format!("consumers.{name}."))));
    }
    known
}
