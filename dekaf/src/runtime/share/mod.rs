//! One member's life in a share group. Each lease is a claim, so that lanes, workers and the
//! ladder treat it as they treat an assignment.

mod arrivals;
pub(super) mod joining;
pub(super) mod lease;
mod standstill;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use dekaf_wire::share::{LeaseId, ShareGroup, Worker};
use futures_util::StreamExt;
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use tokio::sync::{Notify, watch};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub(super) use self::arrivals::Suspects;
use self::arrivals::{Held, mourn_late};
use self::lease::Outbox;
use self::standstill::Standstills;
use super::claim::{Ending, Role};
use super::consumer::Consumer;
use super::plan::Plan;
use crate::clients::direct;
use crate::contracts::layer::BoxFuture;
use crate::decisions::appetite::Pace;
use crate::decisions::ward::MemberId;
use crate::words::credit::Account;
use crate::words::error::Error;
use crate::words::topic::TopicPartition;

const TICK: Duration = Duration::from_millis(250);
/// For a fetch that is in flight when the member is to leave.
const LANDING_LIMIT: Duration = Duration::from_secs(1);
const CLOSE_LIMIT: Duration = Duration::from_secs(5);

struct Session {
    id: MemberId,
    consumer: Arc<Consumer>,
    group: ShareGroup,
    worker: Worker,
    plans: watch::Receiver<Option<Plan>>,
    /// Kept after a topic has left the plan, since records of it may still arrive.
    roles: BTreeMap<String, Role>,
    assigned: BTreeSet<TopicPartition>,
    held: BTreeMap<LeaseId, Held>,
    /// Leases that were lost while calls ran. Until those have ended, nothing new starts, so
    /// that no record runs twice at once.
    lost: Vec<(Instant, Held)>,
    outbox: Outbox,
    /// Rung when a record finishes or a slot is freed.
    bell: Arc<Notify>,
    account: Arc<Account>,
    delivery_limit: u32,
    most_locks: u32,
    /// Whether it has had room, and no record, since the last look for standstills.
    is_starving: bool,
    next_look: BoxFuture<'static, Standstills>,
    standstills: Standstills,
    /// Hooks, which run one after another and before anything more is acquired.
    hooks: FuturesOrdered<BoxFuture<'static, ()>>,
    /// Each ends when its lease's records are all due.
    waiting_rooms: FuturesUnordered<BoxFuture<'static, LeaseId>>,
    began: Instant,
    pace: Pace,
    record_bytes: usize,
    takes_whole_batches: bool,
    /// How many records have just arrived in whole batches, and until when they are waited for.
    lingering: Option<(usize, Instant)>,
    /// When each complaint was last logged.
    complaints: BTreeMap<String, Instant>,
    is_joined: bool,
    is_stalled: bool,
    is_leaving: bool,
    /// The drain has begun, and would not wait for a new claim.
    is_draining: bool,
}

/// Runs one member until `stop` fires or its group refuses it, and then leaves the group.
pub(super) async fn run(
    consumer: Arc<Consumer>,
    plans: watch::Receiver<Option<Plan>>,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let stop = stop.clone();
    direct::beside_fetchers(async move {
        let Some(session) = stop.run_until_cancelled(Session::join(consumer, plans)).await else {
            return Ok(());
        };
        let mut session = session?;
        let result = session.serve(stop.cancelled(), |_| false).await;
        session.leave(result.is_ok()).await;
        result
    })
    .await?
}

impl Session {
    async fn join(
        consumer: Arc<Consumer>,
        mut plans: watch::Receiver<Option<Plan>>,
    ) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let group = direct::share_group(&consumer.cluster, &consumer.settings.group)?;
        let has_topics = |plan: &Option<Plan>| plan.iter().any(|plan| !plan.topics.is_empty());
        let plan = plans.wait_for(has_topics).await.ok().and_then(|plan| plan.clone());
        let terms = consumer.prepare(&group, &plan.unwrap_or_default()).await?;
        plans.mark_changed();

        let renew_every = consumer.settings.share.details().renew;
        let (roles, assigned, held, lost, outbox, hooks, waiting_rooms) = Default::default();
        let (pace, record_bytes, lingering, complaints) = Default::default();
        let mut session = Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            worker: Worker::new(group.clone(), terms.clone(), renew_every),
            group,
            bell: consumer.pool.add_bell(),
            account: consumer.pool.open_account(None),
            consumer,
            plans,
            roles,
            assigned,
            held,
            lost,
            outbox,
            delivery_limit: 0,
            most_locks: 0,
            is_starving: true,
            next_look: Box::pin(ready(Standstills::new())),
            standstills: Standstills::new(),
            hooks,
            waiting_rooms,
            began: Instant::now(),
            pace,
            record_bytes,
            takes_whole_batches: false,
            lingering,
            complaints,
            is_joined: false,
            is_stalled: false,
            is_leaving: false,
            is_draining: false,
        };
        session.heed(&terms);
        Ok(session)
    }

    /// Works until `end` completes or `is_done`.
    async fn serve(
        &mut self,
        end: impl Future<Output = ()>,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<(), Error> {
        let (mut end, mut ticks, mut soon) = (pin!(end), interval(TICK), pin!(sleep(TICK)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let look_again = self.turn();
            if is_done(self) {
                return Ok(());
            }
            look_again.into_iter().for_each(|at| soon.as_mut().reset(at.into()));
            let is_listening = self.worker.is_listening() || self.lingering.is_some();
            tokio::select! {
                () = &mut end => return Ok(()),
                () = self.worker.wait() => {}
                () = self.bell.notified(), if is_listening => {}
                () = &mut soon, if look_again.is_some() => {}
                Ok(()) = self.plans.changed(), if !self.is_leaving => self.follow_plan(),
                Some(()) = self.hooks.next() => {}
                Some(lease) = self.waiting_rooms.next() => self.end_wait(lease),
                found = &mut self.next_look => self.look_again(found),
                _ = ticks.tick() => self.keep_house(),
            }
            self.worker.events().into_iter().try_for_each(|event| self.on_event(event))?;
        }
    }

    fn follow_plan(&mut self) {
        let Plan { topics, .. } = self.plans.borrow_and_update().clone().unwrap_or_default();
        self.worker.subscribe(topics.keys().cloned().collect());
        self.roles.extend(topics.into_iter().map(|(name, (role, _))| (name, role)));
    }

    fn look_again(&mut self, found: Standstills) {
        let is_starving = std::mem::replace(&mut self.is_starving, true)
            && !self.consumer.settings.connection.is_embedded();
        let (consumer, group, most_locks) =
            (self.consumer.clone(), self.group.clone(), self.most_locks.into());
        self.standstills = if is_starving { found } else { Standstills::new() };
        let former = self.standstills.clone();
        self.next_look =
            Box::pin(standstill::look(consumer, group, former, most_locks, is_starving));
    }

    /// Finishes what runs, and releases the rest.
    async fn leave(mut self, gently: bool) {
        self.is_leaving = true;
        self.set_joined(false);
        self.worker.subscribe(Vec::new());
        self.give_up_the_unstarted();
        _ = self.serve(sleep(LANDING_LIMIT), |this| !this.worker.is_fetching()).await;

        self.is_draining = true;
        let all = self.held.values().chain(self.lost.iter().map(|(_, held)| held));
        let claims: Vec<_> = all.flat_map(|held| held.claims.iter().cloned()).collect();
        let consumer = self.consumer.clone();
        let mut winding_down = pin!(consumer.wind_down(&claims, gently));
        while self.serve(&mut winding_down, |_| false).await.is_err() {}

        self.on_assignment(BTreeSet::new());
        let closing = async {
            // Verdicts go first, since closing tells them only once.
            let is_done = |this: &Self| this.worker.is_calm() && this.is_idle();
            _ = self.serve(sleep(CLOSE_LIMIT / 2), is_done).await;
            let limit = self.delivery_limit;
            let late = |acquired| mourn_late(&consumer, &acquired, limit);
            tokio::join!(self.worker.close(late), self.hooks.by_ref().for_each(ready));
        };
        if timeout(CLOSE_LIMIT, closing).await.is_err() && !self.worker.is_calm() {
            warn!(
                consumer = consumer.name(),
                "Kafka did not confirm the last records, so they may be delivered again"
            );
        }
    }

    fn is_idle(&self) -> bool {
        self.held.values().all(|held| held.is_idle(&self.consumer))
    }

    fn set_joined(&mut self, joined: bool) {
        if std::mem::replace(&mut self.is_joined, joined) != joined {
            self.consumer.count_member(joined);
        }
    }

    fn set_stalled(&mut self, stalled: bool) {
        match (std::mem::replace(&mut self.is_stalled, stalled), stalled) {
            (false, true) => self.consumer.sharing.lock().stalled += 1,
            (true, false) => self.consumer.sharing.lock().stalled -= 1,
            _ => {}
        }
    }
}

/// However a session ends, nothing goes on running for its claims.
impl Drop for Session {
    fn drop(&mut self) {
        self.set_joined(false);
        self.set_stalled(false);
        self.consumer.commons.suspects.lock().leave(self.id);
        self.consumer.pool.remove_bell(&self.bell);
        self.consumer.sharing.lock().assigned.remove(&self.id);
        self.held.values().for_each(|held| held.mourn(&self.consumer, "its member left"));
        for held in self.held.values().chain(self.lost.iter().map(|(_, held)| held)) {
            held.end(&self.consumer, Ending::Abandoned);
            held.forget(&self.consumer);
        }
    }
}

/// What a share consumer's members tell its status.
#[derive(Default)]
pub(crate) struct Sharing {
    /// How many of them cannot fetch.
    pub(super) stalled: usize,
    pub(super) assigned: BTreeMap<MemberId, BTreeSet<TopicPartition>>,
    /// The whole group's, at the last look.
    pub(super) lags: BTreeMap<TopicPartition, u64>,
    /// For each partition, how many offsets the broker has confirmed as finished.
    pub finished: BTreeMap<TopicPartition, i64>,
}
