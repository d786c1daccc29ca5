use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing")]
async fn bill(_: impl AsRef<str>) {}

fn main() {}
