use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing")]
async fn bill(_: Batch<&str>, _: Key<&str>) {}

fn main() {}
