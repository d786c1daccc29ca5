//! Validates the function, and gives its arguments in the form that `expand` needs.

use proc_macro2::Span;
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::visit_mut::VisitMut;
use syn::{Error, FnArg, GenericParam, Ident, ItemFn, Lifetime, Result, ReturnType, Safety, Type};

pub(crate) struct Signature {
    pub name: Ident,
    pub arguments: Vec<Argument>,
    /// Where to report a wrong return type.
    pub output: Span,
    /// Whether the return type names a `Reply`.
    pub replies: bool,
}

pub(crate) struct Argument {
    /// With the function's own lifetimes left to inference.
    pub ty: Type,
    /// Whether it was `&mut ty`.
    pub is_scope: bool,
}

pub(crate) fn read(function: &ItemFn) -> Result<Signature> {
    let signature = &function.sig;
    let mut mistakes = Mistakes(Vec::new());
    if signature.asyncness.is_none() {
        mistakes.add(signature.fn_token, "a consumer is an `async fn`; add `async` before `fn`");
    }
    if let Safety::Unsafe(keyword) = &signature.safety {
        mistakes.add(keyword, "a consumer cannot be `unsafe`, since dekaf calls it");
    }
    for parameter in &signature.generics.params {
        if !matches!(parameter, GenericParam::Lifetime(_)) {
            mistakes.add(parameter, "a consumer cannot be generic; name a concrete type instead");
        }
    }

    let declared = signature.generics.lifetimes().map(|own| own.lifetime.ident.clone()).collect();
    let mut elide = Elide(declared);
    let mut arguments = Vec::new();
    for input in &signature.inputs {
        let FnArg::Typed(input) = input else {
            mistakes
                .add(input, "a consumer cannot take `self`; use a free function with `State<T>`");
            continue;
        };
        mistakes.visit_type(&input.ty);
        let mut ty = (*input.ty).clone();
        elide.visit_type_mut(&mut ty);
        arguments.push(match ungroup(ty) {
            Type::Reference(reference)
                if reference.lifetime.as_ref().is_some_and(|l| l.ident == "static") =>
            {
                mistakes.add(&reference, "an argument borrows only for the call; remove `'static`");
                continue;
            }
            Type::Reference(reference) if reference.mutability.is_some() => {
                Argument { ty: *reference.elem, is_scope: true }
            }
            ty => Argument { ty, is_scope: false },
        });
    }
    let output = match &signature.output {
        ReturnType::Type(_, ty) if signature.asyncness.is_some() => {
            mistakes.visit_type(ty);
            ty.span()
        }
        _ => signature.ident.span(),
    };
    let mut replies = NamesReply(false);
    replies.visit_return_type(&signature.output);

    let all = mistakes.0.into_iter().reduce(|mut all, next| {
        all.combine(next);
        all
    });
    all.map_or(
        Ok(Signature { name: signature.ident.clone(), arguments, output, replies: replies.0 }),
        Err,
    )
}

fn ungroup(ty: Type) -> Type {
    match ty {
        Type::Group(group) => ungroup(*group.elem),
        ty => ty,
    }
}

struct Mistakes(Vec<Error>);

impl Mistakes {
    fn add(&mut self, tokens: impl ToTokens, message: &str) {
        self.0.push(Error::new_spanned(tokens, message));
    }
}

impl Visit<'_> for Mistakes {
    fn visit_type_impl_trait(&mut self, ty: &syn::TypeImplTrait) {
        self.add(ty, "a consumer cannot use `impl Trait`; name a concrete type instead");
    }
}

struct Elide(Vec<Ident>);

impl VisitMut for Elide {
    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if self.0.contains(&lifetime.ident) {
            *lifetime = Lifetime::new("'_", lifetime.span());
        }
    }
}

/// Under another name, a `Reply` without a `reply_to` is found only when it is returned.
struct NamesReply(bool);

impl Visit<'_> for NamesReply {
    fn visit_path_segment(&mut self, segment: &syn::PathSegment) {
        self.0 |= segment.ident == "Reply" && !segment.arguments.is_none();
        syn::visit::visit_path_segment(self, segment);
    }
}
