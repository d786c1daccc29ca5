use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", transactional, order = key)]
async fn bill() {}

fn main() {}
