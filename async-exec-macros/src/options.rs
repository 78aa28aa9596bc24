//! An attribute's options. A bad one is reported and left out.

use async_exec_core::{options, placeholder, suggest};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Lit, Path, Token};

/// May stand without a value.
const FLAGS: &[&str] = &["run_on_start", "report_args"];

#[derive(Default)]
pub(crate) struct Errors(Vec<syn::Error>);

impl Errors {
    pub(crate) fn add(&mut self, tokens: impl ToTokens, message: impl std::fmt::Display) {
        self.0.push(syn::Error::new_spanned(tokens, message));
    }

    pub(crate) fn push(&mut self, error: syn::Error) {
        self.0.push(error);
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }
}

impl ToTokens for Errors {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.0.iter().map(syn::Error::to_compile_error));
    }
}

#[derive(Clone)]
pub(crate) struct Value {
    pub(crate) key: Ident,
    pub(crate) name: String,
    pub(crate) text: String,
    /// That of a `cfg_attr` around its attribute.
    pub(crate) condition: Option<TokenStream>,
}

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) values: Vec<Value>,
    pub(crate) retry_if: Option<(Ident, Expr)>,
    pub(crate) krate: Option<Path>,
}

impl Options {
    pub(crate) fn parse(tokens: TokenStream, groups: &[&[&str]], errors: &mut Errors) -> Self {
        let valid: Vec<&str> = groups.concat().into_iter().chain(["crate"]).collect();
        let mut parsed = Self::default();
        let mut seen = Vec::new();
        let each_option = |input: ParseStream<'_>| {
            while !input.is_empty() {
                let key = Ident::parse_any(input).map_err(|error| {
                    let example = if valid.contains(&"cron") { "cron" } else { valid[0] };
                    syn::Error::new(
                        error.span(),
                        format!("expected a named option, such as `{example} = \"…\"`"),
                    )
                })?;
                let value =
                    input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?;
                let name = key.to_string();
                if !valid.contains(&name.as_str()) {
                    errors.add(
                        &key,
                        format!("unknown option `{name}`{}", suggest::hint(&name, &valid)),
                    );
                } else if seen.contains(&name) {
                    errors.add(&key, format!("`{name}` is given twice; keep one"));
                } else if let Err(error) = parsed.add(key, value) {
                    errors.push(error);
                }
                seen.push(name);
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(())
        };
        if let Err(error) = each_option.parse2(tokens) {
            errors.push(error);
        }
        parsed
    }

    fn add(&mut self, key: Ident, value: Option<Expr>) -> syn::Result<()> {
        let name = key.to_string();
        let value = match value {
            Some(value) => value,
            None if FLAGS.contains(&name.as_str()) => syn::parse_quote!(true),
            None => {
                return Err(syn::Error::new(
                    key.span(),
                    format!("`{name}` needs a value: `{name} = \"…\"`"),
                ));
            }
        };
        match (name.as_str(), literal(&value)) {
            ("crate", Some(Lit::Str(path))) => self.krate = Some(path.parse()?),
            ("retry_if", Some(Lit::Str(path))) => self.retry_if = Some((key, path.parse()?)),
            ("retry_if", _) => self.retry_if = Some((key, value)),
            (_, literal) => {
                let text = match literal {
                    Some(Lit::Str(text)) => text.value(),
                    Some(Lit::Int(number)) => {
                        format!("{}{}", number.base10_digits(), number.suffix())
                    }
                    Some(Lit::Float(number)) => number.to_string(),
                    Some(Lit::Bool(flag)) => flag.value.to_string(),
                    _ => {
                        let why = format!(
                            "`{name}` takes a literal; for a value from settings, write \"${{key:default}}\""
                        );
                        return Err(syn::Error::new_spanned(value, why));
                    }
                };
                check(&name, &text).map_err(|error| syn::Error::new_spanned(&value, error))?;
                self.values.push(Value { key, name, text, condition: None });
            }
        }
        Ok(())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Value> {
        self.values.iter().find(|value| value.name == name)
    }

    /// Reports options that would do nothing without another.
    pub(crate) fn check_prerequisites(&self, errors: &mut Errors) {
        let keys = self
            .values
            .iter()
            .map(|value| &value.key)
            .chain(self.retry_if.as_ref().map(|(key, _)| key));
        let mut unmet = keys.filter_map(|key| {
            let needed = options::prerequisite(&key.to_string())?;
            self.get(needed).is_none().then_some((key, needed))
        });
        if let Some((key, needed)) = unmet.next() {
            errors.add(key, format!("`{key}` does nothing without `{needed}`; add `{needed} = …`"));
        }
    }

    /// The value of `name`, for where it is fixed at compile time.
    pub(crate) fn fixed_name(&self, function: &Ident, errors: &mut Errors) -> String {
        let Some(value) = self.get("name") else { return function.unraw().to_string() };
        if value.text.contains("${") {
            errors.add(&value.key, "this name cannot hold a placeholder; write it out");
        }
        value.text.clone()
    }

    pub(crate) fn runtime(&self) -> TokenStream {
        self.krate.as_ref().map_or_else(|| quote!(::async_exec_runtime), ToTokens::to_token_stream)
    }

    /// An expression for whether `value`, a reference to the returned `Result`, may be retried.
    pub(crate) fn may_retry(&self, value: &TokenStream) -> TokenStream {
        let Some((_, predicate)) = &self.retry_if else { return quote!(true) };
        let span = predicate.span().resolved_at(Span::call_site());
        quote_spanned!(span=> ::core::result::Result::as_ref(#value).is_err_and(#predicate))
    }
}

pub(crate) fn literals<'a>(values: impl IntoIterator<Item = &'a Value>) -> TokenStream {
    let pairs = values.into_iter().map(|Value { name, text, condition, .. }| {
        let condition = condition.iter();
        quote!(#(#[cfg(#condition)])* (#name, #text))
    });
    quote!(&[#(#pairs),*])
}

/// Looks through the invisible group that `macro_rules!` puts around a fragment.
fn literal(value: &Expr) -> Option<&Lit> {
    match value {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        Expr::Group(group) => literal(&group.expr),
        _ => None,
    }
}

fn check(name: &str, text: &str) -> Result<(), String> {
    if name == "report_args" {
        return options::flag(text).map(drop).map_err(|error| error.to_string());
    }
    let Some(resolved) = placeholder::defaults(text).map_err(|error| error.to_string())? else {
        return Ok(());
    };
    let context = if resolved == text { "" } else { "the placeholder's default is wrong: " };
    options::check(name, &resolved).map_err(|error| format!("{context}{error}"))
}
