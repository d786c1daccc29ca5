use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", kafka(fetch.min.bytes = "1"))]
async fn bill() {}

fn main() {}
