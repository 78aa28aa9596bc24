//! The `#[scheduled]` attributes of one function.

use proc_macro2::{Span, TokenStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Meta, Token};

use super::options_of;
use super::types::is_named;

pub(crate) struct Occurrence {
    pub(crate) options: TokenStream,
    pub(crate) span: Span,
    /// The condition of a `cfg_attr` around the attribute.
    pub(crate) condition: Option<Meta>,
}

pub(crate) fn take_occurrences(attrs: &mut Vec<Attribute>) -> Vec<Occurrence> {
    let mut found = Vec::new();
    let mut note = |meta: &Meta, condition: Option<&Meta>| {
        let is_ours = is_named(meta.path(), "scheduled");
        if is_ours {
            found.push(Occurrence {
                options: options_of(meta),
                span: meta.span(),
                condition: condition.cloned(),
            });
        }
        is_ours
    };
    attrs.retain_mut(|attr| {
        // On a method, `cfg_attr` arrives unexpanded.
        if attr.path().is_ident("cfg_attr")
            && let Ok(parts) = attr.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            && let Some(condition) = parts.first()
        {
            let others: Vec<&Meta> =
                parts.iter().skip(1).filter(|meta| !note(meta, Some(condition))).collect();
            attr.meta = syn::parse_quote!(cfg_attr(#condition, #(#others),*));
            return !others.is_empty();
        }
        !note(&attr.meta, None)
    });
    found
}
