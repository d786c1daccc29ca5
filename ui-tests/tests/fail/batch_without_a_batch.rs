use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", batch(size = 10))]
async fn bill(_: &str) {}

fn main() {}
