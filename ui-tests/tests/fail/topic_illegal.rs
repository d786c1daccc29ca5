use dekaf::prelude::*;

#[consumer(topics = ["orders", "new orders"], group = "billing")]
async fn bill() {}

fn main() {}
