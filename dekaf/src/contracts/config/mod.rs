//! Configuration: every source is read into flat keys, and these are applied weakest first.

mod checks;
mod conflicts;
mod keys;
pub(crate) mod options;
pub(crate) mod properties;
pub(crate) mod settings;
#[cfg(feature = "cli")]
pub(crate) mod shown;
mod sources;
pub(crate) mod value;

use std::path::PathBuf;

use self::settings::{FetcherKind, Settings};
use self::sources::{Entry, Target};
use self::value::Value;
use super::registry::Declared;
use crate::decisions::lanes::Order;
use crate::words::error::Error;
use crate::words::text::suggestion;

const NO_ORDER: &str = "`order` cannot go with `share`: a share group keeps no order";
const ONE_ORDER: &str = "`order` cannot go with `transactional`, which keeps partition order";
const NO_FETCHER: &str = "`fetcher` cannot go with `share`: librdkafka cannot renew locks";

/// What the builder was told about configuration.
#[derive(Clone, Default)]
pub(crate) struct Config {
    pub file: Option<PathBuf>,
    pub overrides: Vec<(String, Value)>,
    pub only: Option<Vec<String>>,
    /// Whether the default file and the environment are ignored, as in a harness.
    pub isolated: bool,
}

impl Config {
    /// The settings of each consumer that is to run.
    pub(crate) fn resolve(&self, declared: &[Declared]) -> Result<Vec<Settings>, Error> {
        let names: Vec<&str> = declared.iter().map(|consumer| consumer.name.as_str()).collect();
        let selected = self.select(declared, &names)?;
        conflicts::check_names(&selected)?;

        let variables = if self.isolated { Vec::new() } else { sources::variables()? };
        let mut from_file = sources::file(self, &variables, &names)?;
        from_file.sort_by_key(|entry| entry.target.rank());
        let mut stronger = sources::environment(&variables, &names)?;
        stronger.sort_by_key(|entry| entry.target.rank());
        let mut from_builder = sources::builder(&self.overrides, &names)?;
        from_builder.sort_by_key(|entry| entry.target.rank());
        stronger.extend(from_builder);

        let resolve = |consumer: &&Declared| settle(consumer, &from_file, &stronger);
        let settings = selected.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        conflicts::check_topics(&settings)?;
        Ok(settings)
    }

    fn select<'a>(&self, all: &'a [Declared], names: &[&str]) -> Result<Vec<&'a Declared>, Error> {
        if all.is_empty() {
            return Err(Error::config(
                "there is no consumer to run: put #[consumer(..)] on an async function. If yours \
                 are in another crate, write `use that_crate as _;` so that it is linked",
            ));
        }
        let Some(only) = &self.only else { return Ok(all.iter().collect()) };
        if let Some(unknown) = only.iter().find(|name| !names.contains(&name.as_str())) {
            return Err(unknown_consumer(unknown, names));
        }
        if only.is_empty() {
            return Err(Error::config("there is no consumer to run: `.only(..)` names none"));
        }
        Ok(all.iter().filter(|consumer| only.contains(&consumer.name)).collect())
    }
}

pub(crate) fn unknown_consumer(name: &str, known: &[&str]) -> Error {
    Error::config(format!("there is no consumer named {name:?}{}", suggestion(name, known)))
}

fn settle(consumer: &Declared, from_file: &[Entry], stronger: &[Entry]) -> Result<Settings, Error> {
    let own = sources::attribute(consumer);
    let is_own = |entry: &&Entry| entry.target == Target::Consumer(consumer.name.clone());
    let is_shared = |entry: &&Entry| !matches!(entry.target, Target::Consumer(_));
    let mut entries: Vec<&Entry> = from_file.iter().filter(is_shared).collect();
    entries.extend(own.iter().chain(from_file.iter().filter(is_own)));
    entries.extend(stronger.iter().filter(|entry| is_shared(entry) || is_own(entry)));

    // A consumer on another cluster must never get the service's address or credentials
    // in place of its own.
    if entries.iter().any(|entry| is_own(entry) && entry.key == "brokers") {
        entries.sort_by_key(|entry| is_own(entry) && keys::is_connection(&entry.key));
    }

    let mut settings = Settings::defaults(consumer);
    for entry @ Entry { key, value, place, .. } in entries.iter().copied() {
        // A policy is as strong as the attribute that gives it.
        if settings.functions.retry_policy.is_some()
            && own.first().is_some_and(|first| std::ptr::eq(first, entry))
        {
            settings.retry.turn_on().attempts = None;
        }
        keys::apply(&mut settings, key, value).map_err(|text| Error::config(text).within(place))?;
        #[cfg(feature = "cli")]
        settings.note_origin(key, place);
    }
    // What it merely inherits is meant for the other consumers.
    let sets = |key| entries.iter().any(|entry| is_own(entry) && entry.key == key);
    settings.transactional &= !settings.is_share() || sets("transactional");
    let (order, misfit) = match () {
        () if settings.is_share() => (Order::None, NO_ORDER),
        () if settings.transactional => (Order::Partition, ONE_ORDER),
        () => (settings.order, ""),
    };
    if sets("order") && settings.order != order {
        return Err(Error::config(misfit).within(settings.title()));
    }
    if settings.is_share() && sets("fetcher") && settings.fetcher == Some(FetcherKind::Librdkafka) {
        return Err(Error::config(NO_FETCHER).within(settings.title()));
    }
    settings.order = order;
    settings.check().map_err(|text| Error::config(text).within(settings.title()))?;
    Ok(settings)
}
