//! Tests of dekaf through its public API.
