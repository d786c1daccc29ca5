use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", concurrency = 0)]
async fn bill() {}

fn main() {}
