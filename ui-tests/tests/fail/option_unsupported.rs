use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", share)]
async fn bill() {}

fn main() {}
