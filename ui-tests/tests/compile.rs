//! The compiler's messages are part of the API: one mistake gives one, on the user's own tokens.
//!
//! After a change, `TRYBUILD=overwrite cargo test -p dekaf-ui-tests` rewrites them for review.

#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("tests/fail/*.rs");
}

#[test]
fn one_mistake_gives_one_message() {
    let mut cases = 0;
    for file in std::fs::read_dir("tests/fail").unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().is_some_and(|extension| extension == "stderr") {
            let text = std::fs::read_to_string(&file).unwrap();
            assert_eq!(
                text.lines().filter(|line| line.starts_with("error")).count(),
                1,
                "{file:?}"
            );
            cases += 1;
        }
    }
    assert!(cases >= 25);
}
