//! The command line's grammar. The comments here are its help.

use clap::{Args, Parser, Subcommand};

use crate::runtime::inspect::letters::Selection;
use crate::words::topic::{TopicPartition, check_name};

const STATUSES: &str = "\
Exit status: 0 if all is well, 1 if the command failed or was refused, 2 for a mistake on the
command line, 3 if it found something that needs attention, 130 if a replay was interrupted.";

/// Runs this service's Kafka consumers, or with a command looks after them.
#[derive(Parser)]
#[command(name = "service", after_help = STATUSES)]
pub(super) struct Line {
    /// Print JSON in place of a table
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show the consumers, their settings and where each came from; it needs no broker
    List {
        /// Only these consumers
        names: Vec<String>,
    },
    /// Check the connection, rights, topics and brokers, and change nothing
    Doctor {
        /// Only these consumers
        names: Vec<String>,
        /// Exit with 3 for warnings too
        #[arg(long)]
        strict: bool,
    },
    /// Show how far behind each partition and retry topic is
    Lag {
        /// Only these consumers
        names: Vec<String>,
        /// Exit with 3 if a consumer is further behind than this in all
        #[arg(long, value_name = "COUNT")]
        max: Option<u64>,
    },
    /// Look at dead letters, and replay them
    #[command(subcommand)]
    Dlq(Dlq),
    /// Move a group's offsets
    #[command(subcommand)]
    Offsets(Offsets),
}

#[derive(Subcommand)]
pub(super) enum Dlq {
    /// Count a consumer's dead letters by their error
    List {
        #[command(flatten)]
        letters: Letters,
        /// Print a line for each dead letter
        #[arg(long)]
        each: bool,
    },
    /// Print one dead letter in full
    Show {
        /// The consumer
        name: String,
        /// Its place, as 'orders.DLQ[0]@7' or orders.DLQ:0:7, or its source's
        #[arg(value_parser = place)]
        place: (TopicPartition, i64),
        /// Read this dead-letter topic, and not the consumer's own
        #[arg(long, value_parser = topic)]
        topic: Option<String>,
    },
    /// Run the dead letters that remain through the handler, in this process
    Replay {
        #[command(flatten)]
        letters: Letters,
        /// Only show what would be replayed
        #[arg(long)]
        dry_run: bool,
        /// At most this many records, as 100/s or 5/10m [default: the consumer's rate_limit]
        #[arg(long)]
        rate: Option<String>,
    },
}

#[derive(Args)]
pub(super) struct Letters {
    /// The consumer
    pub name: String,
    /// Only those whose error's type or message contains this
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    error: Option<String>,
    /// Only those with exactly this key
    #[arg(long)]
    key: Option<std::ffi::OsString>,
    /// Only those dead-lettered at or after this time, as 2027-01-31T12:00:00Z or -2h
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
    since: Option<i64>,
    /// Only those dead-lettered before this time
    #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
    until: Option<i64>,
    /// Only the one at this place, as for `dlq show`
    #[arg(long, value_name = "PLACE", value_parser = place)]
    at: Option<(TopicPartition, i64)>,
    /// Read this dead-letter topic, and not the consumer's own
    #[arg(long, value_parser = topic)]
    topic: Option<String>,
    /// Take this group's dead letters too; a connector's group is connect-<its name>
    #[arg(long, value_name = "GROUP")]
    from_group: Vec<String>,
    /// Take dead letters that name no group too
    #[arg(long)]
    unowned: bool,
}

#[derive(Subcommand)]
pub(super) enum Offsets {
    /// Show how the group's offsets would move, and with --execute move them
    Reset(Reset),
}

#[derive(Args)]
pub(super) struct Reset {
    /// The consumer
    pub name: String,
    /// earliest, latest, an offset, -2h or 2027-01-31T12:00:00Z
    #[arg(long, allow_hyphen_values = true)]
    pub to: String,
    /// Only this source or retry topic [default: every source]
    #[arg(long, value_parser = topic)]
    pub topic: Vec<String>,
    /// Only this partition
    #[arg(long)]
    pub partition: Vec<i32>,
    /// Carry the plan out
    #[arg(long)]
    pub execute: bool,
}

impl From<Letters> for Selection {
    fn from(letters: Letters) -> Self {
        let Letters { error, key, since, until, at, topic, from_group, unowned, .. } = letters;
        let key = key.map(std::ffi::OsString::into_encoded_bytes);
        Self { topic, groups: from_group, unowned, anyones: false, error, key, since, until, at }
    }
}

fn topic(name: &str) -> Result<String, String> {
    check_name(name).map(|()| name.into())
}

/// In milliseconds since 1970.
fn time(text: &str) -> Result<i64, &'static str> {
    let ago = || {
        let ago = humantime::parse_duration(text.strip_prefix('-').unwrap_or(text)).ok()?;
        jiff::Timestamp::now().checked_sub(ago).ok()
    };
    let time = text.parse().ok().or_else(ago);
    time.map(jiff::Timestamp::as_millisecond)
        .ok_or("expected a time such as 2027-01-31T12:00:00Z, or -2h")
}

fn place(text: &str) -> Result<(TopicPartition, i64), &'static str> {
    let parse = || {
        let bracketed =
            || text.split_once('[').and_then(|(topic, rest)| Some((topic, rest.split_once("]@")?)));
        let plain =
            || text.split_once(':').and_then(|(topic, rest)| Some((topic, rest.split_once(':')?)));
        let (topic, (partition, offset)) = bracketed().or_else(plain)?;
        Some((TopicPartition::new(topic, partition.parse().ok()?), offset.parse().ok()?))
    };
    parse().ok_or(
        "expected a topic, a partition and an offset, as 'orders.DLQ[0]@7' or orders.DLQ:0:7",
    )
}
