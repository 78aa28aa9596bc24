//! A function whose body stays raw tokens, so that half-typed code still expands.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Signature, Token, Visibility};

use super::types::is_named;

pub(crate) struct Function {
    /// The list holds both outer and inner attributes.
    pub(crate) attrs: Vec<Attribute>,
    pub(crate) vis: Visibility,
    pub(crate) sig: Signature,
    /// A declaration in a trait has no body.
    pub(crate) body: Option<Group>,
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let mut attrs = Attribute::parse_outer(input)?;
        let (vis, sig) = (input.parse()?, input.parse()?);
        if input.parse::<Option<Token![;]>>()?.is_some() {
            return Ok(Self { attrs, vis, sig, body: None });
        }
        let TokenTree::Group(mut block) = input.parse()? else {
            return Err(input.error("expected a body"));
        };
        // A `$body:block` from `macro_rules!` arrives wrapped in an invisible group.
        while block.delimiter() == Delimiter::None
            && let Some(TokenTree::Group(inner)) = block.stream().into_iter().next()
        {
            block = inner;
        }
        let split = |input: ParseStream<'_>| {
            Ok((Attribute::parse_inner(input)?, input.parse::<TokenStream>()?))
        };
        let (inner_attrs, statements) = syn::parse::Parser::parse2(split, block.stream())?;
        attrs.extend(
            inner_attrs.into_iter().map(|attr| Attribute { style: syn::AttrStyle::Outer, ..attr }),
        );
        let mut body = Group::new(Delimiter::Brace, statements);
        body.set_span(block.span());
        Ok(Self { attrs, vis, sig, body: Some(body) })
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { attrs, vis, sig, body } = self;
        let body = body.as_ref().map_or_else(|| quote!(;), ToTokens::to_token_stream);
        tokens.extend(quote!(#(#attrs)* #vis #sig #body));
    }
}

impl Function {
    /// If `item` is no function, the error comes with the item as it was.
    pub(crate) fn parse_for(attribute: &str, item: TokenStream) -> Result<Self, TokenStream> {
        syn::parse2(item.clone()).map_err(|_| {
            let error =
                syn::Error::new(Span::call_site(), format!("`#[{attribute}]` goes on a function"));
            error.to_compile_error().into_iter().chain(item).collect()
        })
    }

    /// Removes the attributes with this last path segment, and returns them.
    pub(crate) fn take_attrs(&mut self, name: &str) -> Vec<Attribute> {
        self.attrs.extract_if(.., |attr| is_named(attr.path(), name)).collect()
    }
}
