use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", start = "yesterday")]
async fn bill() {}

fn main() {}
