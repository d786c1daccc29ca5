use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", pattern = "orders.*")]
async fn bill() {}

fn main() {}
