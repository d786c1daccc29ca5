use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", group = "again")]
async fn bill() {}

fn main() {}
