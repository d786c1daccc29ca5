//! `dlq replay`

use serde_json::json;

use super::args::Letters;
use super::dlq::{self, causes, print_passed_over, strangers};
use super::output::{Output, progress};
use super::program::Program;
use super::{Exit, misuse};
use crate::decisions::tally::Cause;
use crate::runtime::inspect::letters::{Mailbox, Selection, Sorter};
use crate::runtime::replay::{Replay, Replayed};
use crate::words::error::Error;

pub(super) async fn run(
    mut program: Program,
    letters: Letters,
    dry_run: bool,
    rate: Option<String>,
    output: &mut Output,
) -> Result<Exit, Error> {
    let settings = program.settings_of(&letters.name)?;
    if let Some(rate) = rate {
        settings.overrule("rate_limit", rate).unwrap_or_else(|why| misuse("--rate", &why));
    }
    // Failing costs a dead letter nothing, and a few hopeless ones must not hold up the rest.
    settings.overrule("breaker", false).map_err(Error::config)?;
    if dry_run {
        let exit = dlq::list(program, letters, false, output).await?;
        if !output.json {
            output.line("Without --dry-run, those that are remaining would be replayed.");
        }
        return Ok(exit);
    }

    let (settings, inspector) = program.inspect(&letters.name, true).await?;
    let selection = Selection::from(letters);
    let mailboxes = inspector.mailboxes(&selection).await?;
    let (mut sorter, mut report) = (Sorter::new(settings, selection), Replayed::default());
    let bar = progress(mailboxes.iter().map(Mailbox::size).sum());
    let advance = &|count| bar.inc(count);
    let replay =
        Replay { inspector: &inspector, sorter: &mut sorter, report: &mut report, advance };
    let result = replay.run(&mailboxes).await;
    bar.finish_and_clear();

    print(&report, &sorter, result.is_ok(), output);
    result.map(|()| match report.is_interrupted {
        true => Exit::Interrupted,
        false => {
            Exit::attention_if(report.failed.remaining() + report.released + report.expired > 0)
        }
    })
}

fn print(report: &Replayed, sorter: &Sorter, went_well: bool, output: &mut Output) {
    let Replayed { accepted, discarded, released, failed, earlier, expired, is_interrupted } =
        report;
    let is_complete = went_well && !is_interrupted;
    if output.json {
        return output.value(&json!({
            "complete": is_complete,
            "accepted": accepted,
            "discarded": discarded,
            "released": released,
            "failed": failed.remaining(),
            "errors": causes(failed),
            "replayed_earlier": earlier,
            "expired": expired,
            "filtered": sorter.filtered,
            "others": strangers(sorter),
        }));
    }
    if failed.remaining() > 0 {
        let row = |cause: &Cause| {
            [
                cause.remaining.to_string(),
                cause.example.clone(),
                cause.kind.clone(),
                cause.message.clone(),
            ]
        };
        output.table(["FAILED", "EXAMPLE", "TYPE", "ERROR"], failed.causes().into_iter().map(row));
        output.line("");
    }
    output.line(format!("{accepted} accepted"));
    let others = [
        (*discarded, "discarded by the handler"),
        (failed.remaining(), "failed again, and remaining"),
        (*released, "released by the handler, and remaining"),
        (*earlier, "replayed earlier"),
        (*expired, "deleted by retention before their turn"),
    ];
    for (count, fate) in others.into_iter().filter(|(count, _)| *count > 0) {
        output.line(format!("{count} {fate}"));
    }
    print_passed_over(sorter, output);
    if !is_complete {
        output.line("It stopped before the end. The same command goes on from here.");
    }
}
