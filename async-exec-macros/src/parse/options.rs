//! An attribute's list of `key = value`.

use proc_macro2::{Ident, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Expr, Lit, Meta, Token, UnOp};

pub(crate) struct Written {
    pub(crate) key: Ident,
    pub(crate) value: Option<Expr>,
}

/// Visits the options up to the first that is malformed. `example` names a valid one.
pub(crate) fn each_option(
    tokens: TokenStream,
    example: &str,
    mut visit: impl FnMut(Written),
) -> syn::Result<()> {
    let parser = |input: ParseStream<'_>| {
        while !input.is_empty() {
            let key = Ident::parse_any(input).map_err(|error| {
                let why = format!("expected a named option, such as `{example} = \"…\"`");
                syn::Error::new(error.span(), why)
            })?;
            let value = input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?;
            visit(Written { key, value });
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(())
    };
    parser.parse2(tokens)
}

/// Looks through the invisible group that `macro_rules!` puts around a fragment.
pub(crate) fn literal_text(value: &Expr) -> Option<String> {
    match value {
        Expr::Group(group) => literal_text(&group.expr),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
            literal_text(&unary.expr).map(|digits| format!("-{digits}"))
        }
        Expr::Lit(literal) => match &literal.lit {
            Lit::Str(text) => Some(text.value()),
            Lit::Int(number) => Some(format!("{}{}", number.base10_digits(), number.suffix())),
            Lit::Float(number) => Some(number.to_string()),
            Lit::Bool(flag) => Some(flag.value.to_string()),
            _ => None,
        },
        _ => None,
    }
}

pub(crate) fn options_of(meta: &Meta) -> TokenStream {
    match meta {
        Meta::List(list) => list.tokens.clone(),
        _ => TokenStream::new(),
    }
}
