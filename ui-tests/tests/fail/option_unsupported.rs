use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", transactional)]
async fn bill() {}

fn main() {}
