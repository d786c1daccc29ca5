use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", retry(attempts = 3, delay = "1s", backoff = "1s"))]
async fn bill() {}

fn main() {}
