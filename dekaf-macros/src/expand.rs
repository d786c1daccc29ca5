//! Writes the `Handler` implementation and the registration.
//!
//! The real extraction is the check: each step is spanned on the user's own tokens, and each
//! bound is named once, so that a wrong type gives one message in the right place.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Ident, Visibility};

use crate::options::Options;
use crate::signature::{Argument, Signature};

pub(crate) fn consumer(signature: &Signature, options: &Options) -> TokenStream {
    let marker = format_ident!("__DekafHandler", span = Span::mixed_site());
    let implementation = implementation(signature, &marker);
    let function_name = signature.name.unraw().to_string();
    let name = options.name.clone().unwrap_or_else(|| quote!(#function_name));
    let calls = &options.calls;
    let batch_check = options.batch.map(|span| {
        let takes_batch = quote!(<#marker as ::dekaf::Handler>::TAKES_BATCH);
        assertion(span, &takes_batch, "`batch(..)` needs a handler that takes a `Batch<T>`")
    });
    quote! {
        const _: () = {
            struct #marker;
            #implementation
            #batch_check
            ::dekaf::__private::inventory::submit! {
                ::dekaf::__private::Registration {
                    name: #name,
                    location: ::dekaf::__private::Location {
                        file: ::core::file!(),
                        line: ::core::line!(),
                    },
                    handler: ::dekaf::__private::Erased::of::<#marker>(),
                    options: || ::dekaf::Options::new() #(#calls)*,
                }
            }
        };
    }
}

/// A struct with braces lives only among types, so it can have the function's name.
pub(crate) fn handler(signature: &Signature, visibility: &Visibility) -> TokenStream {
    let name = &signature.name;
    let implementation = implementation(signature, name);
    quote! {
        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code)]
        #[derive(::core::fmt::Debug)]
        #visibility struct #name {}
        const _: () = { #implementation };
    }
}

fn implementation(signature: &Signature, marker: &Ident) -> TokenStream {
    let probes: Vec<_> = signature.arguments.iter().map(probe).collect();
    let shapes = probes.iter().map(|probe| quote!(#probe::SHAPE));
    let shapes = quote!(&[#(#shapes),*]);
    let placements = signature.arguments.iter().enumerate().map(|(at, argument)| {
        let message = "beside a `Batch` there is room only for `State`, `Cancel`, `Producer` and scopes; \
                       move this inside it, as in `Batch<(Key<&str>, Json<T>)>`";
        assertion(
            argument.ty.span(),
            &quote!(::dekaf::__private::is_placed_well(__DEKAF_SHAPES, #at)),
            message,
        )
    });
    let replies = signature.replies.then(|| quote!(::dekaf::__private::replies(_needs);));
    let (context, call) = (local("context", 0), call(signature));
    quote! {
        #[allow(unused_imports)]
        use ::dekaf::__private::Unusable as _;
        const __DEKAF_SHAPES: &[::dekaf::__private::Shape] = #shapes;
        #(#placements)*

        #[automatically_derived]
        #[allow(deprecated)]
        impl ::dekaf::Handler for #marker {
            const TAKES_BATCH: bool = ::dekaf::__private::has_batch(__DEKAF_SHAPES);

            fn needs(_needs: &mut ::dekaf::Needs) {
                #(#probes::needs(_needs);)*
                #replies
            }

            #[inline]
            fn call<'r>(
                #context: ::dekaf::Context<'r>,
            ) -> impl ::core::future::Future<Output = ::dekaf::Outcome> + ::core::marker::Send + 'r {
                #call
            }
        }
    }
}

/// Says what an argument needs, and nothing for a wrong type, which `call` reports.
fn probe(Argument { ty, is_scope }: &Argument) -> TokenStream {
    if *is_scope {
        quote!(::dekaf::__private::ScopeProbe::<#ty>)
    } else {
        quote!(::dekaf::__private::Probe::<#ty>)
    }
}

fn call(signature: &Signature) -> TokenStream {
    let [context, outcome] = ["context", "outcome"].map(|name| local(name, 0));
    let (mut declare, mut extract, mut open, mut finish) = (vec![], vec![], vec![], vec![]);
    let mut values = Vec::new();
    for (at, Argument { ty, is_scope }) in signature.arguments.iter().enumerate() {
        let (value, scope) = (local("argument", at), local("scope", at));
        if *is_scope {
            declare.push(quote!(let mut #scope = ::dekaf::__private::scope::<#ty>();));
            open.push(quote!(let #value = #scope.open(#context).await?;));
            finish.insert(0, quote!(let #outcome = #scope.finish(#context, #outcome).await;));
        } else {
            // Naming the type in the call too would give its complaints a second span.
            extract.push(quote_spanned!(ty.span()=> let #value: #ty = ::dekaf::__private::extract(#context).await?;));
        }
        values.push(value);
    }
    let name = &signature.name;
    let invoke =
        quote_spanned!(name.span()=> ::dekaf::__private::sendable(#name(#(#values),*)).await);
    // With the return type's own span, or the compiler would point at the attribute.
    let returned = Ident::new("dekaf_returned", signature.output);
    let answer = quote_spanned!(signature.output=> ::dekaf::__private::answer(#context, #returned));
    let attempt = quote! {{
        #(#extract)*
        #(#open)*
        let #returned = #invoke;
        #answer
    }};
    // Each layer of `async` costs a quick handler a tenth of its time.
    if declare.is_empty() {
        return quote!(::dekaf::__private::guard(#context, #[inline(always)] async move #attempt));
    }
    quote!(async move {
        #(#declare)*
        let #outcome = ::dekaf::__private::guard(#context, async #attempt).await;
        #(#finish)*
        #outcome
    })
}

fn local(name: &str, number: usize) -> Ident {
    format_ident!("dekaf_{name}_{number}", span = Span::mixed_site())
}

fn assertion(span: Span, holds: &TokenStream, message: &str) -> TokenStream {
    quote_spanned!(span=> const _: () = ::core::assert!(#holds, #message);)
}
