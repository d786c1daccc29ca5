use dekaf::prelude::*;

#[consumer(topics = "orders", group = "billing")]
async fn bill() {}

fn main() {}
