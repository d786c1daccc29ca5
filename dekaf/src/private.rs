//! What generated code calls. None of it is API.

use std::marker::PhantomData;

pub use inventory;

use crate::contracts::config::value::Value;
use crate::contracts::context::Needs;
use crate::contracts::extract::FromRecord;
pub use crate::contracts::extract::Shape;
pub use crate::contracts::handler::{Erased, answer, extract, guard, scope, sendable};
pub use crate::contracts::registry::{Location, Registration};
use crate::contracts::scope::Scope;

pub const fn text(value: &str) -> &str {
    value
}

pub const fn count(value: usize) -> usize {
    value
}

pub const fn flag(value: bool) -> bool {
    value
}

/// Notes that the handler's return type names `Reply`.
pub fn replies(needs: &mut Needs) {
    needs.replies = true;
}

pub fn topics(names: &[&str]) -> Value {
    names.iter().collect()
}

pub const fn has_batch(shapes: &[Shape]) -> bool {
    matches!(shapes, [first, rest @ ..] if matches!(first, Shape::Batch) || has_batch(rest))
}

/// Whether the argument at `at` may stand beside the others.
pub const fn is_placed_well(shapes: &[Shape], at: usize) -> bool {
    match shapes[at] {
        Shape::Shared => true,
        Shape::Record => !has_batch(shapes),
        Shape::Batch => !has_batch(shapes.split_at(at).0),
    }
}

/// Asks an argument's type about itself. Where the type is wrong, the inherent items do not
/// apply and [`Unusable`] answers, so that only the extraction reports the mistake.
pub struct Probe<T: ?Sized>(PhantomData<T>);

impl<'r, T: FromRecord<'r>> Probe<T> {
    pub const SHAPE: Shape = T::SHAPE;

    pub fn needs(needs: &mut Needs) {
        T::needs(needs);
    }
}

/// Likewise for a `&mut` argument.
pub struct ScopeProbe<T: ?Sized>(PhantomData<T>);

impl<T: Scope> ScopeProbe<T> {
    pub fn needs(needs: &mut Needs) {
        T::needs(needs);
    }
}

pub trait Unusable {
    const SHAPE: Shape = Shape::Shared;

    fn needs(_: &mut Needs) {}
}

impl<T: ?Sized> Unusable for Probe<T> {}
impl<T: ?Sized> Unusable for ScopeProbe<T> {}
