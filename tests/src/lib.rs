//! What the test suites share: a handler that obeys its records, a journal of its calls, and
//! ways to run it in this process or in another.

pub mod command;
#[cfg(feature = "real")]
pub mod database;
pub mod journal;
pub mod logs;
pub mod process;
pub mod reader;
pub mod scene;
pub mod script;
pub mod shop;

/// This page of the manual is compiled here, where its features are on.
#[cfg(doctest)]
#[doc = include_str!("../../docs/schemas.md")]
struct Schemas;

/// Waits for a condition, and fails the test with it after 60 s or the given seconds.
#[macro_export]
macro_rules! eventually {
    ($condition:expr) => {
        $crate::eventually!(60, $condition)
    };
    ($seconds:expr, $condition:expr) => {
        assert!(
            ::dekaf_servers::wait_until($seconds, || $condition),
            "never came true: {}",
            stringify!($condition)
        )
    };
}
