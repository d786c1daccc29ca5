use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", retry(delay = "1s"))]
async fn bill() {}

fn main() {}
