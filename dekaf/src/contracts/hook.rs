use std::sync::Arc;

use super::context::{MissingState, Needs, State, States};
use super::layer::BoxFuture;

/// An async function that takes an `Event`, then up to six [`State`]s, and returns `Answer`.
///
/// A hook is given five seconds. One that panics or overruns is logged, and loses no record.
///
/// ```
/// # use dekaf::prelude::*;
/// # struct Pager;
/// # impl Pager { async fn page(&self, _: String) {} }
/// async fn alert(failure: Failure, State(pager): State<Pager>) {
///     pager.page(format!("{} failed: {}", failure.record(), failure.error())).await;
/// }
///
/// #[consumer(topics = ["orders"], group = "billing", on_error = alert)]
/// async fn bill(order: &str) {}
/// ```
#[diagnostic::on_unimplemented(
    message = "this function cannot be used as this hook",
    label = "expected an `async fn({Event}, State<..>, ..) -> {Answer}`",
    note = "a hook takes its event by value, then up to six `State`s, and its future is `Send`"
)]
pub trait Hook<Event, Answer, Args>: Send + Sync + 'static {
    #[doc(hidden)]
    fn call(
        &self,
        event: Event,
        states: &States,
    ) -> Result<BoxFuture<'static, Answer>, MissingState>;

    #[doc(hidden)]
    fn needs(needs: &mut Needs);
}

macro_rules! hooks {
    ($(($($state:ident),*))+) => {$(
        #[diagnostic::do_not_recommend]
        impl<Function, Pending, Event, Answer, $($state),*> Hook<Event, Answer, ($($state,)*)>
            for Function
        where
            Function: Fn(Event, $(State<$state>),*) -> Pending + Send + Sync + 'static,
            Pending: Future<Output = Answer> + Send + 'static,
            $($state: Send + Sync + 'static),*
        {
            fn call(
                &self,
                event: Event,
                _states: &States,
            ) -> Result<BoxFuture<'static, Answer>, MissingState> {
                Ok(Box::pin(self(event, $(_states.shared::<$state>()?),*)))
            }

            fn needs(_needs: &mut Needs) {
                $(_needs.state::<$state>();)*
            }
        }
    )+};
}

hooks!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, F));

/// A hook with its state arguments hidden.
pub(crate) type AnyHook<Event, Answer = ()> =
    Arc<dyn Fn(Event, &States) -> Result<BoxFuture<'static, Answer>, MissingState> + Send + Sync>;

pub(crate) fn erase<Event, Answer, Args, H: Hook<Event, Answer, Args>>(
    hook: H,
    needs: &mut Needs,
) -> AnyHook<Event, Answer> {
    H::needs(needs);
    Arc::new(move |event, states| hook.call(event, states))
}
