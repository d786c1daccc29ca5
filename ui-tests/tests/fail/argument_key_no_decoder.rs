use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing")]
async fn bill(_: Key<u64>) {}

fn main() {}
