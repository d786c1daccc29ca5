use super::context::{Context, Needs};
use crate::words::error::BoxError;
use crate::words::outcome::Outcome;

/// Something that is opened for each attempt and finished with its outcome, such as a database
/// transaction. A handler takes it as `&mut T`.
///
/// It is finished before the record is settled, also after a timeout or a panic. An error from
/// either method is a failure of the attempt. Several scopes finish in reverse order.
///
/// ```
/// # use dekaf::prelude::*;
/// use std::sync::{Arc, Mutex};
///
/// type Ledger = Arc<Mutex<Vec<String>>>;
///
/// struct Draft { lines: Vec<String>, ledger: Ledger }
///
/// impl Scope for Draft {
///     async fn open(context: Context<'_>) -> Result<Self, BoxError> {
///         Ok(Self { lines: Vec::new(), ledger: context.state::<Ledger>()?.clone() })
///     }
///
///     async fn finish(self, outcome: &Outcome) -> Result<(), BoxError> {
///         if outcome.is_accepted() {
///             self.ledger.lock().unwrap().extend(self.lines);
///         }
///         Ok(())
///     }
///
///     fn needs(needs: &mut Needs) {
///         needs.state::<Ledger>();
///     }
/// }
///
/// #[consumer(topics = ["entries"], group = "books")]
/// async fn enter(line: String, draft: &mut Draft) {
///     draft.lines.push(line);
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a scope, so a consumer cannot take it by `&mut`",
    label = "this does not implement `Scope`",
    note = "a `&mut` argument is opened and finished for each attempt; share a value with `State<T>`"
)]
pub trait Scope: Sized + Send {
    /// Opens the scope, after every other argument has been extracted.
    fn open(context: Context<'_>) -> impl Future<Output = Result<Self, BoxError>> + Send;

    /// Keeps the work if [`Outcome::is_accepted`], and undoes it otherwise.
    fn finish(self, outcome: &Outcome) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Names the state that [`open`](Self::open) reads, for the check at start-up.
    fn needs(_needs: &mut Needs) {}
}
