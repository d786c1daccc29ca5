//! The attribute macros of [dekaf](https://docs.rs/dekaf). Use them through that crate.
//!
//! Each is a pipeline: `parse` reads the attribute, `options` and `signature` validate it and
//! the function, and `expand` writes the code. Defaults live in `dekaf`, not here.

mod expand;
mod literals;
mod options;
mod parse;
mod signature;
mod table;

use proc_macro::TokenStream;
use quote::quote;
use syn::{Error, Item, ItemFn};

/// Registers an async function as a consumer, for `dekaf::run()` to run.
#[proc_macro_attribute]
pub fn consumer(attribute: TokenStream, item: TokenStream) -> TokenStream {
    beside(item, "consumer", |function| {
        let options = syn::parse(attribute).and_then(|list| options::read(&list));
        match (options, signature::read(function)) {
            (Ok(options), Ok(signature)) => Ok(expand::consumer(&signature, &options)),
            (Err(mut first), Err(second)) => {
                first.combine(second);
                Err(first)
            }
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    })
}

/// Checks an async function as a handler, and registers nothing.
#[proc_macro_attribute]
pub fn handler(attribute: TokenStream, item: TokenStream) -> TokenStream {
    beside(item, "handler", |function| {
        if !attribute.is_empty() {
            let message =
                "`#[handler]` takes no options; pass them to `.consumer::<..>(name, options)`";
            return Err(Error::new_spanned(proc_macro2::TokenStream::from(attribute), message));
        }
        Ok(expand::handler(&signature::read(function)?, &function.vis))
    })
}

/// Emits the item untouched, also on an error, so that one mistake gives one message.
fn beside(
    item: TokenStream,
    attribute: &str,
    generate: impl FnOnce(&ItemFn) -> syn::Result<proc_macro2::TokenStream>,
) -> TokenStream {
    let generated = match syn::parse(item.clone()) {
        Ok(Item::Fn(function)) => generate(&function),
        Ok(_) => {
            let message = format!("`#[{attribute}]` belongs on an `async fn`");
            Err(Error::new(proc_macro2::Span::call_site(), message))
        }
        // The compiler reports the syntax error itself.
        Err(_) => return item,
    };
    let generated = generated.unwrap_or_else(Error::into_compile_error);
    let item = proc_macro2::TokenStream::from(item);
    quote!(#item #generated).into()
}
