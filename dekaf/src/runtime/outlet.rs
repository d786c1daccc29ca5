//! A consumer's way out to its cluster: for what is published, and for requests.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::error;

use super::plan::EMBEDDED_PARTITIONS;
use crate::clients::direct::Direct;
use crate::clients::rdkafka::Cluster;
use crate::contracts::fetch::{Feed, Fetched, Fetcher};
use crate::contracts::layer::BoxFuture;
use crate::contracts::publish::message::{Confirmation, Message, answered};
use crate::contracts::publish::producer::Sink;
use crate::contracts::publish::reply::{CORRELATION_ID, REPLY_ERROR, REPLY_TO};
use crate::words::credit::{Budget, Load};
use crate::words::error::{Error, ErrorKind};
use crate::words::record::OwnedRecord;
use crate::words::run::Slice;
use crate::words::text::Escaped;
use crate::words::topic::{Position, TopicPartition};

/// New partitions of a reply topic are noticed this soon.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const WINDOW: Load = Load { records: 20_000, bytes: 8 << 20 };

/// The requests that wait for a reply, by correlation id.
type Waiting = Mutex<HashMap<String, oneshot::Sender<OwnedRecord>>>;

pub(crate) struct Outlet {
    cluster: Arc<Cluster>,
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

impl Outlet {
    pub(super) fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        let (waiting, listeners) = Default::default();
        Arc::new(Self { cluster, waiting, listeners })
    }

    /// Returns once nothing that is written to `topic` from now on can be missed.
    async fn listen(&self, topic: &str) -> Result<(), Error> {
        let (cluster, mut listeners) = (&self.cluster, self.listeners.lock().await);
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

impl Sink for Outlet {
    fn send(&self, message: &Message, is_watched: bool) -> Confirmation {
        if let Err(refusal) = message.check() {
            if !is_watched {
                error!("{}", refusal.error);
            }
            return answered(Err(refusal));
        }
        self.cluster.create_embedded(&message.topic, EMBEDDED_PARTITIONS);
        self.cluster.begin_write(message.outgoing(), is_watched)
    }

    fn request(
        &self,
        message: Message,
        reply_to: String,
    ) -> BoxFuture<'_, Result<OwnedRecord, Error>> {
        Box::pin(async move {
            self.listen(&reply_to).await?;
            // Each state has keys from the operating system, so no two processes make the same id.
            let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
            let (id, (asker, answer)) = (format!("{high:016x}{low:016x}"), oneshot::channel());
            self.waiting.lock().insert(id.clone(), asker);
            let _listed = Listed(&self.waiting, &id);
            let message = message.header(CORRELATION_ID, &id).header(REPLY_TO, &reply_to);
            self.send(&message, true).wait().await.clone().map_err(|refusal| refusal.error)?;
            let reply = answer.await.map_err(|_| Error::kafka("the request was given up"))?;
            match reply.record().headers().get(REPLY_ERROR).map(String::from_utf8_lossy) {
                Some(cause) => Err(Error::new(
                    ErrorKind::Rejected,
                    format!("the request failed: {}", Escaped(cause)),
                )),
                None => Ok(reply),
            }
        })
    }
}
