//! A function whose body stays raw tokens, so that half-typed code still expands.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::{
    Attribute, GenericArgument, Meta, PathArguments, ReturnType, Safety, Signature, Token, Type,
    TypeParamBound, Visibility,
};

use crate::options::Errors;

pub(crate) struct Function {
    /// Outer and inner ones.
    pub(crate) attrs: Vec<Attribute>,
    pub(crate) vis: Visibility,
    pub(crate) sig: Signature,
    /// `None` for a declaration in a trait.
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

    pub(crate) fn output(&self) -> TokenStream {
        match &self.sig.output {
            ReturnType::Default => quote!(()),
            // `!` cannot be a type's argument.
            ReturnType::Type(_, ty) if matches!(peeled(ty), Type::Never(_)) => {
                quote!(::core::convert::Infallible)
            }
            ReturnType::Type(_, ty) => ty.to_token_stream(),
        }
    }

    /// Removes the attributes with this last path segment, and returns them.
    pub(crate) fn take_attrs(&mut self, name: &str) -> Vec<Attribute> {
        self.attrs.extract_if(.., |attr| is_named(attr.path(), name)).collect()
    }

    pub(crate) fn reject_qualifiers(&mut self, errors: &mut Errors) {
        let sig = &mut self.sig;
        let qualifiers = [
            sig.constness.take().map(|token| token.to_token_stream()),
            sig.abi.take().map(|abi| abi.to_token_stream()),
            match std::mem::take(&mut sig.safety) {
                Safety::Unsafe(token) => Some(token.to_token_stream()),
                _ => None,
            },
        ];
        for qualifier in qualifiers.into_iter().flatten() {
            errors.add(
                &qualifier,
                format!("async-exec cannot run a `{qualifier}` function; wrap it in a plain one"),
            );
        }
    }
}

/// Looks through parentheses, and the invisible group that `macro_rules!` puts around a type.
pub(crate) fn peeled(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => peeled(&group.elem),
        Type::Paren(paren) => peeled(&paren.elem),
        ty => ty,
    }
}

/// Whether a call does nothing until its value is awaited.
pub(crate) fn is_async(sig: &Signature) -> bool {
    fn is_future(ty: &Type) -> bool {
        let bounds = match peeled(ty) {
            Type::ImplTrait(ty) => &ty.bounds,
            Type::TraitObject(ty) => &ty.bounds,
            Type::Path(ty) if is_named(&ty.path, "Pin") || is_named(&ty.path, "Box") => {
                let Some(PathArguments::AngleBracketed(inner)) =
                    ty.path.segments.last().map(|segment| &segment.arguments)
                else {
                    return false;
                };
                return matches!(inner.args.first(), Some(GenericArgument::Type(ty)) if is_future(ty));
            }
            Type::Path(ty) => return is_named(&ty.path, "BoxFuture"),
            _ => return false,
        };
        bounds.iter().any(
            |bound| matches!(bound, TypeParamBound::Trait(bound) if is_named(&bound.path, "Future")),
        )
    }
    sig.asyncness.is_some() || matches!(&sig.output, ReturnType::Type(_, ty) if is_future(ty))
}

pub(crate) fn is_named(path: &syn::Path, name: &str) -> bool {
    path.segments.last().is_some_and(|segment| segment.ident == name)
}

pub(crate) fn options_of(meta: &Meta) -> TokenStream {
    match meta {
        Meta::List(list) => list.tokens.clone(),
        _ => TokenStream::new(),
    }
}
