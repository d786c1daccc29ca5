use dekaf::prelude::*;

async fn alert(_: String) {}

#[consumer(topics = ["orders"], group = "billing", on_error = alert)]
async fn bill() {}

fn main() {}
