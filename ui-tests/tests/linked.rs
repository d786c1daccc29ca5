//! Consumers in another crate run once that crate is linked.

use dekaf_ui_tests as _;

#[tokio::test]
async fn every_odd_consumer_registers_and_is_configured_well() {
    let harness = dekaf::testing::Harness::start(
        dekaf::run().state(0_u8).state(dekaf::idempotency::MemoryStore::new(1)),
    )
    .await;
    let names: Vec<_> =
        harness.handle().status().consumers.into_iter().map(|consumer| consumer.name).collect();
    let expected = [
        "all_options",
        "borrows",
        "from_a_macro",
        "inner",
        "loop",
        "named",
        "not_shared",
        "off",
        "old",
        "patterns",
        "shadowed",
        "shared",
    ];
    assert_eq!(names, expected);
    harness.handle().ready().await.unwrap();
}
