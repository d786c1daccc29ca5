use dekaf::prelude::*;

fn alert(_: Rebalance) {}

#[consumer(topics = ["orders"], group = "billing", on_assign = alert)]
async fn bill() {}

fn main() {}
