//! The vocabulary that every other tier shares: records, runs, outcomes and errors.

pub(crate) mod credit;
pub(crate) mod error;
pub(crate) mod failure;
pub(crate) mod headers;
pub(crate) mod outcome;
pub(crate) mod record;
pub(crate) mod run;
pub(crate) mod text;
pub(crate) mod topic;
