use dekaf::prelude::*;

#[consumer(topic = "orders", group = "billing")]
async fn bill() {}

fn main() {}
