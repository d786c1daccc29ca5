//! Holds what a team has published against what it has read. It uses nothing of dekaf.

use std::collections::HashMap;

use dekaf_servers::Message;

pub(crate) struct Pipeline {
    pub log: Vec<Message>,
    /// As a `read_committed` reader sees them.
    pub outputs: Vec<Message>,
    pub dead_letters: Vec<Message>,
}

fn place(record: &Message) -> String {
    format!("{} {}", record.partition.unwrap(), record.offset)
}

fn order(record: &Message) -> &str {
    str::from_utf8(record.value.as_deref().unwrap()).unwrap()
}

fn counts<T: Eq + std::hash::Hash>(all: impl Iterator<Item = T>) -> HashMap<T, usize> {
    all.fold(HashMap::new(), |mut counts, one| {
        *counts.entry(one).or_default() += 1;
        counts
    })
}

impl Pipeline {
    /// For each record: how many outputs it has, and how many dead letters.
    fn results(&self) -> impl Iterator<Item = (&Message, (usize, usize))> {
        let source = |letter: &Message| {
            ["partition", "offset"]
                .map(|part| letter.header(&format!("dlq.source.{part}")))
                .join(" ")
        };
        let outputs = counts(self.outputs.iter().map(|output| output.header("from").to_owned()));
        let dead = counts(self.dead_letters.iter().map(source));
        self.log.iter().map(move |record| {
            let count = |all: &HashMap<_, _>| all.get(&place(record)).copied().unwrap_or(0);
            (record, (count(&outputs), count(&dead)))
        })
    }

    pub(crate) fn lost(&self) -> Option<String> {
        let is_lost = |(record, (outputs, dead)): &(&Message, _)| {
            0 == *if order(record) == "fail" { dead } else { outputs }
        };
        self.results().find(is_lost).map(|(record, _)| format!("{} has no result", place(record)))
    }

    /// The first sign that something was not published exactly once, in order, by a call that
    /// was accepted.
    pub(crate) fn inexact(&self) -> Option<String> {
        if let Some((record, found)) =
            self.results().find(|(_, (outputs, dead))| outputs + dead != 1)
        {
            return Some(format!("{} has {found:?} outputs and dead letters", place(record)));
        }
        let mut last = HashMap::new();
        for output in &self.outputs {
            let (from, attempt) =
                (output.header("from"), output.header("attempt").parse().unwrap());
            let failures: u32 = match order(output).split_once(' ') {
                Some(("fail" | "panic" | "hang", times)) => times.parse().unwrap(),
                _ => 0,
            };
            if failures >= attempt {
                return Some(format!("{from} was published by attempt {attempt}, which failed"));
            }
            // More than three attempts took a retry topic, which gives up the order.
            let offset: i64 = from.split_once(' ').unwrap().1.parse().unwrap();
            if attempt <= 3 && last.insert(&output.key, offset) > Some(offset) {
                return Some(format!("{from} was published after a later record of its key"));
            }
        }
        None
    }
}
