//! `offsets reset`

use serde_json::{Value, json};

use super::args::Reset;
use super::output::{Output, or_dash};
use super::program::Program;
use super::{Exit, misuse};
use crate::runtime::inspect::reset::Move;
use crate::words::error::Error;

pub(super) async fn run(
    mut program: Program,
    reset: Reset,
    output: &mut Output,
) -> Result<Exit, Error> {
    let Reset { name, to, topic, partition, execute } = reset;
    // A copy, since the consumer's own `start` says where a new group stands now.
    let mut target = program.settings_of(&name)?.clone();
    target.overrule("start", to).unwrap_or_else(|why| misuse("--to", &why));
    let (settings, inspector) = program.inspect(&name, false).await?;
    let moves = inspector.plan_reset(target.start, &topic, &partition).await?;
    let is_live = inspector.is_live().await?;
    let result = match (execute, is_live) {
        (true, Some(true)) => Err(inspector.refusal()),
        (true, _) => inspector.reset(&moves).await,
        (false, _) => Ok(()),
    };

    let (group, executed) = (&*settings.group, execute && result.is_ok());
    if output.json {
        let moves: Value = moves.iter().map(as_json).collect();
        output.value(
            &json!({ "group": group, "live": is_live, "executed": executed, "partitions": moves }),
        );
    } else {
        output.table(["TOPIC", "PARTITION", "COMMITTED", "NEW", "EFFECT"], moves.iter().map(row));
        output.line("");
        match (execute, is_live) {
            _ if executed => output.line(format!("Group `{group}` has been reset.")),
            (true, _) => {}
            (_, Some(true)) => {
                output.line(format!("Group `{group}` has members. Stop them, and add --execute."))
            }
            _ => output.line("Nothing has changed. Add --execute to carry this out."),
        }
    }
    result.map(|()| Exit::Fine)
}

fn row(Move { from, to }: &Move) -> [String; 5] {
    let (partition, count) = (&from.extent.partition, to.abs_diff(from.next));
    let effect = match to.cmp(&from.next) {
        std::cmp::Ordering::Less => format!("goes back {count}"),
        std::cmp::Ordering::Equal => "stays".into(),
        std::cmp::Ordering::Greater => format!("skips {count}"),
    };
    [
        partition.topic().into(),
        partition.partition.to_string(),
        or_dash(from.committed),
        to.to_string(),
        effect,
    ]
}

fn as_json(Move { from, to }: &Move) -> Value {
    json!({
        "topic": from.extent.partition.topic(),
        "partition": from.extent.partition.partition,
        "committed": from.committed,
        "new": to,
        "change": to.saturating_sub(from.next),
    })
}
