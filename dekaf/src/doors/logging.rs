use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Format, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::contracts::telemetry::{CALLS, PLACE};
use crate::words::error::Error;

/// Logs to standard error at `info`, or as `RUST_LOG` says, unless the program has a subscriber.
pub(super) fn install() -> Result<(), Error> {
    if tracing::dispatcher::has_been_set() {
        return Ok(());
    }
    let asked = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
    let filter = asked.and_then(|text| text.parse().ok());
    let filter = filter.unwrap_or_else(|| Targets::new().with_default(Level::INFO));
    let has_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let format = Placed(Format::default().with_target(false).with_ansi(has_colour));
    let lines = tracing_subscriber::fmt::layer().with_ansi(has_colour).with_writer(std::io::stderr);
    let lines = lines.event_format(format).with_filter(filter.with_target(CALLS, LevelFilter::OFF));
    let subscriber = tracing_subscriber::registry().with(lines);
    // Another thread may have installed one just now, which is as good.
    #[cfg(feature = "otel")]
    if let Some(traces) = super::traces::exporting()? {
        _ = subscriber.with(traces).try_init();
        return Ok(());
    }
    _ = subscriber.try_init();
    Ok(())
}

/// Sends the spans that are still held.
pub(super) fn flush() {
    #[cfg(feature = "otel")]
    super::traces::flush();
}

/// Ends what a handler logs with the place of its record.
struct Placed(Format);

impl<S, N> FormatEvent<S, N> for Placed
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let Ok(place) = PLACE.try_with(Clone::clone) else {
            return self.0.format_event(context, writer, event);
        };
        let mut line = String::new();
        self.0.format_event(context, Writer::new(&mut line), event)?;
        writeln!(writer, "{} {place}", line.trim_end_matches('\n'))
    }
}
