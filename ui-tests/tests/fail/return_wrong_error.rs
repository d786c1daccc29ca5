use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing")]
async fn bill() -> Result<(), u8> {
    Ok(())
}

fn main() {}
