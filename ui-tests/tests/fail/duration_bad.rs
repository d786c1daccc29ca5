use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", retry(attempts = 3, delay = "5 secnds"))]
async fn bill() {}

fn main() {}
