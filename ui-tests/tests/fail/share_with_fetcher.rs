use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", share, fetcher = librdkafka)]
async fn bill() {}

fn main() {}
