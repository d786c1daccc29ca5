//! What calls publish: how it leaves, how their records wait for it, and transactions.

mod calls;
pub(super) mod confirm;
pub(crate) mod outlet;
mod requests;
mod transacting;
pub(super) mod transaction;
pub(super) mod verdict;
