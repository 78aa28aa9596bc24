//! An argument of a durable task that has `#[serde(…)]`. It is stored as the one field of a struct, so
//! that serde itself reads the attributes.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::punctuated::Punctuated;
use syn::{Attribute, Meta, Token};

use crate::parse::literal_text;

pub(super) fn is_serde(attr: &Attribute) -> bool {
    attr.path().is_ident("serde")
}

/// Returns the texts of the options with this name.
fn values(attrs: &[Attribute], option: &str) -> Vec<String> {
    let lists = attrs
        .iter()
        .map(|attr| attr.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated));
    let named = lists.flatten().flatten().filter(|meta| meta.path().is_ident(option));
    named.filter_map(|meta| literal_text(&meta.require_name_value().ok()?.value)).collect()
}

/// Returns the name under which the argument is stored, and then the other names under which it is read.
pub(super) fn names(key: &str, attrs: &[Attribute]) -> Vec<String> {
    let own = values(attrs, "rename").pop().unwrap_or_else(|| key.to_owned());
    [own].into_iter().chain(values(attrs, "alias")).collect()
}

pub(super) struct Wrapper {
    pub(super) name: Ident,
    pub(super) item: TokenStream,
}

impl Wrapper {
    pub(super) fn new(
        index: usize,
        key: &str,
        ty: &TokenStream,
        attrs: &[Attribute],
        private: &TokenStream,
    ) -> Self {
        let (name, serde) =
            (format_ident!("__Argument{index}"), quote!(#private::serde).to_string());
        let rename = values(attrs, "rename").is_empty().then(|| quote!(#[serde(rename = #key)]));
        let item = quote! {
            #[derive(#private::serde::Serialize, #private::serde::Deserialize)]
            #[serde(crate = #serde)]
            struct #name {
                #rename
                #(#attrs)*
                value: #ty,
            }
        };
        Self { name, item }
    }
}
