//! Validates the attribute against the table, and lowers it to calls on `dekaf::Options`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Lit, Result};

use crate::literals::{self, Check};
use crate::parse::{Body, List, Setting};
use crate::table::{CONSUMER, Group, Kind, NOT_WITH_SHARE, Spec};

#[derive(Default)]
pub(crate) struct Options {
    pub name: Option<TokenStream>,
    /// Where `batch(..)` stands, which only a handler with a `Batch` may have.
    pub batch: Option<Span>,
    /// Each is `.method(arguments)`.
    pub calls: Vec<TokenStream>,
}

pub(crate) fn read(list: &List) -> Result<Options> {
    let is_off = |setting: &Setting| matches!(&setting.body, Body::Value(_));
    if list.find("share").is_some_and(|share| !is_off(share)) {
        for (name, why) in NOT_WITH_SHARE {
            if let Some(setting) = list.find(name) {
                return Err(Error::new(
                    setting.span,
                    format!("`{name}` cannot go with `share`: {why}"),
                ));
            }
        }
    }
    let batch = list.find("batch").map(|setting| setting.span);
    let mut options = Options { batch, ..Options::default() };
    options.group("", &CONSUMER, list, Span::call_site())?;
    Ok(options)
}

impl Options {
    fn group(&mut self, prefix: &str, group: &Group, list: &List, whole: Span) -> Result<()> {
        let mut errors = list.0.iter().enumerate().filter_map(|(at, setting)| {
            let repeated = list.0.iter().take(at).any(|earlier| earlier.name == setting.name);
            match group.members.iter().find(|spec| spec.name == setting.name && !setting.quoted) {
                _ if repeated => {
                    Some(Error::new(setting.span, format!("`{}` is given twice", setting.name)))
                }
                Some(spec) => self.setting(prefix, spec, setting).err(),
                None => Some(unknown(prefix, group, setting)),
            }
        });
        // What is missing is often what was misspelt, so it is not reported as well.
        if let Some(mut first) = errors.next() {
            first.extend(errors);
            return Err(first);
        }
        for (first, second) in group.exclusive {
            let is_false = |value: &Expr| value.to_token_stream().to_string() == "false";
            let is_on = |it: &&Setting| !matches!(&it.body, Body::Value(value) if is_false(value));
            if let (Some(_), Some(setting)) = (list.find(first).filter(is_on), list.find(second)) {
                let message = format!("`{second}` cannot go with `{first}`; keep one of them");
                return Err(Error::new(setting.span, message));
            }
        }
        for choices in group.required {
            if choices.iter().all(|name| list.find(name).is_none()) {
                let wanted = group.members.iter().filter(|spec| choices.contains(&spec.name));
                let examples: Vec<_> = wanted.map(|spec| format!("`{}`", spec.example)).collect();
                let owner = prefix
                    .strip_suffix('.')
                    .map_or("a consumer".into(), |name| format!("`{name}`"));
                return Err(Error::new(whole, format!("{owner} needs {}", examples.join(" or "))));
            }
        }
        if let (Some(Body::Value(key)), Some(Body::Value(store))) =
            (list.find("key").map(|key| &key.body), list.find("store").map(|store| &store.body))
        {
            self.calls.push(quote_spanned!(key.span()=> .idempotent::<#store, _>(#key)));
        }
        Ok(())
    }

    fn setting(&mut self, prefix: &str, spec: &Spec, setting: &Setting) -> Result<()> {
        let key = format!("{prefix}{}", spec.name);
        let misshapen = |span| Error::new(span, format!("write this as `{}`", spec.example));
        let value = match (&spec.kind, &setting.body) {
            (Kind::Group(group) | Kind::TopicOr(group), Body::List(list)) => {
                self.set_if(group.switch, &key);
                return self.group(&format!("{key}."), group, list, setting.span);
            }
            (Kind::Group(group), Body::Bare) if group.switch && group.required.is_empty() => {
                quote!(true)
            }
            (Kind::Flag, Body::Bare) => quote!(true),
            (Kind::Properties, Body::List(list)) => return self.properties(list, spec),
            (_, Body::Value(value)) => match self.value(spec, ungroup(value))? {
                Lowered::Value(value) => value,
                Lowered::Done => return Ok(()),
                Lowered::Misshapen => return Err(misshapen(value.span())),
            },
            _ => return Err(misshapen(setting.span)),
        };
        match key.as_str() {
            "name" => self.name = Some(value),
            _ => self.calls.push(quote!(.set(#key, #value))),
        }
        Ok(())
    }

    fn set_if(&mut self, switch: bool, key: &str) {
        self.calls.extend(switch.then(|| quote!(.set(#key, true))));
    }

    fn value(&mut self, spec: &Spec, value: &Expr) -> Result<Lowered> {
        let can_be_off = matches!(spec.kind, Kind::Group(Group { switch: true, .. }))
            || ["timeout", "retry_topics", "rate_limit"].contains(&spec.name);
        let word = if let Expr::Path(path) = value { path.path.get_ident() } else { None };
        let word = word.map(Ident::to_string).unwrap_or_default();
        let literal = if let Expr::Lit(literal) = value { Some(&literal.lit) } else { None };
        Ok(Lowered::Value(match (&spec.kind, literal, value) {
            (_, Some(Lit::Bool(flag)), _) if can_be_off && !flag.value => quote!(false),
            (Kind::Text(check), Some(Lit::Str(_)) | None, _) => text(value, *check)?,
            (Kind::TopicOr(_), Some(Lit::Str(_)) | None, _) => text(value, literals::topic)?,
            (Kind::Literal(check), Some(Lit::Str(_)), _) => text(value, *check)?,
            (Kind::Topics, _, Expr::Array(topics)) if !topics.elems.is_empty() => {
                let topics = topics.elems.iter().map(|topic| text(topic, literals::topic));
                let topics = topics.collect::<Result<Vec<_>>>()?;
                quote!([#(#topics),*])
            }
            (Kind::Topics, _, Expr::Path(_)) => {
                typed("topics", &quote_spanned!(value.span()=> &#value))
            }
            (Kind::Delays, _, Expr::Array(delays))
                if !delays.elems.is_empty()
                    && delays.elems.iter().all(|delay| string(delay).is_some()) =>
            {
                delays
                    .elems
                    .iter()
                    .try_for_each(|delay| text(delay, literals::positive_duration).map(drop))?;
                value.to_token_stream()
            }
            (Kind::Count(least), Some(Lit::Int(number)), _) => {
                match number.base10_parse::<u32>()? {
                    number if number >= *least => quote!(#number),
                    _ => {
                        return Err(Error::new_spanned(
                            value,
                            format!("`{}` is at least {least}", spec.name),
                        ));
                    }
                }
            }
            (Kind::Count(_), None, Expr::Unary(_)) => return Ok(Lowered::Misshapen),
            (Kind::Count(_), None, _) => typed("count", value),
            (Kind::Flag, Some(Lit::Bool(_)) | None, _) => typed("flag", value),
            (Kind::Start, Some(Lit::Str(_)), _) => text(value, literals::start)?,
            (Kind::Start, Some(Lit::Int(offset)), _) => {
                offset.base10_parse::<i64>()?.to_token_stream()
            }
            (Kind::Start, ..) if ["earliest", "latest"].contains(&word.as_str()) => quote!(#word),
            (Kind::Start, ..) => return Err(Error::new_spanned(value, literals::STARTS)),
            (Kind::Word(words) | Kind::Disposition(words), ..)
                if words.contains(&word.as_str()) =>
            {
                quote!(#word)
            }
            (Kind::Disposition(_), _, Expr::Path(_)) => {
                return Ok(self.function("on_failure", value));
            }
            (Kind::Word(words) | Kind::Disposition(words), ..) => {
                let message =
                    format!("`{}` is one of `{}`, without quotes", spec.name, words.join("`, `"));
                return Err(Error::new_spanned(value, message));
            }
            (Kind::Function(method), _, Expr::Path(_)) => return Ok(self.function(method, value)),
            (Kind::Paired, _, Expr::Path(_)) => return Ok(Lowered::Done),
            _ => return Ok(Lowered::Misshapen),
        }))
    }

    fn function(&mut self, method: &str, function: &Expr) -> Lowered {
        let method = Ident::new(method, function.span());
        self.calls.push(quote_spanned!(function.span()=> .#method(#function)));
        Lowered::Done
    }

    fn properties(&mut self, list: &List, spec: &Spec) -> Result<()> {
        for Setting { name, span, body, .. } in &list.0 {
            let Body::Value(value) = body else {
                return Err(Error::new(*span, format!("write this as `{}`", spec.example)));
            };
            let (key, value) = (format!("kafka.{name}"), text(value, |_| Ok(()))?);
            self.calls.push(quote!(.set(#key, #value)));
        }
        Ok(())
    }
}

enum Lowered {
    Value(TokenStream),
    /// The call has been added already.
    Done,
    Misshapen,
}

/// Sees through the invisible groups that `macro_rules!` puts around its arguments.
fn ungroup(value: &Expr) -> &Expr {
    if let Expr::Group(group) = value { ungroup(&group.expr) } else { value }
}

fn string(value: &Expr) -> Option<String> {
    let Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) = ungroup(value) else { return None };
    Some(text.value())
}

fn text(value: &Expr, check: Check) -> Result<TokenStream> {
    match string(value) {
        Some(text) => check(&text).map_err(|why| Error::new_spanned(value, why))?,
        None if matches!(ungroup(value), Expr::Lit(_)) => {
            return Err(Error::new_spanned(value, "expected a string; put this in quotes"));
        }
        None => {}
    }
    Ok(typed("text", value))
}

/// Passes the user's expression through a function that fixes its type.
fn typed(function: &str, value: &impl ToTokens) -> TokenStream {
    let function = Ident::new(function, Span::call_site());
    quote!(::dekaf::__private::#function(#value))
}

fn unknown(prefix: &str, group: &Group, setting: &Setting) -> Error {
    let name = &setting.name;
    let offered = group.members.iter();
    let likeness = |spec: &&Spec| strsim::jaro_winkler(name, spec.name);
    let nearest = offered.clone().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let has_it = |spec: &&Spec| matches!(&spec.kind, Kind::Group(inner) if inner.members.iter().any(|member| member.name == name));
    let hint = match (offered.clone().find(has_it), nearest) {
        _ if setting.quoted => {
            r#"name what it is, as in `topics = ["orders"]` or `kafka("fetch.min.bytes" = "1")`"#
                .into()
        }
        (_, Some(spec)) if spec.name.strip_suffix('s') == Some(name) => {
            format!("write `{}`", spec.example)
        }
        (Some(owner), _) => format!("it belongs inside `{}(..)`", owner.name),
        (_, Some(spec)) if likeness(&spec) > 0.8 => format!("did you mean `{}`?", spec.name),
        _ => format!(
            "expected one of `{}`",
            offered.map(|spec| spec.name).collect::<Vec<_>>().join("`, `")
        ),
    };
    let place = prefix.strip_suffix('.').map_or_else(String::new, |owner| format!(" in `{owner}`"));
    Error::new(setting.span, format!("unknown option `{name}`{place}; {hint}"))
}
