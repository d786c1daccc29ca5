use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", share, transactional)]
async fn bill() {}

fn main() {}
