//! Checks that a consumer could run, and changes nothing.

mod brokers;
mod rights;
mod topics;

use std::collections::HashSet;
use std::sync::Arc;

use dekaf_wire::survey::Operation;

use super::consumer::Consumer;
use super::inspect::Inspector;
use crate::words::error::{Error, ErrorKind};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    /// The consumer would not start, or would not get through its records.
    Error,
    /// It would run, at some risk; or a check could not be made.
    Warning,
    /// It concerns only the `dlq` commands.
    Note,
    Ok,
}

/// What an ACL would have to allow.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Right {
    pub operation: Operation,
    /// `topic`, `group` or `transactional-id`.
    pub resource: &'static str,
    pub name: String,
}

pub(crate) struct Finding {
    pub level: Level,
    pub check: &'static str,
    pub what: String,
    pub mend: Option<String>,
    pub missing: Option<Right>,
}

struct Doctor<'a> {
    consumer: &'a Consumer,
    inspector: &'a Inspector,
    findings: Vec<Finding>,
    /// Whether a right was needed that the brokers said nothing of.
    has_doubts: bool,
}

impl Finding {
    fn new(level: Level, check: &'static str, what: impl Into<String>, mend: Option<&str>) -> Self {
        Self { level, check, what: what.into(), mend: mend.map(String::from), missing: None }
    }

    /// For an error that leaves nothing more to check.
    pub(crate) fn fatal(error: &Error) -> Self {
        let (check, mend) = match error.kind() {
            ErrorKind::Config => {
                ("configuration", "correct that; `list` shows where each setting comes from")
            }
            ErrorKind::Refused => (
                "credentials",
                "check `security.protocol`, and the `sasl.*` and `ssl.*` properties",
            ),
            _ => (
                "connection",
                "check `brokers`, the network, and that `security.protocol` is the listener's",
            ),
        };
        Self::new(Level::Error, check, error.to_string(), Some(mend))
    }
}

/// The worst findings come first.
pub(crate) async fn examine(consumer: &Arc<Consumer>) -> Vec<Finding> {
    let inspector = &match Inspector::connect(consumer).await {
        Ok(inspector) => inspector,
        Err(error) => return vec![Finding::fatal(&error)],
    };
    let mut doctor = Doctor { consumer, inspector, findings: Vec::new(), has_doubts: false };
    let survey = doctor.check_brokers().await;
    let checked = doctor.check_topics(survey.as_ref()).await;
    doctor.unless_failed("topics", checked);
    if let Some(survey) = &survey {
        let checked = doctor.check_group(survey).await;
        doctor.unless_failed("group", checked);
    }
    if doctor.findings.iter().all(|finding| finding.level != Level::Error) {
        if survey.is_some() {
            doctor.sum_up_rights();
        }
        let checked = doctor.check_commits().await;
        doctor.unless_failed("offsets", checked);
    }
    // Several sources may share a dead-letter topic.
    let mut seen = HashSet::new();
    doctor.findings.retain(|finding| seen.insert(finding.what.clone()));
    doctor.findings.sort_by_key(|finding| finding.level);
    doctor.findings
}

impl Doctor<'_> {
    fn pass(&mut self, check: &'static str, what: impl Into<String>) {
        self.findings.push(Finding::new(Level::Ok, check, what, None));
    }

    fn find(&mut self, level: Level, check: &'static str, what: impl Into<String>, mend: &str) {
        self.findings.push(Finding::new(level, check, what, Some(mend)));
    }

    /// A check that could not be made has not been passed.
    fn unless_failed(&mut self, check: &'static str, checked: Result<(), Error>) {
        if let Err(error) = checked {
            let mend = "mend that cause, and run `doctor` again";
            self.find(Level::Error, check, format!("this could not be checked: {error}"), mend);
        }
    }

    async fn check_commits(&mut self) -> Result<(), Error> {
        let (lags, _) = self.inspector.lag().await?;
        for lag in &lags {
            let (partition, held) = (&lag.extent.partition, &lag.extent.offsets);
            let Some(committed) = lag.committed.filter(|&committed| committed != lag.next) else {
                continue;
            };
            let what = match committed < held.start {
                true => format!(
                    "retention has deleted offsets {committed} to {} of {partition} unread",
                    held.start - 1
                ),
                false => format!(
                    "the commit of {partition} is {committed}, beyond its end at {}",
                    held.end
                ),
            };
            let mend =
                "it will go on from its earliest record; `offsets reset` chooses another place";
            self.find(Level::Warning, "offsets", what, mend);
        }
        let behind: u64 = lags.iter().map(|lag| lag.behind).sum();
        self.pass(
            "offsets",
            match lags.iter().any(|lag| lag.committed.is_some()) {
                true => format!("the group is {behind} behind"),
                false => format!(
                    "the group is new, and begins at {}, {behind} behind",
                    self.consumer.settings.start
                ),
            },
        );
        Ok(())
    }
}
