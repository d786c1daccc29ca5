//! One consumer: what its sessions, workers and the handle share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::claim::Claim;
use super::fetchers::Fetching;
use super::gates::Circuit;
use super::pool::Pool;
use super::publish::outlet::Outlet;
use super::service::Commons;
use super::share::Sharing;
use super::telemetry::Telemetry;
use crate::clients::rdkafka::Cluster;
use crate::contracts::config::settings::Settings;
use crate::contracts::context::Surroundings;
use crate::contracts::idempotency::{AnyStore, KeyFunction};
use crate::contracts::publish::reply::ReplyTo;
use crate::contracts::telemetry::are_spans_wanted;
use crate::contracts::wrapped::Wrapping;
use crate::decisions::rate::Rate;
use crate::words::error::Error;
use crate::words::text::unique_id;

/// Whether a consumer should be in its group, and whether its supervisor has acted on that.
#[derive(Clone, Copy)]
pub(crate) struct Duty {
    pub wanted: bool,
    pub active: bool,
    /// A stop was asked for. It is carried out even if a start follows at once, since the stop
    /// may have left a record that only a new assignment brings back.
    pub stopping: bool,
}

pub(crate) struct Consumer {
    pub settings: Arc<Settings>,
    pub cluster: Arc<Cluster>,
    pub duty: watch::Sender<Duty>,
    /// Asks for a fresh look at the topics.
    pub replan: Notify,
    pub outlet: Arc<Outlet>,
    pub sharing: Mutex<Sharing>,
    pub(super) commons: Arc<Commons>,
    pub(super) pool: Pool,
    pub telemetry: Telemetry,
    pub(super) fetching: Fetching,
    pub(super) circuit: Option<Circuit>,
    pub(super) rate: Option<Mutex<Rate>>,
    pub(super) idempotency: Option<(KeyFunction, Arc<dyn AnyStore>)>,
    /// Whether a call has no gates to pass, so that the hot path may be used.
    pub(super) plain: bool,
    /// Whether its calls get a ledger.
    pub(super) publishes: bool,
    /// A transaction has it alone while it takes its outputs and offsets.
    pub(super) cut: RwLock<()>,
    /// Tells its transactional ids from those of any other process.
    pub(super) incarnation: String,
    /// How many of its instances are in the group.
    pub(super) joined: AtomicUsize,
    pub(super) has_all_topics: AtomicBool,
    /// `on_failure` has stopped it.
    pub(super) has_given_up: AtomicBool,
    /// Until it has first joined, an error that no restart can cure ends the service.
    pub(super) starting_up: AtomicBool,
    /// Until its first assignment. Commits that vanish later went with a deleted topic, and
    /// `start` must not skip what the new one holds.
    pub(super) may_be_new: AtomicBool,
}

impl Consumer {
    pub(super) fn new(
        settings: Arc<Settings>,
        commons: Arc<Commons>,
        cluster: Arc<Cluster>,
    ) -> Result<Arc<Self>, Error> {
        let missing = |error| Error::config(format!("{} has {error}", settings.title()));
        let mut needs = settings.functions.needs.clone();
        (settings.handler.needs)(&mut needs);
        needs.check(&commons.states).map_err(missing)?;
        if needs.replies && settings.reply_to.is_none() {
            let text = format!("{} returns a `Reply`, so it needs a `reply_to`", settings.title());
            return Err(Error::config(text));
        }
        let publishes = needs.publishes || settings.reply_to.is_some() || settings.transactional;
        let outlet = Outlet::new(&settings, cluster.clone(), commons.runtime.clone())?;
        if let Err(error) = &outlet.writer
            && publishes
        {
            return Err(error.clone().within(format_args!("{} cannot publish", settings.title())));
        }
        if needs.schemas && outlet.schemas.is_none() {
            let text =
                format!("{} reads schemas, so it needs a `schema_registry.url`", settings.title());
            return Err(Error::config(text));
        }
        let idempotency = settings.idempotent.get().and(settings.functions.idempotency.as_ref());
        let idempotency = idempotency.map(|(key, find)| Ok((key.clone(), find(&commons.states)?)));
        let idempotency = idempotency.transpose().map_err(missing)?;

        let circuit = settings.breaker.get().copied().map(Circuit::new);
        let rate = settings.rate_limit.map(|interval| Mutex::new(Rate::new(interval)));
        Ok(Arc::new(Self {
            publishes,
            outlet,
            cut: RwLock::new(()),
            incarnation: unique_id(),
            plain: idempotency.is_none()
                && !matches!(settings.reply_to, Some(ReplyTo::Header(_)))
                && circuit.is_none()
                && rate.is_none(),
            duty: watch::Sender::new(Duty {
                wanted: settings.auto_start,
                active: false,
                stopping: false,
            }),
            replan: Notify::new(),
            sharing: Mutex::default(),
            fetching: Fetching::default(),
            telemetry: Telemetry::default(),
            pool: Pool::new(&settings),
            joined: AtomicUsize::new(0),
            has_all_topics: AtomicBool::new(false),
            has_given_up: AtomicBool::new(false),
            starting_up: AtomicBool::new(settings.auto_start),
            may_be_new: AtomicBool::new(true),
            settings,
            cluster,
            commons,
            circuit,
            rate,
            idempotency,
        }))
    }

    pub(super) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(super) fn surroundings<'r>(&'r self, cancel: &'r CancellationToken) -> Surroundings<'r> {
        Surroundings::new(self.name(), &self.commons.states, cancel, self.outlet.schemas.as_ref())
    }

    pub(super) fn wrapping(&self) -> Wrapping<'_> {
        let (Settings { handler, timeout, .. }, layers) = (&*self.settings, &self.commons.layers);
        Wrapping { handler, layers, timeout: *timeout, has_spans: are_spans_wanted() }
    }

    /// Whether the hot path may be used for the claim's records now.
    pub(super) fn is_plain_for(&self, claim: &Claim) -> bool {
        let is_judged = || claim.transaction.is_some() && !claim.verdicts.lock().is_empty();
        self.plain && claim.role.tier.is_none() && !is_judged() && !self.telemetry.may_trace()
    }

    pub(crate) fn want(&self, running: bool) {
        self.has_given_up.fetch_and(!running, Ordering::Relaxed);
        self.duty.send_modify(|duty| {
            duty.wanted = running;
            duty.stopping |= !running && duty.active;
        });
    }

    /// Notes that one of its instances has joined the group, or has left it.
    pub(super) fn count_member(&self, has_joined: bool) {
        if has_joined {
            self.joined.fetch_add(1, Ordering::Relaxed);
            self.starting_up.store(false, Ordering::Relaxed);
        } else {
            self.joined.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Lets a delay of the failure ladder pass.
    pub(super) async fn sleep(&self, delay: Duration) {
        match delay {
            Duration::ZERO => tokio::task::yield_now().await,
            _ if self.commons.skip_delays => tokio::time::sleep(Duration::from_millis(1)).await,
            _ => tokio::time::sleep(delay).await,
        }
    }
}
