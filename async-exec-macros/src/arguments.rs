//! How each argument gets from the call into the task.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Lifetime, Pat, PatType, Receiver, ReceiverKind, Type, TypeReference};

use crate::function::peeled;
use crate::options::Errors;
use crate::receiver::RENAMED;

pub(crate) struct Argument {
    /// Its `#[cfg]`s, which every statement about it repeats.
    pub(crate) cfgs: Vec<Attribute>,
    lints: Vec<Attribute>,
    /// What the wrapper calls it.
    pub(crate) outer: Ident,
    /// What the task holds it as.
    pub(crate) held: Ident,
    pub(crate) pattern: TokenStream,
    pub(crate) borrowed: bool,
}

impl Argument {
    /// Rewrites `input` into the wrapper's plain parameter. Returns `None` for a `self` that the
    /// task can simply capture, unless it is needed more than once.
    pub(crate) fn take(
        index: usize,
        input: &mut FnArg,
        repeated: bool,
        errors: &mut Errors,
    ) -> Option<Self> {
        match input {
            FnArg::Receiver(receiver) => Self::from_receiver(receiver, repeated, errors),
            FnArg::Typed(typed) => Some(Self::from_typed(index, typed, errors)),
        }
    }

    fn from_receiver(receiver: &mut Receiver, repeated: bool, errors: &mut Errors) -> Option<Self> {
        let reference = match &receiver.kind {
            ReceiverKind::Reference(_, lifetime, mutability) => {
                Some((lifetime.clone(), mutability.is_some()))
            }
            ReceiverKind::Typed(_, ty) => {
                as_reference(ty).map(|ty| (ty.lifetime.clone(), ty.mutability.is_some()))
            }
            _ => None,
        };
        if let Some((_, true)) = reference {
            errors.add(&*receiver, "a task outlives its call, so it cannot take `&mut self`; take `self: Arc<Self>`, with a `Mutex` inside");
        }
        let borrowed = reference.is_some_and(|(lifetime, _)| !is_static(lifetime.as_ref()));
        if !borrowed && !repeated {
            return None;
        }
        let (mutability, span) = (receiver.mutability.take(), receiver.self_token.span);
        let renamed = Ident::new(RENAMED, span);
        let held = Ident::new("__receiver", span.resolved_at(Span::mixed_site()));
        Some(Self {
            cfgs: Vec::new(),
            lints: Vec::new(),
            outer: Ident::new("self", span),
            held,
            pattern: quote!(#mutability #renamed),
            borrowed,
        })
    }

    pub(crate) fn from_typed(index: usize, typed: &mut PatType, errors: &mut Errors) -> Self {
        let reference = as_reference(&typed.ty).filter(|ty| !is_static(ty.lifetime.as_ref()));
        match reference {
            Some(reference) if reference.mutability.is_some() => errors.add(
                &typed.ty,
                "a task outlives its call, so it cannot take `&mut`; take the value and return it, or share it as `Arc<Mutex<…>>`",
            ),
            Some(reference) if is_trait_object(&reference.elem) => {
                errors.add(&typed.ty, "a trait object cannot be copied for the task; take `Arc<dyn …>`");
            }
            _ => reject_borrows(
                reference.map_or(&typed.ty, |reference| &reference.elem),
                "a borrow inside a type cannot be copied for the task; use an owned type, such as `String` for `&str`",
                errors,
            ),
        }
        let span = typed.ty.span().resolved_at(Span::mixed_site());
        let held = format_ident!("__argument{index}", span = span);
        // A plain name stays, for the documentation; one with `_` would draw a lint once used.
        let outer = match &*typed.pat {
            Pat::Ident(plain) if !plain.ident.to_string().starts_with('_') => plain.ident.clone(),
            _ => format_ident!("argument{index}", span = span),
        };
        let (cfgs, lints): (Vec<Attribute>, Vec<Attribute>) =
            typed.attrs.drain(..).partition(|attr| attr.path().is_ident("cfg"));
        typed.attrs.clone_from(&cfgs);
        let borrowed = reference.is_some();
        let pattern =
            std::mem::replace(&mut *typed.pat, syn::parse_quote!(#outer)).to_token_stream();
        Self { cfgs, lints, outer, held, pattern, borrowed }
    }

    /// In the wrapper: makes it a value that the task can own.
    pub(crate) fn hold(&self, private: &TokenStream) -> TokenStream {
        let Self { cfgs, outer, held, .. } = self;
        if self.borrowed {
            quote_spanned!(held.span()=> #(#cfgs)* let #held = #private::Owned::new(#outer);)
        } else {
            quote!(#(#cfgs)* let #held = #outer;)
        }
    }

    pub(crate) fn clone_held(&self) -> TokenStream {
        let Self { cfgs, held, .. } = self;
        quote_spanned!(held.span()=> #(#cfgs)* let #held = ::core::clone::Clone::clone(&#held);)
    }

    /// In the task: moves all of it in, used or not, so that it drops there; then binds the pattern.
    pub(crate) fn bind(&self) -> TokenStream {
        let Self { cfgs, lints, held, pattern, .. } = self;
        let is_unused_name = syn::parse2::<Ident>(pattern.clone())
            .is_ok_and(|name| name.to_string().starts_with('_'));
        let value = match self.borrowed {
            true => quote!(#held.get()),
            // Clippy takes a plain move into such a name for a statement without effect.
            false if is_unused_name => quote!(::core::convert::identity(#held)),
            false => quote!(#held),
        };
        let mutability = (!self.borrowed && self.binds_by_mut_ref()).then(|| quote!(mut));
        quote!(#(#cfgs)* let #mutability #held = #held; #(#cfgs)* #(#lints)* let #pattern = #value;)
    }

    fn binds_by_mut_ref(&self) -> bool {
        self.pattern.to_string().contains("ref mut")
    }
}

fn as_reference(ty: &Type) -> Option<&TypeReference> {
    match peeled(ty) {
        Type::Reference(reference) => Some(reference),
        _ => None,
    }
}

fn is_trait_object(ty: &Type) -> bool {
    matches!(peeled(ty), Type::TraitObject(_))
}

fn is_static(lifetime: Option<&Lifetime>) -> bool {
    lifetime.is_some_and(|lifetime| lifetime.ident == "static")
}

/// Reports the first borrow in `ty` that ties it to the caller.
pub(crate) fn reject_borrows(ty: &Type, why: &str, errors: &mut Errors) {
    struct Finder(Option<TokenStream>);
    impl VisitMut for Finder {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::Reference(reference) if !is_static(reference.lifetime.as_ref()) => {
                    self.0.get_or_insert(reference.to_token_stream());
                }
                // Borrows in the signature of a callback are its own business.
                Type::FnPtr(_) | Type::ImplTrait(_) | Type::TraitObject(_) => {}
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }

        fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
            if !is_static(Some(lifetime)) {
                self.0.get_or_insert(lifetime.to_token_stream());
            }
        }
    }
    let mut finder = Finder(None);
    finder.visit_type_mut(&mut ty.clone());
    if let Some(borrow) = finder.0 {
        errors.add(borrow, why);
    }
}

/// `ty` as it can be written inside a body: with `_` for each `impl Trait`.
pub(crate) fn nameable(ty: TokenStream) -> TokenStream {
    struct Eraser;
    impl VisitMut for Eraser {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::ImplTrait(_) => *ty = syn::parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }
    }
    syn::parse2(ty.clone()).map_or(ty, |mut ty: Type| {
        Eraser.visit_type_mut(&mut ty);
        ty.to_token_stream()
    })
}
