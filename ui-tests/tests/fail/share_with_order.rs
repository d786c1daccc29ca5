use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", share, order = key)]
async fn bill() {}

fn main() {}
