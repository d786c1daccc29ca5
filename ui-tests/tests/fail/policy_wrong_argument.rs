use dekaf::prelude::*;

fn keep(_: Failure) -> bool {
    true
}

#[consumer(topics = ["orders"], group = "billing", dlq(policy = keep))]
async fn bill() {}

fn main() {}
