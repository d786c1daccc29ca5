use dekaf::prelude::*;

#[consumer(topics = ["orders"])]
async fn bill() {}

fn main() {}
