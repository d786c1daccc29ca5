//! Keeps one consumer running for as long as it is wanted, whatever happens to its clients.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::consumer::{Consumer, Duty};
use super::plan::{Plan, keep_planning};
use super::{session, share};
use crate::decisions::ladder::Backoff;
use crate::words::error::Error;
use crate::words::text::spell;

/// What a stop may take beyond its drain. The promise is 8 s.
pub(super) const AFTER_DRAIN: Duration = Duration::from_millis(7_500);
/// A session that lasted this long was healthy, so the backoff starts over.
const HEALTHY: Duration = Duration::from_secs(60);

pub(super) async fn supervise(consumer: Arc<Consumer>) {
    let (shutdown, mut duty) = (&consumer.commons.shutdown, consumer.duty.subscribe());
    while shutdown.run_until_cancelled(duty.wait_for(|duty| duty.wanted)).await.map(drop).is_some()
    {
        let begin = |duty: &mut Duty| {
            duty.active = duty.wanted;
            duty.active
        };
        if !consumer.duty.send_if_modified(begin) {
            continue;
        }
        let stop = shutdown.child_token();
        let overrun = async {
            stop.run_until_cancelled(duty.wait_for(|duty| duty.stopping)).await;
            stop.cancel();
            let hurry = &consumer.commons.hurry;
            hurry.run_until_cancelled(sleep(consumer.settings.shutdown_timeout)).await;
            sleep(AFTER_DRAIN).await;
        };
        tokio::select! {
            () = run(&consumer, &stop) => {}
            () = overrun => warn!(consumer = consumer.name(), "stopped without an answer from Kafka; what finished since the last commit may be delivered again"),
        }
        consumer.duty.send_modify(|duty| (duty.active, duty.stopping) = (false, false));
    }
    consumer.want(false);
}

/// Returns once `stop` has fired and every instance has left.
async fn run(consumer: &Arc<Consumer>, stop: &CancellationToken) {
    let plans = watch::Sender::new(None);
    let planning = async {
        if let Some(error) = stop.run_until_cancelled(keep_planning(consumer, &plans)).await {
            give_up(consumer, error);
        }
    };
    let instances = (0..consumer.settings.instances)
        .map(|instance| keep_in_group(consumer, instance, &plans, stop));
    tokio::join!(planning, join_all(instances));
}

async fn keep_in_group(
    consumer: &Arc<Consumer>,
    instance: usize,
    plans: &watch::Sender<Option<Plan>>,
    stop: &CancellationToken,
) {
    let mut failures = 0;
    while !stop.is_cancelled() {
        let began = Instant::now();
        let result = match consumer.settings.is_share() {
            true => share::run(consumer.clone(), plans.subscribe(), stop).await,
            false => session::run(consumer.clone(), instance, plans.subscribe(), stop).await,
        };
        let Err(error) = result else { return };
        if consumer.cannot_start(&error) {
            return give_up(consumer, error);
        }
        failures = if began.elapsed() > HEALTHY { 1 } else { failures + 1 };
        let delay = Backoff::PATIENT.nth(failures);
        error!(consumer = consumer.name(), "restarting in {}: {error}", spell(delay));
        consumer.pool.count(|counts| counts.restarts += 1);
        stop.run_until_cancelled(sleep(delay)).await;
    }
}

fn give_up(consumer: &Consumer, error: Error) {
    consumer.commons.fail(error.within(format_args!("consumer `{}`", consumer.name())));
}
