#[dekaf::handler(topics = ["orders"], group = "billing")]
async fn bill() {}

fn main() {}
