//! The type of a durable task's value.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{GenericArgument, PathArguments, ReturnType, Signature, Type, TypeParamBound};

use crate::parse::types::{is_named, is_static, peeled};

/// Returns the `Ok` of what the function returns, or all of it, after any future. `None` stands for
/// `()`, and for a type that cannot be written in another signature.
pub(super) fn value_type(sig: &Signature, private: &TokenStream) -> Option<TokenStream> {
    let ReturnType::Type(_, returned) = &sig.output else { return None };
    let output = written_output(returned).unwrap_or(returned);
    if let Some(ok) = written_ok(output) {
        return is_nameable(ok).then(|| ok.to_token_stream());
    }
    // Only the compiler can see through an alias.
    is_nameable(output).then(|| {
        let is_future = |ty: &TokenStream| quote!({ use #private::NotAFuture as _; #private::Returns::<#ty>::IS_FUTURE });
        let is_result = |ty: &TokenStream| quote!({ use #private::NotAResult as _; #private::IsResult::<#ty>::IS_RESULT });
        let inner = |ty: &TokenStream, is_future, is_result| quote!(<#private::Inner<#ty, #is_future, #is_result> as #private::Unwrap>::Value);
        let output = output.to_token_stream();
        let awaited = inner(&output, is_future(&output), quote!(false));
        inner(&awaited, quote!(false), is_result(&awaited))
    })
}

fn arguments(path: &syn::Path) -> impl Iterator<Item = &GenericArgument> {
    let last = path.segments.last().and_then(|segment| match &segment.arguments {
        PathArguments::AngleBracketed(list) => Some(&list.args),
        _ => None,
    });
    last.into_iter().flatten()
}

/// Returns the `T` in `impl Future<Output = T>`, which has no other name.
fn written_output(ty: &Type) -> Option<&Type> {
    let Type::ImplTrait(ty) = peeled(ty) else { return None };
    let traits = ty.bounds.iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => Some(&bound.path),
        _ => None,
    });
    traits.flat_map(arguments).find_map(|argument| match argument {
        GenericArgument::AssocType(output) if output.ident == "Output" => Some(&output.ty),
        _ => None,
    })
}

/// Returns the `T` in `Result<T, …>`, whose error need have no name.
fn written_ok(ty: &Type) -> Option<&Type> {
    let Type::Path(ty) = peeled(ty) else { return None };
    match Vec::from_iter(arguments(&ty.path))[..] {
        [GenericArgument::Type(ok), _] if is_named(&ty.path, "Result") => Some(ok),
        _ => None,
    }
}

fn is_nameable(ty: &Type) -> bool {
    struct Check(bool);
    impl VisitMut for Check {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            self.0 &= match ty {
                Type::ImplTrait(_) | Type::Never(_) => false,
                Type::Reference(reference) => is_static(reference.lifetime.as_ref()),
                Type::Path(ty) => {
                    ty.path.segments.first().is_none_or(|first| first.ident != "Self")
                }
                _ => true,
            };
            visit_mut::visit_type_mut(self, ty);
        }

        fn visit_lifetime_mut(&mut self, lifetime: &mut syn::Lifetime) {
            self.0 &= is_static(Some(lifetime));
        }
    }
    let mut check = Check(true);
    check.visit_type_mut(&mut ty.clone());
    check.0
}
