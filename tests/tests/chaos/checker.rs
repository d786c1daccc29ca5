//! Holds the handlers' journal and the topics against the five promises. It uses nothing of dekaf.

use std::collections::{BTreeMap, HashMap};

use dekaf_servers::Message;
use dekaf_tests::journal::Line;

/// How long before a crash a record may have finished and still be uncommitted. Commits are a
/// second apart, but none is made while the group waits for a member that has died.
const COMMIT_LAG: u64 = 10_000_000;
/// How long after an outage a member may go on before it learns that it was expelled.
const DISCOVERY: u64 = 8_000_000;

type Place = (i32, i64);
type Lane<'a> = (i32, Option<&'a [u8]>, i64);

/// A time, in microseconds, during which a process was dead or out of touch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Incident {
    /// `None` is a broker, which any member may have depended on.
    pub process: Option<u32>,
    pub from: u64,
    pub to: u64,
}

pub(crate) struct Evidence {
    pub order: &'static str,
    pub log: Vec<Message>,
    pub journal: Vec<Line>,
    pub dead_letters: Vec<Message>,
    /// The group's offsets, each with a time just after they were read. The last are final.
    pub commits: Vec<(u64, BTreeMap<i32, i64>)>,
    pub incidents: Vec<Incident>,
    /// The record that was stuck, and when it was freed.
    pub stuck: Option<(Place, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Promise {
    CommitsHaveReasons,
    NothingIsSkipped,
    OrderHolds,
    CleanHandOversRepeatNothing,
    AStuckRecordHoldsOnlyItsLane,
}

pub(crate) struct Verdict {
    /// The first breach of each promise.
    pub broken: BTreeMap<Promise, String>,
    pub summary: String,
}

pub(crate) fn check(evidence: &Evidence) -> Verdict {
    let breaches = [
        (Promise::CommitsHaveReasons, evidence.early_commit()),
        (Promise::NothingIsSkipped, evidence.skipped()),
        (Promise::OrderHolds, evidence.overtaking().or_else(|| evidence.overlap())),
        (Promise::CleanHandOversRepeatNothing, evidence.needless_repeat()),
        (Promise::AStuckRecordHoldsOnlyItsLane, evidence.held_up()),
    ];
    let broken =
        breaches.into_iter().filter_map(|(promise, breach)| Some((promise, breach?))).collect();
    let (records, dead, repeats) =
        (evidence.log.len(), evidence.dead_letters.len(), evidence.repeats().len());
    let hand_overs = evidence.clean_hand_overs();
    let is_unhandled = |letter: &&Message| letter.header("dlq.error.type") == "delivery_limit";
    let unhandled = evidence.dead_letters.iter().filter(is_unhandled).count();
    let summary = format!(
        "{records} records, {dead} dead letters ({unhandled} unhandled), {repeats} repeats, {hand_overs} clean hand-overs"
    );
    Verdict { broken, summary }
}

fn place(record: &Message) -> Place {
    (record.partition.unwrap(), record.offset)
}

fn source(letter: &Message) -> Place {
    (
        letter.header("dlq.source.partition").parse().unwrap(),
        letter.header("dlq.source.offset").parse().unwrap(),
    )
}

impl Evidence {
    fn lane<'a>(&self, record: &'a Message) -> Lane<'a> {
        let (partition, offset) = place(record);
        match self.order {
            "partition" => (partition, None, 0),
            "key" => (partition, record.key.as_deref(), 0),
            _ => (partition, None, offset),
        }
    }

    fn events<'a>(&'a self, event: &'a str) -> impl Iterator<Item = &'a Line> {
        self.journal.iter().filter(move |line| line.event == event)
    }

    /// When each record was first accepted, or its dead letter was sent.
    fn finished(&self) -> HashMap<Place, u64> {
        let accepted = self.events("accept").map(|line| (line.place, line.micros));
        let dead = self
            .dead_letters
            .iter()
            .map(|letter| (source(letter), letter.timestamp.unwrap() as u64 * 1_000));
        let mut finished = HashMap::new();
        for (place, micros) in accepted.chain(dead) {
            finished
                .entry(place)
                .and_modify(|first: &mut u64| *first = micros.min(*first))
                .or_insert(micros);
        }
        finished
    }

    /// Whether `second` may repeat or overlap `first`: because `first` could not be committed, or
    /// because one of the two was made by a member that did not know it had been expelled.
    fn is_excused(&self, first: &Line, second: &Line) -> bool {
        let is_hit = |line: &Line, lag: u64| {
            self.incidents.iter().any(|&Incident { process, from, to }| match process {
                Some(process) => {
                    process == line.process && (from - lag..to + DISCOVERY).contains(&line.micros)
                }
                None => (from - lag / 5..to).contains(&line.micros),
            })
        };
        is_hit(first, COMMIT_LAG) || is_hit(second, 0)
    }

    fn early_commit(&self) -> Option<String> {
        let finished = self.finished();
        self.log.iter().map(place).find_map(|place @ (partition, offset)| {
            let covers = |commits: &BTreeMap<i32, i64>| {
                commits.get(&partition).is_some_and(|&at| at > offset)
            };
            let (seen, _) = self.commits.iter().find(|(_, commits)| covers(commits))?;
            let done = finished.get(&place);
            done.is_none_or(|done| done > seen)
                .then(|| format!("{place:?} was committed by {seen}, and finished at {done:?}"))
        })
    }

    fn skipped(&self) -> Option<String> {
        let (finished, (_, last)) = (self.finished(), self.commits.last()?);
        let is_committed =
            |&(partition, offset): &Place| last.get(&partition).is_some_and(|&at| at > offset);
        let lost = self
            .log
            .iter()
            .map(place)
            .find(|place| !finished.contains_key(place) || !is_committed(place));
        lost.map(|place| format!("{place:?} never finished, or was never committed"))
    }

    /// A call that began before an earlier record of its lane had finished.
    fn overtaking(&self) -> Option<String> {
        let (finished, mut lanes, mut free_from) =
            (self.finished(), HashMap::new(), HashMap::new());
        for record in &self.log {
            let latest: &mut u64 = lanes.entry(self.lane(record)).or_default();
            free_from.insert(place(record), *latest);
            *latest = finished.get(&place(record)).copied().unwrap_or(u64::MAX).max(*latest);
        }
        let early = self.events("begin").find(|line| line.micros < free_from[&line.place]);
        early.map(|line| format!("{line:?} overtook a record of its lane"))
    }

    /// Two calls at once in one lane, other than by a member that had been expelled.
    fn overlap(&self) -> Option<String> {
        let lanes: HashMap<_, _> =
            self.log.iter().map(|record| (place(record), self.lane(record))).collect();
        let mut running: HashMap<Lane<'_>, Vec<&Line>> = HashMap::new();
        for line in &self.journal {
            let calls = running.entry(lanes[&line.place]).or_default();
            if line.event != "begin" {
                calls.retain(|call| call.process != line.process);
                continue;
            }
            let is_allowed =
                |call: &&&Line| call.process != line.process && self.is_excused(call, line);
            if let Some(call) = calls.iter().find(|call| !is_allowed(call)) {
                return Some(format!("{line:?} began during {call:?}"));
            }
            calls.push(line);
        }
        None
    }

    /// Each call of a record that had been accepted, after the line that last accepted it.
    fn repeats(&self) -> Vec<(&Line, &Line)> {
        let (mut accepted, mut repeats) = (HashMap::new(), Vec::new());
        for line in &self.journal {
            match line.event.as_str() {
                "accept" => _ = accepted.insert(line.place, line),
                "begin" => repeats.extend(accepted.get(&line.place).map(|&first| (first, line))),
                _ => {}
            }
        }
        repeats
    }

    fn needless_repeat(&self) -> Option<String> {
        let needless =
            self.repeats().into_iter().find(|(first, again)| !self.is_excused(first, again));
        needless.map(|(first, again)| format!("{first:?} was repeated by {again:?}"))
    }

    /// How often a partition changed hands with no excuse for a repeat, so that one would show.
    fn clean_hand_overs(&self) -> usize {
        let mut last: HashMap<i32, &Line> = HashMap::new();
        let pairs =
            self.events("accept").filter_map(|line| Some((last.insert(line.place.0, line)?, line)));
        pairs
            .filter(|(before, after)| {
                before.process != after.process && !self.is_excused(before, after)
            })
            .count()
    }

    pub(crate) fn held_up(&self) -> Option<String> {
        let (stuck, freed) = self.stuck?;
        let (finished, lane) =
            (self.finished(), self.lane(self.log.iter().find(|record| place(record) == stuck)?));
        let mut others = self.log.iter().filter(|record| self.lane(record) != lane).map(place);
        let waited = others.find(|place| finished.get(place).is_none_or(|&done| done > freed));
        waited.map(|place| format!("{place:?} waited for {stuck:?}"))
    }
}
