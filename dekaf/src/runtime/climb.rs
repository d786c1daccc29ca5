//! Takes one record down the failure ladder, doing what the ladder decides.

use std::ops::ControlFlow;
use std::slice;
use std::time::Duration;

use tracing::warn;

use super::claim::{Ending, unless};
use super::consumer::Consumer;
use super::hooks::Policies;
use super::item::{Fate, Item};
use super::route::Destination;
use super::telemetry::Line;
use super::worker::Worker;
use crate::decisions::ladder::{Rungs, Step};
use crate::words::failure::Failure;
use crate::words::outcome::Outcome;
use crate::words::text::{Escaped, spell};

/// How long `Ack::Release` holds a record back.
pub(super) const RELEASE_DELAY: Duration = Duration::from_secs(1);

impl Worker {
    /// Follows `item` until its lane may move on, which gives `true`, or it is left.
    /// `outcome` is that of a first call, if one was made.
    pub(super) async fn climb(&mut self, mut item: Item, mut outcome: Option<Outcome>) -> bool {
        let fate = 'ladder: loop {
            if outcome.is_none() {
                outcome = self.attempt(slice::from_mut(&mut item)).await;
            }
            let delay = match outcome.take() {
                None => break Fate::Left,
                Some(Outcome::Accepted) => break Fate::Accepted,
                Some(Outcome::Discarded) => break self.consumer.discard(&item, "the handler"),
                Some(Outcome::Each(mut only)) => {
                    outcome = only.pop();
                    continue;
                }
                Some(Outcome::Released | Outcome::Untried) => {
                    item.note_trouble("the handler released it".into(), false);
                    RELEASE_DELAY
                }
                Some(Outcome::Failed(_)) if item.claim.is(Ending::Cancelled) => break Fate::Left,
                Some(Outcome::Failed(fault)) => 'next: {
                    let failure = item.fail(&self.consumer, fault);
                    let destination =
                        match Box::pin(self.consumer.next_step(&mut item, &failure)).await {
                            Step::Retry(delay) => break 'next delay,
                            Step::Dispose => {
                                match Box::pin(self.consumer.dispose(&mut item, &failure)).await {
                                    ControlFlow::Continue(delay) => break 'next delay,
                                    ControlFlow::Break(fate) => break 'ladder fate,
                                }
                            }
                            Step::Tier(tier) => Destination::Tier(tier),
                            Step::DeadLetter => Destination::DeadLetter,
                        };
                    return Box::pin(self.send_on(item, failure, destination)).await;
                }
            };
            if self.wait(slice::from_mut(&mut item), delay).await.is_none() {
                break Fate::Left;
            }
        };
        self.consumer.settle(item, fate)
    }

    /// A retry topic gives up the record's order, so the lane need not wait for such a write.
    /// It must wait for a dead letter: if that is refused, the record will be called again.
    async fn send_on(
        &mut self,
        mut item: Item,
        failure: Failure,
        destination: Destination,
    ) -> bool {
        let consumer = self.consumer.clone();
        let keeps_order =
            matches!(destination, Destination::DeadLetter) && item.claim.role.tier.is_none();
        if item.claim.transaction.is_some() {
            return consumer.route(item, failure, destination).await;
        }
        if keeps_order {
            self.step_aside(slice::from_mut(&mut item));
            return consumer.route(item, failure, destination).await;
        }
        let writes = consumer.pool.writes.clone();
        let mut permit = writes.clone().try_acquire_owned().ok();
        if permit.is_none() {
            self.step_aside(slice::from_mut(&mut item));
            let waiting =
                unless(slice::from_ref(&item.claim), Ending::Halted, writes.acquire_owned());
            permit = waiting.await.and_then(Result::ok);
        }
        let Some(permit) = permit else { return consumer.settle(item, Fate::Left) };
        item.slice = item.slice.copy_out();
        self.consumer.commons.runtime.spawn(async move {
            consumer.route(item, failure, destination).await;
            drop(permit);
        });
        true
    }
}

impl Consumer {
    pub(super) fn discard(&self, item: &Item, by: &str) -> Fate {
        if self.may_log(Line::Failed) {
            warn!(consumer = self.name(), "{} was discarded by {by}", item.record());
        }
        Fate::Discarded
    }

    /// Tells `on_error` of a failure, and counts it.
    pub(super) async fn report(&self, failure: &Failure) {
        self.pool.count(|counts| counts.failures += 1);
        self.hook("on_error", self.settings.functions.on_error.as_ref(), failure).await;
    }

    async fn next_step(&self, item: &mut Item, failure: &Failure) -> Step {
        self.report(failure).await;
        let settings = &self.settings;
        let needed = |max_failures| if settings.tiers.is_empty() { max_failures } else { 1 };
        let rungs = Rungs {
            in_place: settings.in_place(),
            next_tier: item.next_tier,
            dead_letter_after: settings.dlq.get().map(|dlq| needed(dlq.max_failures)),
        };
        let step = item.ladder.next(rungs, failure.fault.1, &mut Policies(self, failure));
        let next = || match step {
            Step::Retry(delay) => format!("trying again in {}", spell(delay)),
            Step::Tier(tier) => {
                format!("sending it to {}", self.topic_for(item, Destination::Tier(tier)))
            }
            _ => format!("sending it to {}", self.topic_for(item, Destination::DeadLetter)),
        };
        // The disposition logs its own decision.
        if step != Step::Dispose && self.may_log(Line::Failed) {
            let (record, cause) = (failure.record(), Escaped(failure.error()));
            warn!(
                consumer = self.name(),
                "{record} failed on attempt {}, {}: {cause}",
                record.attempt(),
                next()
            );
        }
        step
    }
}
