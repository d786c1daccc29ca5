//! The asking side of request and reply.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::error;

use super::outlet::Outlet;
use crate::clients::direct::Direct;
use crate::clients::rdkafka::Cluster;
use crate::contracts::fetch::{Feed, Fetched, Fetcher};
use crate::contracts::publish::message::Message;
use crate::contracts::publish::producer::refused;
use crate::contracts::publish::reply::{CORRELATION_ID, REPLY_ERROR, REPLY_TO};
use crate::runtime::plan::EMBEDDED_PARTITIONS;
use crate::words::credit::{Budget, Load};
use crate::words::error::{Error, ErrorKind};
use crate::words::record::OwnedRecord;
use crate::words::run::Slice;
use crate::words::text::{Escaped, unique_id};
use crate::words::topic::{Position, TopicPartition};

/// New partitions of a reply topic are noticed this soon.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const WINDOW: Load = Load { records: 20_000, bytes: 8 << 20 };

/// The requests that wait for a reply, by correlation id.
type Waiting = Mutex<HashMap<String, oneshot::Sender<OwnedRecord>>>;

#[derive(Default)]
pub(super) struct Requests {
    waiting: Arc<Waiting>,
    /// By reply topic.
    listeners: tokio::sync::Mutex<HashMap<String, Listener>>,
}

/// Reads every partition of one reply topic.
struct Listener {
    fetcher: Direct,
    budget: Arc<Budget>,
    partitions: i32,
    looked: Instant,
    /// The topic was truncated or made again.
    is_void: Arc<AtomicBool>,
}

impl Requests {
    /// Returns once nothing that is written to `topic` from now on can be missed.
    async fn listen(&self, cluster: &Cluster, topic: &str) -> Result<(), Error> {
        let mut listeners = self.listeners.lock().await;
        listeners.retain(|_, listener| !listener.is_void.load(Ordering::Relaxed));
        if listeners.get(topic).is_some_and(|listener| listener.looked.elapsed() < LOOK_EVERY) {
            return Ok(());
        }
        cluster.create_embedded(topic, EMBEDDED_PARTITIONS);
        let ends = cluster.ends(vec![topic.into()]).await?;
        if ends.is_empty() {
            return Err(Error::config(format!("the reply topic {topic} does not exist")));
        }
        let is_new = !listeners.contains_key(topic);
        let mut listener = match listeners.remove(topic) {
            Some(listener) => listener,
            None => Listener {
                fetcher: Direct::new(
                    cluster.connection(),
                    cluster.address(),
                    cluster.tokens.as_deref(),
                )
                .map_err(|error| error.within("a request needs the direct fetcher"))?,
                budget: Budget::new(WINDOW),
                partitions: 0,
                looked: Instant::now(),
                is_void: Arc::default(),
            },
        };
        let count = ends.len() as i32;
        for (partition, offset) in
            ends.into_iter().filter(|(at, _)| at.partition >= listener.partitions)
        {
            // A partition that was added since may hold a reply already.
            self.start(&listener, partition, is_new.then_some(Position { offset, epoch: None }));
        }
        (listener.partitions, listener.looked) = (count, Instant::now());
        listeners.insert(topic.into(), listener);
        Ok(())
    }

    fn start(&self, listener: &Listener, partition: TopicPartition, from: Option<Position>) {
        let (waiting, is_void) = (self.waiting.clone(), listener.is_void.clone());
        let deliver = move |fetched| match fetched {
            Fetched::Run(run) => {
                for record in Slice::from(run).records() {
                    let id = record.headers().get_str(CORRELATION_ID);
                    if let Some(asker) = id.and_then(|id| waiting.lock().remove(id)) {
                        _ = asker.send(record.detach());
                    }
                }
            }
            Fetched::Rewound(_) | Fetched::MadeAgain => is_void.store(true, Ordering::Relaxed),
            Fetched::Stalled { cause, .. } => error!("cannot read replies: {}", Escaped(cause)),
            Fetched::Advanced(_) | Fetched::Gap(_) | Fetched::Resumed => {}
        };
        let account = listener.budget.open_account();
        let feed = Feed { account, waits: false, topic_id: None, deliver: Box::new(deliver) };
        listener.fetcher.start(partition, from, feed);
    }
}

/// Takes a request off the list, however it ends.
struct Listed<'a>(&'a Waiting, &'a str);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(self.1);
    }
}

impl Outlet {
    pub(super) async fn ask(
        self: Arc<Self>,
        message: Message,
        reply_to: String,
    ) -> Result<OwnedRecord, Error> {
        self.requests.listen(&self.cluster, &reply_to).await?;
        let (id, (asker, answer)) = (unique_id(), oneshot::channel());
        self.requests.waiting.lock().insert(id.clone(), asker);
        let _listed = Listed(&self.requests.waiting, &id);
        let sent =
            self.send_one(&message.header(CORRELATION_ID, &id).header(REPLY_TO, &reply_to))?;
        sent.shipment.stored(0..1).await.map_err(|(_, refusal)| refused(&refusal))?;
        drop(sent);
        let reply = answer.await.map_err(|_| Error::kafka("the request was given up"))?;
        match reply.record().headers().get(REPLY_ERROR).map(String::from_utf8_lossy) {
            Some(cause) => Err(Error::new(
                ErrorKind::Rejected,
                format!("the request failed: {}", Escaped(cause)),
            )),
            None => Ok(reply),
        }
    }
}
