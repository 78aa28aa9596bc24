//! How each argument gets from the call into the task.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Pat, PatType, Receiver, ReceiverKind, Type};

use super::receiver::RENAMED;
use crate::parse::types::{as_reference, is_static};

pub(super) struct Argument {
    /// Every statement about the argument repeats its `#[cfg]`s.
    pub(super) cfgs: Vec<Attribute>,
    lints: Vec<Attribute>,
    /// The wrapper calls the argument by this name.
    pub(super) outer: Ident,
    /// The task holds the argument under this name.
    pub(super) held: Ident,
    pub(super) pattern: TokenStream,
    pub(super) borrowed: bool,
}

impl Argument {
    /// Rewrites `input` into the wrapper's plain parameter. Returns `None` for a `self` that the
    /// task can simply capture, unless it is needed more than once.
    pub(super) fn take(index: usize, input: &mut FnArg, repeated: bool) -> Option<Self> {
        match input {
            FnArg::Receiver(receiver) => Self::from_receiver(receiver, repeated),
            FnArg::Typed(typed) => Some(Self::from_typed(index, typed)),
        }
    }

    fn from_receiver(receiver: &mut Receiver, repeated: bool) -> Option<Self> {
        let borrowed = match &receiver.kind {
            ReceiverKind::Reference(_, lifetime, _) => !is_static(lifetime.as_ref()),
            ReceiverKind::Typed(_, ty) => is_borrowed(ty),
            _ => false,
        };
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

    pub(super) fn from_typed(index: usize, typed: &mut PatType) -> Self {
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
        let borrowed = is_borrowed(&typed.ty);
        let pattern =
            std::mem::replace(&mut *typed.pat, syn::parse_quote!(#outer)).to_token_stream();
        Self { cfgs, lints, outer, held, pattern, borrowed }
    }

    /// Emits the wrapper's statement that makes the argument a value that the task can own.
    pub(super) fn hold(&self, private: &TokenStream) -> TokenStream {
        let Self { cfgs, outer, held, .. } = self;
        if self.borrowed {
            quote_spanned!(held.span()=> #(#cfgs)* let #held = #private::Owned::new(#outer);)
        } else {
            quote!(#(#cfgs)* let #held = #outer;)
        }
    }

    pub(super) fn clone_held(&self) -> TokenStream {
        let Self { cfgs, held, .. } = self;
        quote_spanned!(held.span()=> #(#cfgs)* let #held = ::core::clone::Clone::clone(&#held);)
    }

    /// Emits statements that move the whole argument into the task, so that it drops there, and bind the pattern.
    pub(super) fn bind(&self) -> TokenStream {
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

fn is_borrowed(ty: &Type) -> bool {
    as_reference(ty).is_some_and(|ty| !is_static(ty.lifetime.as_ref()))
}

/// Returns `ty` as it can be written inside a body: with `_` for each `impl Trait`.
pub(super) fn nameable(ty: TokenStream) -> TokenStream {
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
