//! Options as the runtime receives them.

use async_exec_core::options::{Kind, flag};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::model::{Given, Options, Value};

impl Options {
    /// Returns the path of our crate, which is `usual` unless it was renamed.
    pub(super) fn krate(&self, usual: TokenStream) -> TokenStream {
        self.value("crate").map_or(usual, ToTokens::to_token_stream)
    }

    pub(super) fn runtime(&self) -> TokenStream {
        self.krate(quote!(::async_exec_runtime))
    }

    /// Returns an expression for `name`, where it is fixed at compile time.
    pub(super) fn fixed_name(&self, function: &Ident) -> TokenStream {
        let default = || function.unraw().to_string().to_token_stream();
        self.value("name").map_or_else(default, ToTokens::to_token_stream)
    }

    /// Returns a constant expression for `report_args`, unless that option is plainly off.
    pub(super) fn reports_args(&self) -> Option<TokenStream> {
        match self.value("report_args")? {
            Value::Code(constant) => Some(quote!(const { #constant })),
            Value::Text(text) => (flag(text) == Ok(true)).then(|| quote!(true)),
        }
    }

    /// Returns the options that the runtime reads at `enable()`.
    pub(super) fn list(&self, private: &TokenStream) -> TokenStream {
        let is_read = |given: &&Given| !matches!(given.spec.kind, Kind::Function | Kind::Path);
        let pairs =
            self.0.iter().filter(is_read).map(|Given { spec, value, condition, .. }| {
                let (name, condition) = (spec.name, condition.iter());
                let value = match value {
                    Value::Text(text) => quote!(#private::Written::Text(#text)),
                    Value::Code(constant) => {
                        let span = constant.span().resolved_at(Span::call_site());
                        let text = quote_spanned!(span=> #private::constant(&const { #constant }));
                        quote!(#private::Written::Constant(|| #text))
                    }
                };
                quote!(#(#[cfg(#condition)])* (#name, #value))
            });
        quote!(&[#(#pairs),*])
    }

    /// Returns an expression for the `NextTry` after `value`, a reference to what the body returned.
    pub(super) fn next_try(&self, value: &TokenStream, private: &TokenStream) -> TokenStream {
        let mut next = quote!(#private::NextTry::BackOff);
        if let Some(wait) = self.value("retry_after") {
            let span = wait.span().resolved_at(Span::call_site());
            next = quote_spanned!(span=> #private::retry_after(#value, #wait));
        }
        if let Some(predicate) = self.value("retry_if") {
            let span = predicate.span().resolved_at(Span::call_site());
            let may = quote_spanned!(span=> ::core::result::Result::as_ref(#value).is_err_and(#predicate));
            next = quote!(if #may { #next } else { #private::NextTry::Never });
        }
        next
    }
}
