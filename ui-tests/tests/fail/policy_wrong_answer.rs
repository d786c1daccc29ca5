use dekaf::prelude::*;

fn again(_: &Failure) -> bool {
    true
}

#[consumer(topics = ["orders"], group = "billing", retry(policy = again))]
async fn bill() {}

fn main() {}
