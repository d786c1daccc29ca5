//! A handler's own account of its calls, one line for each beginning and each end.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// One line of a journal.
#[derive(Clone, Debug)]
pub struct Line {
    /// `begin`, or how the call ended: `accept`, `fail`, `release`, `cancel` or `drop`.
    pub event: String,
    /// The record's source.
    pub topic: String,
    /// Its partition and offset there.
    pub place: (i32, i64),
    /// What the record said of its attempt.
    pub attempt: u32,
    /// Microseconds since 1970.
    pub micros: u64,
    /// The process that wrote the line.
    pub process: u32,
}

/// Each line is one appending write, so several processes can share a file and `kill -9`
/// loses no line.
#[derive(Clone)]
pub struct Journal {
    path: PathBuf,
    file: Arc<File>,
}

/// Microseconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

impl Journal {
    /// Opens or creates the journal at `path`.
    pub fn open(path: impl AsRef<Path>) -> Self {
        let file = File::options().create(true).append(true).open(&path).unwrap();
        Self { path: path.as_ref().into(), file: Arc::new(file) }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds a line about `record`.
    pub fn write(&self, event: &str, record: dekaf::Record<'_>) {
        let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
        let (attempt, process) = (record.attempt(), std::process::id());
        let line = format!("{event} {topic} {partition} {offset} {attempt} {} {process}\n", now());
        (&*self.file).write_all(line.as_bytes()).unwrap();
    }

    /// Every whole line, in the order written.
    pub fn lines(&self) -> Vec<Line> {
        let text = std::fs::read_to_string(&self.path).unwrap();
        text.split_inclusive('\n').filter_map(|line| parse(line.strip_suffix('\n')?)).collect()
    }

    /// The lines of one event.
    pub fn all(&self, event: &str) -> Vec<Line> {
        self.lines().into_iter().filter(|line| line.event == event).collect()
    }

    /// How many lines there are of one event.
    pub fn count(&self, event: &str) -> usize {
        self.all(event).len()
    }

    /// The different records that were accepted.
    pub fn accepted(&self) -> BTreeSet<(i32, i64)> {
        self.all("accept").into_iter().map(|line| line.place).collect()
    }

    /// Checks that no record was accepted twice, and each partition's in order.
    pub fn assert_once_and_in_order(&self) {
        let mut last = BTreeMap::new();
        for Line { place: (partition, offset), .. } in self.all("accept") {
            let before = last.insert(partition, offset);
            assert!(before < Some(offset), "partition {partition}: {offset} came after {before:?}");
        }
    }
}

fn parse(line: &str) -> Option<Line> {
    // A write that `kill -9` cut short runs into the next line, and both are passed over.
    let fields: [&str; 7] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
    let [event, topic, partition, offset, attempt, micros, process] = fields;
    Some(Line {
        event: event.into(),
        topic: topic.into(),
        place: (partition.parse().ok()?, offset.parse().ok()?),
        attempt: attempt.parse().ok()?,
        micros: micros.parse().ok()?,
        process: process.parse().ok()?,
    })
}
