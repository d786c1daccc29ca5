//! One member of a consumer group, polled on a thread of its own so that no handler can starve it.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak, mpsc};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use dekaf_wire::produce::Generation;
use rdkafka::consumer::Consumer;
use rdkafka_sys as sys;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::cluster::Cluster;
use super::fetcher::Slots;
use super::group_client::{self, Callbacks, GroupClient, Question};
use super::messages::Queue;
use super::{Owned, blocking, list};
use crate::contracts::fetch::{Feed, Fetcher};
use crate::words::error::Error;
use crate::words::topic::{Position, TopicPartition};

/// Everything wakes the thread. This only keeps the poll interval from running out.
const IDLE_POLL: Duration = Duration::from_millis(500);
const PAUSED_POLL: Duration = Duration::from_millis(100);

pub(crate) enum GroupEvent {
    /// To be answered with [`Member::accept`], once each partition has been started.
    Assigned(Vec<TopicPartition>),
    /// To be answered likewise, once they are stopped and committed.
    Revoked { partitions: Vec<TopicPartition>, lost: bool },
    /// The member is of no more use.
    Failed(Error),
}

enum Command {
    Start(TopicPartition, Option<Position>, Feed),
    Stop(TopicPartition),
    Accept,
    Close,
}

/// Dropping it leaves the group. Its events end when it has.
pub(crate) struct Member {
    /// Weak, because the last owner waits for the close and that must be the member's thread.
    client: Weak<GroupClient>,
    commands: mpsc::Sender<Command>,
    thread: Thread,
}

impl Member {
    pub(crate) fn new(
        cluster: &Cluster,
        group: &str,
        instance: usize,
    ) -> Result<(Self, UnboundedReceiver<GroupEvent>), Error> {
        let (events, receiver) = unbounded_channel();
        let (reach, embedded) = (cluster.reach.clone(), cluster.mock.is_some());
        let callbacks =
            Callbacks { reach, events, question: None.into(), closing: false.into(), embedded };
        let client = cluster.configs.consumer(group, instance).create_with_context(callbacks);
        let client: GroupClient = client.map_err(|error| cluster.configs.creation_error(&error))?;
        let client = cluster.supply(client, |client| client.client().native_ptr());

        let (weak, (commands, inbox)) = (Arc::downgrade(&client), mpsc::channel());
        let spawned = thread::Builder::new().name("dekaf-member".into()).spawn(move || {
            let failure =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| serve(&client, &inbox)));
            if let Err(error) =
                failure.unwrap_or_else(|_| Err(Error::kafka("the member's thread panicked")))
            {
                _ = client.context().events.send(GroupEvent::Failed(error));
            }
            close(&client);
        });
        let thread =
            spawned.map_err(|error| Error::system("start a thread", &error))?.thread().clone();
        Ok((Self { client: weak, commands, thread }, receiver))
    }

    pub(crate) async fn subscribe(&self, topics: Vec<String>) -> Result<(), Error> {
        self.call(move |client| {
            if topics.is_empty() {
                client.unsubscribe();
                return Ok(());
            }
            let topics: Vec<&str> = topics.iter().map(String::as_str).collect();
            client
                .subscribe(&topics)
                .map_err(|error| Error::kafka(format!("could not subscribe: {error}")))
        })
        .await
    }

    /// Who it is in its group now.
    pub(crate) async fn generation(&self) -> Result<Generation, Error> {
        self.call(|client| {
            // SAFETY: the client is live, and the metadata is a copy that is ours.
            unsafe {
                let metadata = sys::rd_kafka_consumer_group_metadata(client.client().native_ptr());
                let metadata = Owned(metadata, sys::rd_kafka_consumer_group_metadata_destroy);
                let group =
                    metadata.0.as_ref().ok_or_else(|| Error::kafka("the member has no group"))?;
                let instance =
                    super::string(sys::rd_kafka_consumer_group_metadata_group_instance_id(group));
                Ok(Generation {
                    number: sys::rd_kafka_consumer_group_metadata_generation_id(group),
                    member: super::string(sys::rd_kafka_consumer_group_metadata_member_id(group)),
                    instance: Some(instance).filter(|id| !id.is_empty()),
                })
            }
        })
        .await
    }

    /// Takes partitions that have been started, outside any group.
    #[cfg(feature = "cli")]
    pub(crate) async fn assign(&self, partitions: Vec<TopicPartition>) -> Result<(), Error> {
        let asking = self.call(|client| {
            *client.context().question.lock() = Some(Question { assigns: true, partitions });
            Ok(())
        });
        asking.await.map(|()| self.accept())
    }

    /// Answers the last `Assigned` or `Revoked`.
    pub(crate) fn accept(&self) {
        self.send(Command::Accept);
    }

    /// Runs a blocking call on the client.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&GroupClient) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let client = self.client.clone();
        blocking(move || {
            call(&*client.upgrade().ok_or_else(|| Error::kafka("the Kafka client is closed"))?)
        })
        .await
    }

    fn send(&self, command: Command) {
        // If the thread has ended, it has said why.
        _ = self.commands.send(command);
        self.thread.unpark();
    }
}

impl Fetcher for Member {
    fn start(&self, partition: TopicPartition, from: Option<Position>, feed: Feed) {
        self.send(Command::Start(partition, from, feed));
    }

    fn stop(&self, partition: &TopicPartition) {
        self.send(Command::Stop(partition.clone()));
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.send(Command::Close);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn serve(client: &GroupClient, inbox: &mpsc::Receiver<Command>) -> Result<(), Error> {
    let native = client.client().native_ptr();
    // SAFETY: both calls give a queue that is ours, and the client outlives this function.
    let (events, records) = unsafe {
        (
            Queue::waking(sys::rd_kafka_queue_get_consumer(native)),
            Queue::waking(sys::rd_kafka_queue_new(native)),
        )
    };
    let mut slots = Slots::new(client, Waker::from(Arc::new(Unpark(thread::current()))));
    let mut assigned = HashSet::new();
    loop {
        for command in inbox.try_iter() {
            match command {
                Command::Start(partition, from, feed) => {
                    let is_assigned = assigned.contains(&partition);
                    slots.start(partition, from, feed, is_assigned);
                }
                Command::Stop(partition) => slots.stop(&partition),
                Command::Accept => accept(client, &mut slots, &records, &mut assigned)?,
                Command::Close => return Ok(()),
            }
        }
        // Errors have been through the callbacks already, and records never come this way.
        if client.poll(Duration::ZERO).is_some()
            && let Some((code, reason)) = client.client().fatal_error()
        {
            return Err(group_client::group_error(code, &reason));
        }
        let any_paused = slots.resume();
        if !slots.pump(&records) && events.is_empty() && records.is_empty() {
            thread::park_timeout(if any_paused { PAUSED_POLL } else { IDLE_POLL });
        }
    }
}

fn accept(
    client: &GroupClient,
    slots: &mut Slots<'_>,
    records: &Queue,
    assigned: &mut HashSet<TopicPartition>,
) -> Result<(), Error> {
    let Some(Question { assigns, partitions }) = client.context().question.lock().take() else {
        return Ok(());
    };
    let [list, foreign] = slots.placed(&partitions);
    for partition in partitions {
        if assigns {
            // SAFETY: the queue was made from this client.
            unsafe { records.attract(client.client().native_ptr(), &partition) };
            assigned.insert(partition);
        } else {
            assigned.remove(&partition);
        }
    }
    if assigns {
        // A pause outlasts the assignment that it was made in.
        _ = client.resume(&list);
    }
    let answered = group_client::answer(client, assigns, &list);
    if assigns && foreign.count() > 0 {
        // Only after the assignment does a pause have any effect.
        _ = client.pause(&foreign);
    }
    answered.map_err(|error| Error::kafka(format!("could not follow a rebalance: {error}")))
}

/// Leaves the group. Dropping the client would too, but polls in steps of 100 ms.
fn close(client: &GroupClient) {
    client.context().closing.store(true, Ordering::Relaxed);
    if let Some(Question { assigns, partitions }) = client.context().question.lock().take() {
        _ = group_client::answer(client, assigns, &list::of(&partitions));
    }
    if client.close_queue().is_ok() {
        while !client.closed() {
            client.poll(Duration::from_millis(5));
        }
    }
}
