//! What can be told from the way a type is written.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{
    GenericArgument, Lifetime, PathArguments, ReturnType, Signature, Type, TypeParamBound,
    TypeReference,
};

/// Looks through parentheses, and the invisible group that `macro_rules!` puts around a type.
pub(crate) fn peeled(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => peeled(&group.elem),
        Type::Paren(paren) => peeled(&paren.elem),
        ty => ty,
    }
}

/// Returns whether the signature spells out that a call does nothing until its value is awaited.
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

pub(crate) fn is_inject(ty: &Type) -> bool {
    matches!(peeled(ty), Type::Path(ty) if is_named(&ty.path, "Inject"))
}

/// Returns whether the type is `&mut Steps`. Any other `Steps` is a type of the user's.
pub(crate) fn is_steps(ty: &Type) -> bool {
    let borrowed = as_reference(ty).filter(|reference| reference.mutability.is_some());
    borrowed
        .is_some_and(|ty| matches!(peeled(&ty.elem), Type::Path(ty) if is_named(&ty.path, "Steps")))
}

/// Returns the return type, fit to be another type's argument, which `!` is not.
pub(crate) fn output(sig: &Signature) -> TokenStream {
    match &sig.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, ty) if matches!(peeled(ty), Type::Never(_)) => {
            quote!(::core::convert::Infallible)
        }
        ReturnType::Type(_, ty) => quote!(#ty),
    }
}

pub(crate) fn as_reference(ty: &Type) -> Option<&TypeReference> {
    match peeled(ty) {
        Type::Reference(reference) => Some(reference),
        _ => None,
    }
}

pub(crate) fn is_static(lifetime: Option<&Lifetime>) -> bool {
    lifetime.is_some_and(|lifetime| lifetime.ident == "static")
}
