//! Without `use`, the linker leaves another crate's consumers out.

#[tokio::test]
async fn a_program_with_no_consumer_is_told_how_to_link_them() {
    let error = dekaf::run().await.unwrap_err().to_string();
    assert!(
        error.contains("there is no consumer to run") && error.contains("use that_crate as _;")
    );
}
