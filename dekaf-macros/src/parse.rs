//! The attribute's grammar: `name`, `name = value` and `name(more, options)`.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Expr, Ident, LitStr, Token, parenthesized, token};

pub(crate) struct List(pub Punctuated<Setting, Token![,]>);

pub(crate) struct Setting {
    pub name: String,
    pub span: Span,
    /// Whether the name was a string, as client properties are.
    pub quoted: bool,
    pub body: Body,
}

pub(crate) enum Body {
    Bare,
    Value(Box<Expr>),
    List(List),
}

impl Parse for List {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        Punctuated::parse_terminated(input).map(Self)
    }
}

impl Parse for Setting {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let quoted = input.peek(LitStr);
        let (name, span) = if quoted {
            input.parse::<LitStr>().map(|name| (name.value(), name.span()))?
        } else if input.peek(Ident::peek_any) {
            Ident::parse_any(input).map(|name| (name.to_string(), name.span()))?
        } else {
            return Err(input.error(r#"expected an option, such as `topics = ["orders"]`"#));
        };
        if input.peek(Token![.]) {
            let message = r#"a name with dots goes in quotes: `kafka("fetch.min.bytes" = "1")`"#;
            return Err(syn::Error::new(span, message));
        }
        let body = if input.parse::<Option<Token![=]>>()?.is_some() {
            Body::Value(input.parse()?)
        } else if input.peek(token::Paren) {
            let inner;
            parenthesized!(inner in input);
            Body::List(inner.parse()?)
        } else {
            Body::Bare
        };
        Ok(Self { name, span, quoted, body })
    }
}

impl List {
    pub(crate) fn find(&self, name: &str) -> Option<&Setting> {
        self.0.iter().find(|setting| setting.name == name)
    }
}
