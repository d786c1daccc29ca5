//! One member of a share group: its connections, and the I/O that its machine asks for.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ShareFetchRequest;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep_until;
use tracing::debug;

use super::group::{ShareGroup, Terms};
use super::machine::{Machine, Request, Response};
use super::membership::{Membership, View};
use super::{Acquired, Appetite, LeaseId, ShareEvent, Verdict};
use crate::connection::text;
use crate::connection::{Connection, Connector};
use crate::error::Error;
use crate::fetch::unwound;

/// Refusing an answer would cost each of its records a delivery, and in the end skip them. Brokers
/// take no batch of even half this size by default.
const LARGEST_ANSWER: usize = 256 << 20;

type Answer = (Arc<str>, Result<(Response, Connection), Error>);

/// A member of a share group. Its owner calls [`send`](Self::send), [`wait`](Self::wait) and
/// [`events`](Self::events) in turn, inside a tokio runtime.
///
/// Dropping it closes its connections, which releases its records.
pub struct Worker {
    group: ShareGroup,
    machine: Machine,
    /// A share session lives and dies with its connection.
    idle: HashMap<Arc<str>, Connection>,
    busy: JoinSet<Answer>,
    alarm: Option<Instant>,
    topics: watch::Sender<Vec<String>>,
    refresh: Arc<Notify>,
    view: watch::Receiver<View>,
    terms: Terms,
    membership: JoinSet<()>,
}

impl Worker {
    /// It joins once it has subscribed. A lock is renewed after `renew_every`, or after a third
    /// of its duration if that is sooner.
    pub fn new(group: ShareGroup, terms: Terms, renew_every: Duration) -> Self {
        // Sixteen random bytes in base64, whose last digit holds only two bits.
        let mut rng = fastrand::Rng::with_seed(RandomState::new().hash_one(()));
        let member = text(&(0..21).map(|_| rng.alphanumeric()).chain(['A']).collect::<String>());
        let config = group.connector.config().clone();
        let mut machine = Machine::new(config, group.id.clone(), member.clone(), renew_every);
        machine.may_renew = terms.may_renew();

        let (topics, viewed): (watch::Sender<_>, watch::Sender<_>) = Default::default();
        let (refresh, view) = (Arc::new(Notify::new()), viewed.subscribe());
        let (idle, busy, alarm, mut membership): (_, _, _, JoinSet<_>) = Default::default();
        let own = Membership {
            group: group.clone(),
            member,
            topics: topics.subscribe(),
            refresh: refresh.clone(),
            view: viewed,
        };
        membership.spawn(own.run());
        Self { group, machine, idle, busy, alarm, topics, refresh, view, terms, membership }
    }

    /// Replaces the subscription. With no topics its partitions go to other members, and its
    /// leases stay.
    pub fn subscribe(&self, topics: Vec<String>) {
        self.topics.send_if_modified(|known| std::mem::replace(known, topics) != *known);
    }

    /// Gives `verdict` to those of `offsets` that the lease holds and that have none yet.
    pub fn decide(&mut self, lease: LeaseId, offsets: Range<i64>, verdict: Verdict) {
        self.machine.decide(lease, offsets, verdict);
    }

    /// Sends what is due. Partitions that are `held_back` are not fetched.
    pub fn send(&mut self, appetite: Appetite, held_back: impl Fn(&str, i32) -> bool) {
        let held_back = |topic: &str, at| !self.group.is_on_mock && held_back(topic, at);
        let (asks, alarm) = self.machine.plan(Instant::now(), appetite, held_back);
        self.alarm = alarm;
        for (broker, request) in asks {
            let (kept, connector) = (self.idle.remove(&broker), self.group.connector.clone());
            self.busy.spawn(async move {
                let answer = send(&connector, &broker, kept, request).await;
                (broker, answer)
            });
        }
        if std::mem::take(&mut self.machine.wants_metadata) {
            self.refresh.notify_one();
        }
    }

    /// Waits until there may be something to tell or to send. It may be cancelled without loss.
    pub async fn wait(&mut self) {
        if self.machine.has_events() {
            return;
        }
        let ring = async {
            match self.alarm {
                Some(at) => sleep_until(at.into()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            Some(joined) = self.busy.join_next() => {
                let Some((broker, answer)) = unwound(joined) else { return };
                let answer = answer.inspect_err(|error| {
                    debug!(error = ?error.to_string(), "a share request failed");
                });
                let (answer, connection) = match answer {
                    Ok((response, connection)) => (Ok(response), Some(connection)),
                    Err(error) => (Err(error), None),
                };
                let lives_on = self.machine.answer(&broker, answer, Instant::now());
                self.idle.extend(connection.filter(|_| lives_on).map(|kept| (broker, kept)));
            }
            Ok(()) = self.view.changed() => self.follow(),
            Some(joined) = self.membership.join_next() => unwound(joined).unwrap_or_default(),
            () = ring => {}
        }
    }

    fn follow(&mut self) {
        let View { partitions, terms, failure, .. } = self.view.borrow_and_update().clone();
        if let Some(terms) = terms.filter(|terms| *terms != self.terms) {
            (self.machine.may_renew, self.terms) = (terms.may_renew(), terms.clone());
            self.machine.tell(ShareEvent::Terms(terms));
        }
        self.machine.assign(partitions, Instant::now());
        failure.into_iter().for_each(|error| self.machine.tell(ShareEvent::Failed(error)));
    }

    /// What has happened since the last call, in order.
    pub fn events(&mut self) -> Vec<ShareEvent> {
        self.machine.take_events()
    }

    /// Whether a fetch is in flight.
    pub fn is_fetching(&self) -> bool {
        self.machine.is_fetching()
    }

    /// Whether no fetch is in flight, and every verdict is confirmed.
    pub fn is_calm(&self) -> bool {
        self.machine.is_calm()
    }

    /// Whether a new verdict or more appetite could be acted on before the next answer.
    pub fn is_listening(&self) -> bool {
        self.machine.has_idle_session()
    }

    /// Whether the group and every broker that has given records can renew a lock.
    pub fn can_renew(&self) -> bool {
        self.machine.can_renew()
    }

    /// How long a fetch from a backlog takes.
    pub fn round_trip(&self) -> Duration {
        self.machine.round_trip
    }

    /// What keeps it from its group or from a partition, unless that is routine and recent.
    pub fn trouble(&self) -> Option<String> {
        self.machine.trouble(Instant::now()).or_else(|| self.view.borrow().trouble.clone())
    }

    /// Tells every verdict, releases all else, ends the sessions and leaves the group. Records
    /// that still arrive are released too, and shown to `late`.
    pub async fn close(&mut self, mut late: impl FnMut(Acquired)) {
        self.machine.close();
        loop {
            self.send(Appetite::default(), |_, _| true);
            if self.machine.is_closed() {
                break;
            }
            for event in self.events() {
                if let ShareEvent::Acquired(acquired) = event {
                    late(acquired);
                }
            }
            self.wait().await;
        }
        // The membership ends when nobody can change its subscription any more.
        self.topics = watch::Sender::default();
        self.membership.join_next().await;
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Worker({:?})", self.group.id)
    }
}

/// Never tries a second connection, since the session would not be there.
async fn send(
    connector: &Connector,
    broker: &str,
    kept: Option<Connection>,
    request: Request,
) -> Result<(Response, Connection), Error> {
    let mut connection = match kept {
        Some(connection) => connection,
        None => Box::pin(connector.connect(broker)).await?,
    };
    connection.frame_limit = connection.frame_limit.max(LARGEST_ANSWER);
    let response = match request {
        Request::Acknowledge(request) => {
            Response::Acknowledge(connection.send(&request, 1..=2, Duration::ZERO).await?.0)
        }
        Request::Fetch(mut request) => {
            let is_recent = connection.version::<ShareFetchRequest>(1..=2)? >= 2;
            request.share_acquire_mode *= i8::from(is_recent);
            let wait = Duration::from_millis(request.max_wait_ms as u64);
            let (response, size) = connection.send(&request, 1..=2, wait).await?;
            Response::Fetch(response, size, is_recent)
        }
    };
    Ok((response, connection))
}
