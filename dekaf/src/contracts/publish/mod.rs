//! Publishing from handlers and from the handle.

pub(crate) mod encode;
pub(crate) mod ledger;
pub(crate) mod message;
pub(crate) mod outputs;
pub(crate) mod producer;
pub(crate) mod reply;
