use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Logs to standard error at `info`, or as `RUST_LOG` says, unless the program has a subscriber.
pub(super) fn install() {
    if tracing::dispatcher::has_been_set() {
        return;
    }
    let asked = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
    let filter = asked.and_then(|text| text.parse().ok());
    let filter = filter.unwrap_or_else(|| Targets::new().with_default(Level::INFO));
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let lines =
        lines.with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none());
    // Another thread may have installed one just now, which is as good.
    _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}
