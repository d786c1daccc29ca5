//! The embedded broker: librdkafka's mock cluster, on a loopback port.

use std::ffi::CString;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka_sys as sys;

use super::Owned;
use super::cluster::Cluster;
use crate::words::error::Error;

/// Members of a group move at the pace of their heartbeats.
const HEARTBEAT_MS: i32 = 100;
const EARLIEST: i32 = 1;
/// It cannot renew a lock, so locks are long. It multiplies this by a thousand in 32 bits.
const LOCK_MS: i32 = 30 * 60 * 1_000;

pub(super) struct Mock {
    /// Declared first, so that it is destroyed before the client that it runs in.
    cluster: Owned<sys::rd_kafka_mock_cluster_t>,
    _host: BaseProducer,
}

// SAFETY: the cluster has a thread of its own. The calls made here queue an operation for it,
// take its lock, or read what never changes.
unsafe impl Send for Mock {}
// SAFETY: as above.
unsafe impl Sync for Mock {}

impl Mock {
    pub(super) fn start() -> Result<Self, Error> {
        let failed = || Error::kafka("could not start the embedded broker");
        let host: BaseProducer = ClientConfig::new().create().map_err(|_| failed())?;
        // SAFETY: the host outlives the cluster, which is checked before it is used.
        unsafe {
            let cluster = sys::rd_kafka_mock_cluster_new(host.client().native_ptr(), 1);
            if cluster.is_null() {
                return Err(failed());
            }
            sys::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
            sys::rd_kafka_mock_set_group_consumer_heartbeat_interval_ms(cluster, HEARTBEAT_MS);
            sys::rd_kafka_mock_sharegroup_set_heartbeat_interval(cluster, HEARTBEAT_MS);
            sys::rd_kafka_mock_sharegroup_set_auto_offset_reset(cluster, EARLIEST);
            sys::rd_kafka_mock_sharegroup_set_record_lock_duration(cluster, LOCK_MS);
            Ok(Self { cluster: Owned(cluster, sys::rd_kafka_mock_cluster_destroy), _host: host })
        }
    }

    pub(super) fn address(&self) -> String {
        // SAFETY: the cluster is live, and owns the string.
        unsafe { super::string(sys::rd_kafka_mock_cluster_bootstraps(self.cluster.0)) }
    }
}

impl Cluster {
    /// Creates a topic if the brokers are embedded and lack it, and says whether it did.
    pub(crate) fn create_embedded(&self, topic: &str, partitions: i32) -> bool {
        let (Some(mock), Ok(topic)) = (&self.mock, CString::new(topic)) else { return false };
        // SAFETY: the cluster is live, and the call copies the name.
        super::check(unsafe {
            sys::rd_kafka_mock_topic_create(mock.cluster.0, topic.as_ptr(), partitions, 1)
        })
        .is_ok()
    }
}
