//! The service's own command line.

mod args;
mod dlq;
mod doctor;
mod lag;
mod list;
mod output;
mod program;
mod replay;
mod reset;

use std::io::Write;

use clap::{CommandFactory, Parser};

use self::args::{Command, Dlq, Line, Offsets};
use self::output::Output;
use self::program::Program;
use super::logging;
use super::run::Run;
use crate::words::error::Error;
use crate::words::text::Escaped;

/// How a command ended. A mistake on the command line is 2.
#[derive(Clone, Copy)]
enum Exit {
    Fine = 0,
    Failed = 1,
    /// It did its work, and found something that needs attention.
    Attention = 3,
    Interrupted = 130,
}

impl Exit {
    fn attention_if(is_needed: bool) -> Self {
        if is_needed { Self::Attention } else { Self::Fine }
    }
}

impl Run {
    /// Runs what the program's arguments ask for. It needs the feature `cli`.
    ///
    /// With no arguments this runs the service, just as awaiting the builder does. Otherwise it
    /// carries out one command and ends the process:
    ///
    /// | Command | Does |
    /// |---|---|
    /// | `list` | shows the consumers' settings, and where each came from |
    /// | `doctor` | checks the connection, rights, topics and brokers |
    /// | `lag` | shows how far behind each partition is |
    /// | `dlq list`, `dlq show`, `dlq replay` | counts, prints and replays dead letters |
    /// | `offsets reset` | moves a group that has no members |
    ///
    /// The exit status is 0 if all is well, 1 if the command failed, 2 for a mistake in the
    /// arguments, 3 if something needs attention, and 130 if a replay was interrupted.
    ///
    /// ```no_run
    /// # struct Db;
    /// #[tokio::main]
    /// async fn main() -> Result<(), dekaf::Error> {
    ///     dekaf::run().state(Db).cli().await
    /// }
    /// ```
    pub async fn cli(self) -> Result<(), Error> {
        let Line { json, command } = Line::parse();
        let Some(command) = command else {
            return if json { misuse("--json", "it goes with a command") } else { self.await };
        };
        let mut output = Output::new(json);
        let result = dispatch(self, command, &mut output).await;
        logging::flush();
        let printed = output.finish().map_err(|error| Error::system("print", &error));
        let exit = result.and_then(|exit| printed.map(|()| exit)).unwrap_or_else(|error| {
            _ = writeln!(std::io::stderr(), "error: {}", Escaped(error));
            Exit::Failed
        });
        std::process::exit(exit as i32)
    }
}

async fn dispatch(run: Run, command: Command, output: &mut Output) -> Result<Exit, Error> {
    logging::install()?;
    let program = Program::resolve(run)?;
    match command {
        Command::List { names } => list::run(&program, &names, output),
        Command::Doctor { names, strict } => doctor::run(program, &names, strict, output).await,
        Command::Lag { names, max } => lag::run(program, &names, max, output).await,
        Command::Dlq(Dlq::List { letters, each }) => {
            dlq::list(program, letters, each, output).await
        }
        Command::Dlq(Dlq::Show { name, place, topic }) => {
            dlq::show(program, &name, place, topic, output).await
        }
        Command::Dlq(Dlq::Replay { letters, dry_run, rate }) => {
            replay::run(program, letters, dry_run, rate, output).await
        }
        Command::Offsets(Offsets::Reset(reset)) => reset::run(program, reset, output).await,
    }
}

/// Ends the process as clap does for a bad argument.
fn misuse(option: &str, why: &str) -> ! {
    let text = format!("invalid use of {option}: {}\n", Escaped(why));
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, text).with_cmd(&Line::command()).exit()
}
