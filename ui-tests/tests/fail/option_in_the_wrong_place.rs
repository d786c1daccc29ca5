use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", max_failures = 3)]
async fn bill() {}

fn main() {}
