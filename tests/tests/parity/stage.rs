//! The shared broker and JVM, records that differ in every way, and the comparison.

use std::sync::LazyLock;

use dekaf_servers::{Java, Message};
use dekaf_tests::journal::now;
use dekaf_tests::reader::Reader;
use dekaf_tests::scene::{Scene, started_kafka};

pub(crate) static JAVA: LazyLock<Java> = LazyLock::new(|| Java::start(&started_kafka().address()));

pub(crate) const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// Who writes records. The two lay out their batches and frame their codecs differently.
#[derive(Clone, Copy)]
pub(crate) enum Writer {
    Java,
    Librdkafka,
}

impl Writer {
    /// Writes batches of up to `batch_bytes`, which only the end of the records cuts short.
    pub(crate) fn send(
        self,
        scene: &Scene,
        codec: &str,
        batch_bytes: usize,
        messages: impl IntoIterator<Item = Message>,
    ) {
        let (size, messages) = (batch_bytes.to_string(), Vec::from_iter(messages));
        let both = [("compression.type", codec), ("batch.size", &size)];
        match self {
            Self::Java => {
                let own = [("linger.ms", "20000"), ("max.request.size", "20000000")];
                JAVA.producer(&[both, own].concat()).send(&scene.name, messages);
            }
            Self::Librdkafka => {
                // The rdkafka crate's flush often waits this out.
                let own = [("linger.ms", "500")];
                scene.kafka.send_with(&[&both[..], &own].concat(), &scene.name, messages);
            }
        }
    }
}

/// Each writer with each of `codecs`, and a partition for the pair.
pub(crate) fn pairs(codecs: &[&'static str]) -> Vec<(i32, Writer, &'static str)> {
    let each = |writer| codecs.iter().map(move |&codec| (writer, codec));
    let pairs = [Writer::Java, Writer::Librdkafka].into_iter().flat_map(each);
    pairs.zip(0..).map(|((writer, codec), partition)| (partition, writer, codec)).collect()
}

/// A scene whose topic has these settings, and keeps records however old they claim to be.
pub(crate) fn scene(partitions: usize, settings: &[(&str, &str)]) -> Scene {
    let scene = Scene::on(&started_kafka().address(), 0);
    let lasting = [("retention.ms", "-1"), ("segment.ms", "9000000000000")];
    scene.kafka.create(&scene.name, partitions as i32, &[&lasting, settings].concat());
    scene
}

/// Records in which null, empty, short and long fields meet, and whose times go back and forth.
pub(crate) fn varied(partition: i32, count: usize) -> Vec<Message> {
    let (mut random, now) = (fastrand::Rng::with_seed(partition as u64), (now() / 1_000) as i64);
    let message = |at: usize| {
        let mut field = |kind: usize| match kind {
            0 => None,
            1 => Some(Vec::new()),
            2 => Some(noise(&mut random, 70)),
            _ => Some(format!("{at} ").repeat(random.usize(1..120)).into_bytes()),
        };
        let names = ["b", "a", "b", "", "schlüssel", "b"].into_iter().take(at % 7).enumerate();
        Message {
            partition: Some(partition),
            // Sixty days are more milliseconds than 32 bits hold.
            timestamp: Some(now - [1_000, 0, 60 * 86_400_000][at % 3] + at as i64),
            key: field(at % 4),
            value: field(at % 5),
            headers: names.map(|(nth, name)| (name.into(), field((at + nth) % 4))).collect(),
            ..Message::default()
        }
    };
    (0..count).map(message).collect()
}

/// Bytes that no codec can shrink.
pub(crate) fn noise(random: &mut fastrand::Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes
}

/// Checks that readers come to yield what Java does from offset `from`, and gives that.
#[track_caller]
pub(crate) fn compare(
    scene: &Scene,
    readers: &[Reader],
    isolation: &str,
    from: i64,
) -> Vec<Message> {
    let (expected, ends) = JAVA.read(&scene.name, isolation, from);
    for reader in readers {
        reader.await_commits(scene, &ends);
        reader.assert_handled(&expected);
    }
    expected
}

/// Likewise, for new readers of the whole topic at their default settings.
#[track_caller]
pub(crate) fn compare_all(scene: &Scene) -> Vec<Message> {
    compare(scene, &Reader::both(scene, "all", &[]), "read_committed", 0)
}
