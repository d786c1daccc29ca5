use dekaf::prelude::*;

async fn alert(_: Failure, _: u8) {}

#[consumer(topics = ["orders"], group = "billing", on_error = alert)]
async fn bill() {}

fn main() {}
