//! Starts the clusters that workloads need, and makes their topics ready.

use std::path::PathBuf;

use anyhow::Context;
use dekaf_servers::{Client, Kafka};

use crate::contenders::Contender;
use crate::measure::{self, PATIENCE};
use crate::topics::{RECEIPTS, Topic};
use crate::workloads::Workload;

/// Brokers of your own, whose topics are kept between runs.
const OWN_BROKERS: &str = "BENCH_KAFKA_BROKERS";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cluster {
    Usual,
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    Tls,
    ThreeBrokers,
}

/// Where contenders connect.
pub(crate) struct Site {
    pub brokers: String,
    pub ca_file: Option<PathBuf>,
    /// A cluster that was started for this site alone, and stops with it.
    _kafka: Option<Kafka>,
}

#[derive(Default)]
pub(crate) struct Clusters {
    usual: Option<Kafka>,
    last_read: Option<(Cluster, Topic)>,
}

impl Site {
    pub(crate) fn alone(brokers: usize) -> Self {
        let kafka = Kafka::start_for_benchmarks(brokers);
        Self { brokers: kafka.address(), ca_file: None, _kafka: Some(kafka) }
    }
}

impl Clusters {
    /// Fills the topic, and reads it once to warm the page cache and the broker.
    pub(crate) fn prepare(&mut self, workload: &Workload) -> anyhow::Result<Site> {
        let Workload { cluster, topic, .. } = *workload;
        let (site, plain_address) = self.site(cluster);
        topic.fill(&Client::new(&plain_address))?;
        RECEIPTS.fill(&Client::new(&plain_address))?;
        let is_warm = self.last_read.replace((cluster, topic)) == Some((cluster, topic));
        if !is_warm && topic.records > 0 {
            let records = topic.records * 95 / 100;
            let reading = Workload { handler: "raw", settings: "", records, ..*workload };
            measure::time(Contender::Dekaf.start(&reading, &site)?, records, PATIENCE)
                .with_context(|| format!("warming {}", topic.name))?;
        }
        Ok(site)
    }

    fn site(&mut self, cluster: Cluster) -> (Site, String) {
        let start = || Kafka::start_for_benchmarks(1);
        let tls = |kafka: &Kafka| {
            let (brokers, ca_file) = kafka.tls_address();
            (Site { brokers, ca_file: Some(ca_file), _kafka: None }, kafka.address())
        };
        let site = match (cluster, std::env::var(OWN_BROKERS).ok()) {
            (Cluster::Usual, own) => {
                let brokers = own.unwrap_or_else(|| self.usual.get_or_insert_with(start).address());
                Site { brokers, ca_file: None, _kafka: None }
            }
            (Cluster::ThreeBrokers, _) => Site::alone(3),
            (Cluster::Tls, None) => return tls(self.usual.get_or_insert_with(start)),
            (Cluster::Tls, Some(_)) => {
                let kafka = start();
                let (site, plain_address) = tls(&kafka);
                return (Site { _kafka: Some(kafka), ..site }, plain_address);
            }
        };
        let plain_address = site.brokers.clone();
        (site, plain_address)
    }
}
