use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", rate_limit = "100")]
async fn bill() {}

fn main() {}
