use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", order = "key")]
async fn bill() {}

fn main() {}
