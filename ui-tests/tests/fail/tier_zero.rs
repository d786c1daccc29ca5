use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", retry_topics = ["5s", "0s"])]
async fn bill() {}

fn main() {}
