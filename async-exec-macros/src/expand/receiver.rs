//! Renames `self` in a body, for when the task holds a copy of it under another name.
//!
//! Before: `println!("{self:?}"); self.send()`. After: `println!("{__self:?}"); __self.send()`.

use proc_macro2::{Delimiter, Ident, Literal, Spacing, TokenStream, TokenTree};

pub(super) const RENAMED: &str = "__self";

pub(super) fn rename(body: TokenStream) -> TokenStream {
    rename_in(body, None)
}

/// `in_macro` is the macro whose arguments these tokens are.
fn rename_in(tokens: TokenStream, in_macro: Option<&str>) -> TokenStream {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let punct = |at: usize| match tokens.get(at) {
        Some(TokenTree::Punct(punct)) => Some((punct.as_char(), punct.spacing())),
        _ => None,
    };
    // This many arguments come before the one that may be a format string.
    let mut before_format = match in_macro {
        None | Some("vec" | "concat" | "stringify" | "matches" | "json") => None,
        Some(name) => Some(if name.ends_with("_eq") || name.ends_with("_ne") { 2 } else { 0 }),
    };
    let mut in_nested_fn = false;
    let mut renamed = TokenStream::new();
    for (at, token) in tokens.iter().enumerate() {
        let token = match token {
            // A nested function has its own `self`.
            _ if in_nested_fn => {
                let is_body = matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
                in_nested_fn = !is_body && !matches!(punct(at), Some((';', _)));
                token.clone()
            }
            TokenTree::Ident(ident) if ident == "fn" || ident == "use" => {
                in_nested_fn = matches!(tokens.get(at + 1), Some(TokenTree::Ident(_)));
                token.clone()
            }
            TokenTree::Ident(ident) if ident == "self" => match punct(at + 1) {
                Some((':', Spacing::Joint)) => token.clone(),
                // Here `self` is a field's name, as in `info_span!("…", self = …)`.
                Some(('=', Spacing::Alone)) if in_macro.is_some() => token.clone(),
                _ => Ident::new(RENAMED, ident.span()).into(),
            },
            TokenTree::Group(group) => {
                let called = match (
                    at.checked_sub(2).map(|at| &tokens[at]),
                    at.checked_sub(1).and_then(punct),
                ) {
                    (Some(TokenTree::Ident(name)), Some(('!', _))) => Some(name.to_string()),
                    _ => None,
                };
                crate::parse::grouping::refilled(
                    group,
                    rename_in(group.stream(), called.as_deref()),
                )
            }
            TokenTree::Punct(punct) if punct.as_char() == ',' => {
                before_format = before_format.map(|count: usize| count.saturating_sub(1));
                token.clone()
            }
            TokenTree::Literal(literal)
                if before_format == Some(0)
                    && (at == 0 || matches!(punct(at - 1), Some((',', _)))) =>
            {
                match syn::Lit::new(literal.clone()) {
                    syn::Lit::Str(format) => {
                        before_format = None;
                        rename_in_format(literal, &format.value()).into()
                    }
                    _ => token.clone(),
                }
            }
            _ => token.clone(),
        };
        renamed.extend([token]);
    }
    renamed
}

fn rename_in_format(literal: &Literal, format: &str) -> Literal {
    let pieces = format.split("{{").map(|piece| {
        piece
            .replace("{self}", &format!("{{{RENAMED}}}"))
            .replace("{self:", &format!("{{{RENAMED}:"))
    });
    let renamed = pieces.collect::<Vec<String>>().join("{{");
    if renamed == format {
        return literal.clone();
    }
    let mut new = Literal::string(&renamed);
    new.set_span(literal.span());
    new
}
