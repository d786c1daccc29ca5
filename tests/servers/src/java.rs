//! Drives `java/Witness.java`, which describes the lines that pass between us.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::{Message, jvm};

/// Kafka's own Java clients, in one JVM that ends with this value or this process.
pub struct Java {
    process: Mutex<(Child, BufReader<ChildStdout>)>,
    producers: AtomicUsize,
}

/// A Java producer. It is closed when dropped.
pub struct JavaProducer<'j> {
    java: &'j Java,
    name: String,
}

impl Java {
    /// Starts it for the brokers at `address`.
    pub fn start(address: &str) -> Self {
        let path = std::env::join_paths([jvm::classes(), jvm::jars().join("*")]).unwrap();
        let mut command = Command::new("java");
        command.args(jvm::OPTIONS).arg(jvm::QUICK_START);
        // The clients warn of every fault that a test brings about.
        command.arg("-Dorg.slf4j.simpleLogger.log.org.apache.kafka=off");
        command.arg("-cp").arg(path).args(["Witness", address]);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("cannot run java");
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self { process: Mutex::new((child, answers)), producers: AtomicUsize::new(0) }
    }

    /// A producer with these properties.
    pub fn producer(&self, properties: &[(&str, &str)]) -> JavaProducer<'_> {
        let name = self.producers.fetch_add(1, Ordering::Relaxed).to_string();
        let properties = properties.iter().flat_map(|&(name, value)| [name, value]);
        self.ask(&["open", &name].into_iter().chain(properties).collect::<Vec<_>>());
        JavaProducer { java: self, name }
    }

    /// What a Java consumer with this `isolation.level` yields from an offset of every partition
    /// on, by partition and offset; and where it ends in each partition.
    pub fn read(&self, topic: &str, isolation: &str, from: i64) -> (Vec<Message>, Vec<i64>) {
        let mut lines = self.ask(&["read", topic, isolation, &from.to_string()]);
        let ends = lines.pop().unwrap().split('\t').map(|end| end.parse().unwrap()).collect();
        let mut messages: Vec<_> = lines.iter().map(|line| parse(line)).collect();
        messages.sort_by_key(|message| message.partition);
        (messages, ends)
    }

    /// Creates a topic of one partition on these brokers, of which the first leads it.
    pub fn place(&self, topic: &str, brokers: &[usize]) {
        self.ask(&["place", topic, &list(brokers)]);
    }

    /// Moves partition 0 to these brokers, and waits until it is on no others.
    pub fn reassign(&self, topic: &str, brokers: &[usize]) {
        self.ask(&["reassign", topic, &list(brokers)]);
    }

    /// Asks for an unclean election in partition 0 until `broker` leads it.
    pub fn elect_uncleanly(&self, topic: &str, broker: usize) {
        self.ask(&["elect", topic, &broker.to_string()]);
    }

    /// Sets the `consumer_byte_rate` of a `client.id`.
    pub fn limit(&self, client_id: &str, bytes_a_second: usize) {
        self.ask(&["limit", client_id, &bytes_a_second.to_string()]);
    }

    /// Adds an account for a SCRAM mechanism.
    pub fn add_account(&self, mechanism: &str, user: &str, password: &str) {
        self.ask(&["account", user, mechanism, password]);
    }

    /// Adds an ACL that allows a user an operation, such as `READ`, on a topic.
    pub fn allow(&self, user: &str, operation: &str, topic: &str) {
        self.ask(&["allow", topic, user, operation]);
    }

    /// Adds any ACL, written as `allow ada describe_configs topic prefixed orders`.
    pub fn add_rule(&self, rule: &str) {
        self.ask(&["rule"].into_iter().chain(rule.split(' ')).collect::<Vec<_>>());
    }

    /// Sets one of a group's settings.
    pub fn configure_group(&self, group: &str, name: &str, value: &str) {
        self.ask(&["configure", group, name, value]);
    }

    /// For each partition that a share group has begun: an offset below which all has finished,
    /// and how many records have not. The broker stores that offset one acknowledgement late.
    pub fn share_offsets(&self, group: &str, topic: &str) -> BTreeMap<i32, (i64, i64)> {
        let read = |line: &String| {
            let (start, lag) = line.rsplit_once('\t').unwrap();
            (place(start).0, (place(start).1, lag.parse().unwrap()))
        };
        self.ask(&["offsets", group, topic]).iter().map(read).collect()
    }

    /// Starts a share consumer that accepts every record.
    pub fn join_share_group(&self, group: &str, topic: &str) {
        self.ask(&["join", group, topic]);
    }

    /// Stops that consumer, and gives each record that it accepted.
    pub fn leave_share_group(&self, group: &str) -> Vec<(i32, i64)> {
        self.ask(&["leave", group]).iter().map(|line| place(line)).collect()
    }

    fn ask(&self, words: &[&str]) -> Vec<String> {
        // One test's failure need not fail those that share the JVM.
        let (child, answers) = &mut *self.process.lock().unwrap_or_else(PoisonError::into_inner);
        let command = words.join("\t") + "\n";
        child.stdin.as_mut().unwrap().write_all(command.as_bytes()).expect("the JVM has ended");
        let mut lines = Vec::new();
        for line in answers.lines().map(Result::unwrap) {
            if line == "done" {
                return lines;
            }
            assert!(!line.starts_with("failed"), "{} {} {line}", words[0], words[1]);
            lines.push(line);
        }
        panic!("the JVM has ended");
    }
}

impl Drop for Java {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        _ = self.process.get_mut().unwrap_or_else(PoisonError::into_inner).0.wait();
    }
}

impl JavaProducer<'_> {
    /// Writes records, each of which must name its partition, and waits until all are confirmed.
    pub fn send(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        self.queue(topic, messages);
        self.flush();
    }

    /// Likewise, without waiting.
    pub fn queue(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        for Message { partition, timestamp, key, value, headers, .. } in messages {
            let time = timestamp.map_or("-".into(), |time| time.to_string());
            let mut fields = vec![partition.unwrap().to_string(), time];
            fields.extend([hex(key.as_deref()), hex(value.as_deref())]);
            for (name, value) in headers {
                fields.extend([hex(Some(name.as_bytes())), hex(value.as_deref())]);
            }
            self.java.ask(&["send", &self.name, topic, &fields.join("\t")]);
        }
    }

    /// Waits until every record is confirmed.
    pub fn flush(&self) {
        self.java.ask(&["flush", &self.name]);
    }

    /// Begins a transaction.
    pub fn begin(&self) {
        self.java.ask(&["begin", &self.name]);
    }

    /// Commits or aborts the transaction.
    pub fn end(&self, commit: bool) {
        self.java.ask(&[if commit { "commit" } else { "abort" }, &self.name]);
    }
}

impl Drop for JavaProducer<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.java.ask(&["close", &self.name]);
        }
    }
}

fn list(brokers: &[usize]) -> String {
    brokers.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

fn place(line: &str) -> (i32, i64) {
    let (partition, offset) = line.split_once('\t').unwrap();
    (partition.parse().unwrap(), offset.parse().unwrap())
}

fn hex(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes else { return "-".into() };
    let mut text = String::new();
    bytes.iter().for_each(|byte| write!(text, "{byte:02x}").unwrap());
    text
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (text != "-").then(|| (0..text.len()).step_by(2).map(byte).collect())
}

fn parse(line: &str) -> Message {
    let fields: Vec<_> = line.split('\t').collect();
    let header =
        |pair: &[&str]| (String::from_utf8(unhex(pair[0]).unwrap()).unwrap(), unhex(pair[1]));
    Message {
        offset: fields[0].parse().unwrap(),
        partition: Some(fields[1].parse().unwrap()),
        timestamp: Some(fields[2].parse().unwrap()),
        key: unhex(fields[3]),
        value: unhex(fields[4]),
        headers: fields[5..].chunks(2).map(header).collect(),
    }
}
