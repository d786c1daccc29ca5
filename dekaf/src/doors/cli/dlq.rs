//! `dlq list` and `dlq show`

use std::ops::ControlFlow;

use serde_json::{Value, json};

use super::Exit;
use super::args::Letters;
use super::output::{Output, json_of, or_dash, progress, text_of, time_of};
use super::program::Program;
use crate::contracts::letter::Letter;
use crate::decisions::tally::{Cause, Sighting, Tally, cut};
use crate::runtime::inspect::letters::{Mailbox, Selection, Sorter, Stranger};
use crate::words::error::Error;
use crate::words::topic::TopicPartition;

pub(super) async fn list(
    program: Program,
    letters: Letters,
    each: bool,
    output: &mut Output,
) -> Result<Exit, Error> {
    let (settings, inspector) = program.inspect(&letters.name, false).await?;
    let selection = Selection::from(letters);
    let mailboxes = inspector.mailboxes(&selection).await?;
    let (mut sorter, mut tally) = (Sorter::new(settings, selection), Tally::default());
    let bar = (!each).then(|| progress(mailboxes.iter().map(Mailbox::size).sum()));
    let visit = |letter: &Letter<'_>, is_replayed| {
        let Letter { record, kind, message, time, .. } = letter;
        tally.count(Sighting { kind, message, time: *time, is_replayed, place: record });
        match (each, output.json) {
            (true, true) => output.value(&summary(letter, is_replayed)),
            (true, false) => output.line(line(letter, is_replayed)),
            (false, _) => {}
        }
        if output.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let advance = |count| bar.iter().for_each(|bar| bar.inc(count));
    let visited = inspector.visit_letters(&mailboxes, &mut sorter, &advance, visit).await;
    bar.iter().for_each(|bar| bar.finish_and_clear());
    visited?;

    let topics: Vec<_> = mailboxes.iter().map(|mailbox| mailbox.topic.as_str()).collect();
    let (remaining, replayed) = (tally.remaining(), tally.replayed());
    if !output.json {
        if !each {
            print_causes(&tally, output);
        }
        output.line(match topics[..] {
            [] => "There is no such dead letter, or no dead-letter topic yet.".into(),
            _ => format!("{remaining} remaining and {replayed} replayed in {}", topics.join(", ")),
        });
        print_passed_over(&sorter, output);
    } else if !each {
        output.value(&json!({
            "topics": topics,
            "remaining": remaining,
            "replayed": replayed,
            "errors": causes(&tally),
            "filtered": sorter.filtered,
            "others": strangers(&sorter),
        }));
    }
    Ok(Exit::Fine)
}

pub(super) async fn show(
    program: Program,
    name: &str,
    (partition, offset): (TopicPartition, i64),
    topic: Option<String>,
    output: &mut Output,
) -> Result<Exit, Error> {
    let (settings, inspector) = program.inspect(name, false).await?;
    let at = Some((partition.clone(), offset));
    let selection = Selection { topic, at, anyones: true, ..Selection::default() };
    let mailboxes = inspector.mailboxes(&selection).await?;
    // A source's record may have been dead-lettered more than once, and by several groups.
    let mut found = 0;
    let visit = |letter: &Letter<'_>, is_replayed| {
        found += 1;
        if found > 1 && !output.json {
            output.line("");
        }
        print_whole(letter, is_replayed, output);
        ControlFlow::Continue(())
    };
    inspector
        .visit_letters(&mailboxes, &mut Sorter::new(settings, selection), &drop, visit)
        .await?;
    match found {
        0 => Err(Error::config(format!(
            "consumer `{name}` has no dead letter at or from {partition}@{offset}"
        ))),
        _ => Ok(Exit::Fine),
    }
}

fn state(is_replayed: bool) -> &'static str {
    if is_replayed { "replayed" } else { "remaining" }
}

fn source(letter: &Letter<'_>) -> Option<String> {
    letter.source().map(|(topic, partition, offset)| format!("{topic}[{partition}]@{offset}"))
}

/// A table would have to hold them all to lay them out.
fn line(letter: &Letter<'_>, is_replayed: bool) -> String {
    let Letter { record, kind, message, time, .. } = letter;
    let (time, source, key) =
        (or_dash(time_of(*time)), or_dash(source(letter)), text_of(record.key()));
    let (state, key, kind, message) =
        (state(is_replayed), cut(&key), or_dash(Some(cut(kind))), cut(message));
    format!("{record}  {state:9}  {time}  from {source}  key {key}  {kind}: {message}")
}

fn summary(letter: &Letter<'_>, is_replayed: bool) -> Value {
    json!({
        "place": letter.record.to_string(),
        "state": state(is_replayed),
        "time": time_of(letter.time),
        "source": source(letter),
        "group": letter.group,
        "written_by": letter.writer,
        "failures": letter.failures,
        "type": letter.kind,
        "error": letter.message,
        "key": json_of(letter.record.key()),
    })
}

fn print_whole(letter: &Letter<'_>, is_replayed: bool, output: &mut Output) {
    let record = letter.record;
    if output.json {
        let mut whole = summary(letter, is_replayed);
        let headers = record
            .headers()
            .map(|one| json!({ "name": json_of(Some(one.name)), "value": json_of(one.value) }));
        (whole["headers"], whole["value"]) = (headers.collect(), json_of(record.value()));
        return output.value(&whole);
    }
    let mut field = |name: &str, value: String| output.line(format!("{name:11} {value}"));
    field("place", record.to_string());
    field("state", state(is_replayed).into());
    field("time", or_dash(time_of(letter.time)));
    field("source", or_dash(source(letter)));
    field("group", or_dash(letter.group.as_ref()));
    field("written by", or_dash(letter.writer));
    field("type", or_dash(Some(&letter.kind)));
    field("error", or_dash(Some(&letter.message)));
    for header in record.headers() {
        field("header", format!("{} = {}", text_of(Some(header.name)), text_of(header.value)));
    }
    field("key", text_of(record.key()));
    field("value", text_of(record.value()));
}

pub(super) fn causes(tally: &Tally) -> Value {
    let cause = |Cause { kind, message, remaining, replayed, times, example }: &Cause| {
        json!({
            "type": kind,
            "error": message,
            "remaining": remaining,
            "replayed": replayed,
            "first": time_of(times.0),
            "last": time_of(times.1),
            "example": example,
        })
    };
    tally.causes().into_iter().map(cause).collect()
}

fn print_causes(tally: &Tally, output: &mut Output) {
    let row = |Cause { kind, message, remaining, replayed, times, example }: &Cause| {
        let (last, kind) = (or_dash(time_of(times.1)), or_dash(Some(kind)));
        [remaining.to_string(), replayed.to_string(), last, example.clone(), kind, message.clone()]
    };
    if let causes @ [_, ..] = &tally.causes()[..] {
        let heads = ["REMAINING", "REPLAYED", "LAST", "EXAMPLE", "TYPE", "ERROR"];
        output.table(heads, causes.iter().copied().map(row));
        output.line("");
    }
}

pub(super) fn strangers(sorter: &Sorter) -> Value {
    let stranger = |(stranger, count): (&Stranger, &u64)| {
        let (reason, name) = match stranger {
            Stranger::Group(group) => ("group", Some(group)),
            Stranger::Unowned => ("unowned", None),
            Stranger::Topic(topic) => ("topic", Some(topic)),
            Stranger::Other => ("other", None),
        };
        json!({ "reason": reason, "name": name, "count": count })
    };
    sorter.strangers.iter().map(stranger).collect()
}

pub(super) fn print_passed_over(sorter: &Sorter, output: &mut Output) {
    if sorter.filtered > 0 {
        output.line(format!("{} more passed over by the filters", sorter.filtered));
    }
    for (stranger, count) in &sorter.strangers {
        output.line(match stranger {
            Stranger::Group(group) => {
                format!("{count} more of group `{group}`, which --from-group takes")
            }
            Stranger::Unowned => format!("{count} more of no group, which --unowned takes"),
            Stranger::Topic(topic) => {
                format!("{count} more from {topic}, which this consumer does not read")
            }
            Stranger::Other => format!("{count} more of yet other groups and topics"),
        });
    }
}
