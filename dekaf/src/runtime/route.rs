//! Writes a failed record's copy, and has the last word when nothing takes the record.

use std::ops::ControlFlow;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use tracing::error;

use super::claim::{Ending, unless};
use super::consumer::Consumer;
use super::item::{Fate, Item};
use super::telemetry::Line;
use crate::contracts::copy::{Outgoing, Stamp};
use crate::contracts::publish::outputs::Packing;
use crate::words::error::{Error, ErrorKind};
use crate::words::failure::{Disposition, Failure, Stage};
use crate::words::text::{Escaped, spell};

#[derive(Clone, Copy)]
pub(super) enum Destination {
    Tier(usize),
    /// The retry topic that it is in, where a copy has all of its deliveries again.
    SameTier,
    DeadLetter,
}

impl Consumer {
    pub(super) fn topic_for(&self, item: &Item, destination: Destination) -> String {
        let (settings, source) = (&self.settings, &item.claim.role.source);
        match destination {
            Destination::Tier(tier) => settings.tier_topic(source, settings.tiers[tier]),
            Destination::SameTier => item.claim.partition.topic().into(),
            Destination::DeadLetter => settings.dead_letter_topic(source).unwrap_or_default(),
        }
    }

    /// Settles `item` once its copy is confirmed, and says whether it finished. A write that
    /// fails is tried again without calling the handler.
    pub(super) async fn route(
        self: Arc<Self>,
        mut item: Item,
        mut failure: Failure,
        destination: Destination,
    ) -> bool {
        let (stage, success) = match destination {
            Destination::Tier(_) | Destination::SameTier => (Stage::RetryTopic, Fate::Retried),
            Destination::DeadLetter => (Stage::DeadLetter, Fate::DeadLettered),
        };
        let claim = item.claim.clone();
        let claims = slice::from_ref(&claim);
        let fate = loop {
            let error = match unless(
                claims,
                Ending::Abandoned,
                self.write(&mut item, &failure, destination),
            )
            .await
            {
                None => break Fate::Left,
                Some(Ok(())) => break success,
                Some(Err(error)) => error,
            };
            (failure.stage, failure.routing_error) = (stage, Some(error));
            // The topic may have been deleted.
            self.replan.notify_one();
            self.hook(
                "on_routing_error",
                self.settings.functions.on_routing_error.as_ref(),
                &failure,
            )
            .await;
            let delay = match self.dispose(&mut item, &failure).await {
                ControlFlow::Continue(delay) => delay,
                ControlFlow::Break(fate) => break fate,
            };
            let patience =
                if claim.is_last_delivery() { Ending::Cancelled } else { Ending::Leaving };
            if unless(claims, patience, self.sleep(delay)).await.is_none() {
                break Fate::Left;
            }
        };
        self.settle(item, fate)
    }

    async fn write(
        &self,
        item: &mut Item,
        failure: &Failure,
        destination: Destination,
    ) -> Result<(), Error> {
        let (settings, record) = (&self.settings, failure.record());
        let from_tier = item.claim.role.tier.is_some();
        let stamp =
            Stamp { failure, group: &settings.group, from_tier, now: jiff::Timestamp::now() };
        #[cfg_attr(not(feature = "otel"), expect(unused_mut))]
        let mut headers = match destination {
            Destination::Tier(tier) => stamp.retry(tier, settings.tiers[tier]),
            Destination::SameTier => record.headers().0.to_vec(),
            Destination::DeadLetter => stamp.dead_letter(settings.dlq.details().error_message),
        };
        let topic = &self.topic_for(item, destination);
        #[cfg(feature = "otel")]
        let _span = {
            use crate::contracts::telemetry::otel;
            let span = otel::copy(topic, &item.trace);
            otel::carry(&span, &mut headers);
            span
        };
        let copy = Outgoing { topic, key: record.key(), value: record.value(), headers: &headers };
        if settings.transactional {
            item.refusal_by(topic).map_or(Ok(()), Err)?;
            let mut packing = Packing::default();
            packing.add_copy(copy);
            item.outputs.add(packing.seal(&self.outlet.backlog, false));
            return Ok(());
        }
        if self.copies_through_librdkafka() {
            self.cluster.write(copy).await
        } else {
            self.outlet.write(copy).await
        }
    }

    /// Carries out the disposition: either the wait before the next try, or the record's fate.
    pub(super) async fn dispose(
        &self,
        item: &mut Item,
        failure: &Failure,
    ) -> ControlFlow<Fate, Duration> {
        let disposition = match self.settings.disposition {
            Some(fixed) => fixed,
            None => self
                .hook("on_failure", self.settings.functions.on_failure.as_ref(), failure)
                .await
                .unwrap_or_default(),
        };
        // Stopping would release the record, and the broker would drop it.
        let must_keep = item.claim.is_last_delivery() && disposition != Disposition::Discard;
        let disposition = if must_keep { Disposition::Retry } else { disposition };
        let cause = match failure.routing_error() {
            Some(refusal) => format!(
                "its copy could not be written: {refusal}. It had failed with: {}",
                failure.error()
            ),
            None => failure.error().to_string(),
        };
        let (consumer, record, shown) = (self.name(), failure.record(), Escaped(&cause));
        match disposition {
            Disposition::Retry => {
                let delay = item.ladder.patience();
                if self.may_log(Line::Stuck) {
                    let (delay, cost) = (spell(delay), item.claim.cost_of_waiting());
                    error!(
                        consumer,
                        "{record} stays uncommitted and is tried again in {delay}{cost}: {shown}"
                    );
                }
                item.note_trouble(cause, true);
                return ControlFlow::Continue(delay);
            }
            Disposition::Discard => {
                return ControlFlow::Break(self.discard(item, &format!("`on_failure`: {shown}")));
            }
            Disposition::StopConsumer => {
                error!(consumer, "{record} stays uncommitted and stops this consumer: {shown}");
                self.has_given_up.store(true, std::sync::atomic::Ordering::Relaxed);
                self.want(false);
            }
            Disposition::Stop => {
                error!(consumer, "{record} stays uncommitted and stops the service: {shown}");
                let text =
                    format!("consumer `{consumer}` stopped the service at {record}: {shown}");
                self.commons.fail(Error::new(ErrorKind::Stopped, text));
            }
        }
        ControlFlow::Break(Fate::Left)
    }
}
