use dekaf::prelude::*;

async fn decide(_: Failure) {}

#[consumer(topics = ["orders"], group = "billing", on_failure = decide)]
async fn bill() {}

fn main() {}
