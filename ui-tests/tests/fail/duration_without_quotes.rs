use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", timeout = 30)]
async fn bill() {}

fn main() {}
