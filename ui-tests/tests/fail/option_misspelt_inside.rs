use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", dlq(max_failure = 3))]
async fn bill() {}

fn main() {}
