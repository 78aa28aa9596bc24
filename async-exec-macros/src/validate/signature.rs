//! What a function's signature must be like.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, FnArg, Lifetime, Receiver, ReceiverKind, ReturnType, Safety, Signature, Type,
};

use crate::parse::Errors;
use crate::parse::types::{as_reference, is_async, is_named, is_static, is_steps, peeled};

const WITH_SCHEDULED: &str = "`#[scheduled]` and `#[async_task]` cannot share a function, since a run \
    would seem to end at once; keep `#[scheduled]`, with `executor = \"…\"` to choose where it runs";

/// Removes the other of `#[scheduled]` and `#[async_task]`, which has this name.
pub(crate) fn reject_attribute(name: &str, attrs: &mut Vec<Attribute>, errors: &mut Errors) {
    let found = Vec::from_iter(attrs.extract_if(.., |attr| is_named(attr.path(), name)));
    found.first().into_iter().for_each(|attr| errors.add(attr, WITH_SCHEDULED));
}

/// Returns whether `#[async_trait]` has already turned the method into one that returns a boxed future.
pub(crate) fn is_from_async_trait(sig: &Signature) -> bool {
    sig.generics.lifetimes().any(|parameter| parameter.lifetime.ident == "async_trait")
}

pub(crate) fn reject_qualifiers(sig: &mut Signature, errors: &mut Errors) {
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

pub(crate) fn check_task(sig: &Signature, errors: &mut Errors) {
    for input in &sig.inputs {
        match input {
            FnArg::Receiver(receiver) => check_receiver(receiver, errors),
            FnArg::Typed(typed) => check_argument(&typed.ty, errors),
        }
    }
    let ReturnType::Type(_, output) = &sig.output else { return };
    if sig.asyncness.is_none() && is_async(sig) {
        errors.add(output, "the task would only make this future; write `async fn` to run it");
    }
    let why = "a task's result outlives its arguments, so it cannot borrow; return an owned value";
    reject_borrows(output, why, errors);
}

fn check_receiver(receiver: &Receiver, errors: &mut Errors) {
    let is_mutable = match &receiver.kind {
        ReceiverKind::Reference(_, _, mutability) => mutability.is_some(),
        ReceiverKind::Typed(_, ty) => as_reference(ty).is_some_and(|ty| ty.mutability.is_some()),
        _ => false,
    };
    if is_mutable {
        errors.add(receiver, "a task outlives its call, so it cannot take `&mut self`; take `self: Arc<Self>`, with a `Mutex` inside");
    }
}

/// Checks that the argument can be copied for the task.
pub(crate) fn check_argument(ty: &Type, errors: &mut Errors) {
    let reference = as_reference(ty).filter(|ty| !is_static(ty.lifetime.as_ref()));
    match reference {
        _ if is_steps(ty) => errors.add(ty, "steps are kept in a store, so only a `#[durable_task]` can take `Steps`"),
        Some(reference) if reference.mutability.is_some() => errors.add(
            ty,
            "a task outlives its call, so it cannot take `&mut`; take the value and return it, or share it as `Arc<Mutex<…>>`",
        ),
        Some(reference) if matches!(peeled(&reference.elem), Type::TraitObject(_)) => {
            errors.add(ty, "a trait object cannot be copied for the task; take `Arc<dyn …>`");
        }
        _ => reject_borrows(
            reference.map_or(ty, |reference| &reference.elem),
            "a borrow inside a type cannot be copied for the task; use an owned type, such as `String` for `&str`",
            errors,
        ),
    }
}

/// Reports the first borrow in `ty` that ties it to the caller.
fn reject_borrows(ty: &Type, why: &str, errors: &mut Errors) {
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
