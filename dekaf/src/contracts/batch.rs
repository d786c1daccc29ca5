use std::ops::Deref;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use super::context::{Context, Needs};
use super::extract::{FromRecord, Rejection, Shape, from_record};
use crate::words::outcome::{Fault, Outcome};
use crate::words::record::Record;

/// Several records, each extracted as a `T`. A tuple of arguments is a `T` too.
///
/// Records that cannot be extracted leave before the call. The handler answers for all the
/// others at once, or for each with a `Vec<Ack>`.
///
/// ```
/// # use dekaf::prelude::*;
/// #[consumer(topics = ["clicks"], group = "warehouse", batch(size = 1000, linger = "200ms"), dlq)]
/// async fn load(clicks: Batch<(Key<&str>, &str)>) {
///     for (Key(user), page) in clicks {
///         println!("{user} saw {page}");
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch<T>(Vec<T>);

impl<'r, T: FromRecord<'r>> FromRecord<'r> for Batch<T> {
    const SHAPE: Shape = Shape::Batch;

    async fn from_record(_: Record<'r>, context: Context<'r>) -> Result<Self, Rejection> {
        let mut items = Vec::with_capacity(context.records.len());
        let mut refused = Vec::new();
        for (at, record) in context.records.iter().enumerate() {
            let own = Context { records: std::slice::from_ref(record), ..context };
            let extracting = AssertUnwindSafe(async { from_record(*record, own).await });
            let outcome = match extracting.catch_unwind().await {
                Ok(Ok(item)) => {
                    items.push(item);
                    continue;
                }
                Ok(Err(Rejection(outcome))) => outcome,
                Err(panic) => Outcome::Failed(Fault::panic(panic)),
            };
            refused.resize_with(context.records.len(), || Outcome::Untried);
            refused[at] = outcome;
        }
        if refused.is_empty() { Ok(Self(items)) } else { Err(Rejection(Outcome::Each(refused))) }
    }

    fn needs(needs: &mut Needs) {
        T::needs(needs);
    }
}

impl<T> Deref for Batch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> FromIterator<T> for Batch<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().collect())
    }
}

impl<T> IntoIterator for Batch<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Batch<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
