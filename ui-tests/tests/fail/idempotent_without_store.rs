use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", idempotent(key = id))]
async fn bill() {}

fn main() {}
