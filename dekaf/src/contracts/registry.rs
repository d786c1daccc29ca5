//! The consumers that `#[consumer]` declared anywhere in the program.

use std::fmt;

use super::config::options::Options;
use super::handler::Erased;

/// What one `#[consumer]` attribute leaves behind.
#[doc(hidden)]
pub struct Registration {
    pub name: &'static str,
    pub location: Location,
    pub handler: Erased,
    pub options: fn() -> Options,
}

inventory::collect!(Registration);

/// A place in the user's source.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub file: &'static str,
    pub line: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A consumer as the program states it, before any configuration.
#[derive(Clone)]
pub(crate) struct Declared {
    pub name: String,
    pub location: Location,
    pub handler: Erased,
    pub options: Options,
}

/// Every registered consumer, in an order that does not depend on the linker.
pub(crate) fn registered() -> Vec<Declared> {
    let declare = |entry: &Registration| Declared {
        name: entry.name.into(),
        location: entry.location,
        handler: entry.handler,
        options: (entry.options)(),
    };
    let mut all: Vec<_> = inventory::iter::<Registration>.into_iter().map(declare).collect();
    all.sort_by(|a, b| (&a.name, a.location).cmp(&(&b.name, b.location)));
    all
}
