//! A handler and its tests: `cargo test --example tested`.

use dekaf::prelude::*;

#[derive(serde::Deserialize)]
struct Order {
    cents: u64,
}

struct Bank {
    limit: u64,
}

#[consumer(
    topics = ["orders"],
    group = "billing",
    retry(attempts = 3, backoff = "1s"),
    retry_topics = ["5m", "5m"],
    dlq
)]
async fn bill(Json(order): Json<Order>, State(bank): State<Bank>) -> anyhow::Result<()> {
    anyhow::ensure!(order.cents <= bank.limit, "the bank declined");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), dekaf::Error> {
    dekaf::run().state(Bank { limit: 10_000 }).await
}

#[cfg(test)]
mod tests {
    use dekaf::testing::Harness;

    use super::*;

    #[tokio::test]
    async fn the_handler_is_an_ordinary_function() {
        assert!(bill(Json(Order { cents: 5 }), State::new(Bank { limit: 5 })).await.is_ok());
        assert!(bill(Json(Order { cents: 6 }), State::new(Bank { limit: 5 })).await.is_err());
    }

    #[tokio::test]
    async fn a_declined_order_goes_through_both_tiers_to_the_dead_letters() {
        let harness = Harness::start(dekaf::run().only(["bill"]).state(Bank { limit: 5 })).await;
        harness.send("orders", r#"{"cents": 6}"#).await;
        harness.settled().await;

        assert_eq!(harness.published("orders-billing-retry-5m").await.len(), 2);
        let dead = harness.dead_letters().await;
        assert_eq!(dead[0].record().headers().get_str("dlq.failure.count"), Some("9"));
    }
}
