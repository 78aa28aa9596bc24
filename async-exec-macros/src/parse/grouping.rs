//! rustc ignores the invisible group around a `macro_rules!` expression once an attribute has
//! handed it back, so `x * $e` with `1 + 2` would become `x * 1 + 2`.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::Expr;

/// Puts parentheses around each such expression that a neighbour could split.
pub(crate) fn make_visible(tokens: TokenStream) -> TokenStream {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let is_boundary = |at: Option<usize>| match at.and_then(|at| tokens.get(at)) {
        Some(TokenTree::Punct(punct)) => matches!(punct.as_char(), ',' | ';'),
        neighbour => neighbour.is_none(),
    };
    let rewrite = |(at, token): (usize, &TokenTree)| {
        let TokenTree::Group(group) = token else { return token.clone() };
        let inner = make_visible(group.stream());
        let stands_alone = is_boundary(at.checked_sub(1)) && is_boundary(Some(at + 1));
        if group.delimiter() == Delimiter::None && !stands_alone && can_be_split(&inner) {
            // Our own span keeps `unused_parens` quiet.
            return Group::new(Delimiter::Parenthesis, inner).into();
        }
        refilled(group, inner)
    };
    tokens.iter().enumerate().map(rewrite).collect()
}

/// Returns the group with other contents, and its own delimiter and span.
pub(crate) fn refilled(group: &Group, contents: TokenStream) -> TokenTree {
    let mut new = Group::new(group.delimiter(), contents);
    new.set_span(group.span());
    new.into()
}

fn can_be_split(tokens: &TokenStream) -> bool {
    match syn::parse2(tokens.clone()) {
        Ok(Expr::Binary(_) | Expr::Cast(_) | Expr::Closure(_) | Expr::Range(_)) => true,
        // `&str` is as likely a type, which must stay recognisable.
        Ok(Expr::Unary(_) | Expr::Reference(_)) => {
            syn::parse2::<syn::Type>(tokens.clone()).is_err()
        }
        _ => false,
    }
}
