//! The three brokers, which the tests take in turns.

use std::ops::Range;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use dekaf_servers::{Client, Java, Kafka, Message, Proxy, Setup};
use dekaf_tests::eventually;
use dekaf_tests::reader::Reader;
use dekaf_tests::scene::Scene;

const BROKERS: usize = 3;

pub(crate) static JAVA: LazyLock<Java> = LazyLock::new(|| Java::start(&SHARED.first));

static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    let setup = Setup::default()
        .set("broker.rack", "rack-{broker}")
        .set("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector")
        .set("min.insync.replicas", "1")
        .set("offsets.topic.num.partitions", "1")
        // By default a client may take ten seconds' worth of its quota at once.
        .set("quota.window.num", "2");
    let kafka = Kafka::start_with(BROKERS, &setup);
    let first = kafka.address().split(',').next().unwrap().to_owned();
    Shared { first, proxy: Proxy::start(&kafka.proxy_ports()), kafka: Mutex::new(kafka) }
});

struct Shared {
    /// The address of the broker that is never killed.
    first: String,
    proxy: Proxy,
    kafka: Mutex<Kafka>,
}

/// One test's turn.
pub(crate) struct Cluster {
    kafka: MutexGuard<'static, Kafka>,
    pub proxy: &'static Proxy,
}

impl Cluster {
    /// Waits for its turn, and mends what the last test broke.
    pub(crate) fn take() -> Self {
        let mut kafka = SHARED.kafka.lock().unwrap_or_else(PoisonError::into_inner);
        for broker in 0..BROKERS {
            SHARED.proxy.set_cut(broker, false);
            if kafka.is_killed(broker) {
                kafka.revive(broker);
            }
        }
        kafka.await_brokers();
        // Groups then outlive every fault, so that whatever is handled twice is a fetcher's doing.
        if Client::new(&SHARED.first).in_sync("__consumer_offsets").is_empty() {
            JAVA.place("__consumer_offsets", &[0]);
        }
        Self { kafka, proxy: &SHARED.proxy }
    }

    /// A scene whose one partition is on these brokers, and is led by the first of them.
    pub(crate) fn scene(&self, brokers: &[usize]) -> Scene {
        let scene = Scene::on(&SHARED.first, 0);
        JAVA.place(&scene.name, brokers);
        scene
    }

    /// Readers that reach every broker through the proxy.
    pub(crate) fn proxied(&self, scene: &Scene, role: &str, more: &[(&str, &str)]) -> [Reader; 2] {
        Reader::both(scene, role, &[&[("brokers", &*self.proxy.address())], more].concat())
    }

    /// Kills a broker, and waits until the cluster has noticed.
    pub(crate) fn kill(&mut self, broker: usize) {
        assert_ne!(broker, 0, "it is the only controller");
        self.kafka.kill(broker);
        self.await_members();
    }

    /// Starts a broker again, and waits until it has joined.
    pub(crate) fn revive(&mut self, broker: usize) {
        self.kafka.revive(broker);
        self.await_members();
    }

    fn await_members(&self) {
        let alive = (0..BROKERS).filter(|&broker| !self.kafka.is_killed(broker)).count();
        let client = Client::new(&SHARED.first);
        eventually!(180, client.broker_count() == alive);
    }
}

/// Writes records whose values are `label` and a number.
pub(crate) fn write(scene: &Scene, label: &str, numbers: Range<usize>) {
    let records = numbers.map(|number| Message::to(0, format!("{label} {number}")));
    // Small batches, so that a position can lie between two of them.
    JAVA.producer(&[("batch.size", "200")]).send(&scene.name, records);
}

/// The partition's records, as its leader gives them to Java.
pub(crate) fn log(scene: &Scene) -> Vec<Message> {
    JAVA.read(&scene.name, "read_committed", 0).0
}

/// Checks that readers come to handle the log's `count` records, once and in order.
#[track_caller]
pub(crate) fn assert_whole(scene: &Scene, readers: &[Reader], count: usize) {
    let log = log(scene);
    assert_eq!(log.len(), count);
    for reader in readers {
        reader.await_commits(scene, &[count as i64]);
        reader.assert_handled(&log);
    }
}
