use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing")]
async fn bill(_: &'static str) {}

fn main() {}
