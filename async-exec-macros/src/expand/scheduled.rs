//! `#[scheduled]`. The function is left as written, and a registration is added beside it.
//!
//! The outermost attribute consumes its repeats, and one on an impl block those of its methods.

use async_exec_core::options::Place;
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, FnArg, ImplItem, ItemImpl, Meta, ReceiverKind, Signature, Type};

use super::body;
use crate::model::Trigger;
use crate::parse::grouping::refilled;
use crate::parse::types::peeled;
use crate::parse::{Errors, Function, Occurrence, options_of, take_occurrences};
use crate::validate::{self, signature};

const WITH_ASYNC_TRAIT: &str =
    "`#[async_trait]` has rewritten this method; put `#[scheduled]` on the impl block, above it";

pub(crate) fn expand(tokens: TokenStream, item: TokenStream) -> TokenStream {
    if let Ok(block) = syn::parse2::<ItemImpl>(item.clone()) {
        return expand_block(tokens, block);
    }
    let mut function = match Function::parse_for("scheduled", item) {
        Ok(function) => function,
        Err(unchanged) => return unchanged,
    };
    let mut errors = Errors::default();
    let mut occurrences =
        vec![Occurrence { options: tokens, span: Span::call_site(), condition: None }];
    occurrences.extend(take_occurrences(&mut function.attrs));
    signature::reject_attribute("async_task", &mut function.attrs, &mut errors);
    if let Some(receiver) = function.sig.receiver()
        && !signature::is_from_async_trait(&function.sig)
    {
        errors.add(receiver, "to schedule a method, also put `#[scheduled]` on its impl block");
    }
    let ident = &function.sig.ident;
    let target = Target {
        name: ident.unraw().to_string(),
        path: ident.to_token_stream(),
        owner: None,
        runtime: quote!(::async_exec_runtime),
    };
    let registration = register(&target, &function.sig, &occurrences, &mut errors);
    let allowances = allowances(&function.attrs);
    let registration = registration.map(|registration| quote!(#allowances #registration));
    quote!(#errors #function #registration)
}

fn expand_block(tokens: TokenStream, mut block: ItemImpl) -> TokenStream {
    let mut errors = Errors::default();
    let runtime = validate::options::read(tokens, &[Place::Block], &mut errors).runtime();
    if !block.generics.params.is_empty() {
        errors.add(
            &block.generics,
            "a job cannot be generic; schedule the methods of a concrete type",
        );
    }
    let owner = &*block.self_ty;
    let type_name = match peeled(owner) {
        Type::Path(ty) => ty.path.segments.last().map(|segment| segment.ident.unraw().to_string()),
        _ => None,
    };
    let type_name = type_name.unwrap_or_else(|| owner.to_token_stream().to_string());
    let as_trait = block.trait_.as_ref().map(|(path, _)| quote!(as #path));
    let mut registrations = Vec::new();
    for item in &mut block.items {
        let ImplItem::Fn(method) = item else { continue };
        let occurrences = take_occurrences(&mut method.attrs);
        if occurrences.is_empty() {
            continue;
        }
        signature::reject_attribute("async_task", &mut method.attrs, &mut errors);
        let ident = &method.sig.ident;
        let name = format!("{type_name}::{}", ident.unraw());
        let target = Target {
            name,
            path: quote!(<#owner #as_trait>::#ident),
            owner: Some(owner),
            runtime: runtime.clone(),
        };
        let cfgs = method.attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
        let registration = register(&target, &method.sig, &occurrences, &mut errors);
        let allowances = allowances(block.attrs.iter().chain(&method.attrs));
        registrations
            .push(registration.map(|registration| quote!(#(#cfgs)* #allowances #registration)));
    }
    if registrations.is_empty() && errors.count() == 0 {
        errors.add(
            owner,
            "no method here has a schedule; add one such as `#[scheduled(fixed_rate = \"1m\")]`",
        );
    }
    quote!(#errors #block #(#registrations)*)
}

/// The registration repeats the function's types, so it needs the lints that the function allows.
fn allowances<'a>(attrs: impl IntoIterator<Item = &'a Attribute>) -> TokenStream {
    let allows =
        |attr: &&Attribute| attr.path().is_ident("allow") || attr.path().is_ident("expect");
    let lints = attrs.into_iter().filter(allows).map(|attr| options_of(&attr.meta));
    quote!(#(#[allow(#lints)])*)
}

struct Target<'a> {
    name: String,
    path: TokenStream,
    owner: Option<&'a Type>,
    /// This path is used unless the job has a `crate` option of its own.
    runtime: TokenStream,
}

fn register(
    target: &Target<'_>,
    sig: &Signature,
    occurrences: &[Occurrence],
    errors: &mut Errors,
) -> Option<TokenStream> {
    let job = validate::job::read_job(occurrences, errors);
    if signature::is_from_async_trait(sig) {
        errors.add(&sig.ident, WITH_ASYNC_TRAIT);
        return None;
    } else if !sig.generics.params.is_empty() {
        errors
            .add(&sig.generics, "a job cannot be generic; schedule a function that calls this one");
    }
    let runtime = job.options.krate(target.runtime.clone());
    let private = quote!(#runtime::__private);
    let (needs, arguments): (Vec<TokenStream>, Vec<TokenStream>) =
        sig.inputs.iter().map(|input| supply(input, target.owner, &private, errors)).unzip();
    if errors.count() > 0 {
        return None;
    }
    let Target { name, path, .. } = target;
    let (blocking, options) = (body::is_blocking(sig, &private), job.options.list(&private));
    let triggers = job.triggers.iter().map(|Trigger { options, condition }| {
        let (condition, options) = (condition.iter(), options.list(&private));
        quote!(#(#[cfg(#condition)])* #options)
    });
    let location = quote_spanned!(sig.ident.span()=> ::core::panic::Location::caller());
    let conditions: Option<Vec<&Meta>> =
        occurrences.iter().map(|occurrence| occurrence.condition.as_ref()).collect();
    let conditions = conditions.map(|conditions| quote!(#[cfg(any(#(#conditions),*))]));
    // The instance is bound to a name, since the future that a method returns may borrow it.
    let instance = target.owner.filter(|_| sig.receiver().is_some());
    let binding = instance.map(|owner| quote!(let __instance = __state.shared::<#owner>();));
    let call = (binding.unwrap_or_default(), quote!(#path(#(#arguments),*)));
    let body = body::run(sig, call, &TokenStream::new(), &job.options, &private);
    let registration = quote! {
        #conditions
        const _: () = {
            static __JOB: #private::JobDef = #private::JobDef {
                name: #name,
                module: ::core::module_path!(),
                location: #location,
                blocking: #blocking,
                options: #options,
                triggers: &[#(#triggers),*],
                needs: &[#(#needs),*],
                body: |__state, __context| #body,
            };
            #private::inventory::submit!(#private::JobEntry(&__JOB));
        };
    };
    Some(match target.owner {
        Some(owner) => spell_out_self(registration, owner),
        None => registration,
    })
}

/// The registration stands outside the impl block, where `Self` has no meaning.
fn spell_out_self(tokens: TokenStream, owner: &Type) -> TokenStream {
    let mut tokens = tokens.into_iter().peekable();
    let mut spelled = TokenStream::new();
    while let Some(token) = tokens.next() {
        spelled.extend(match token {
            TokenTree::Ident(ident) if ident == "Self" => match tokens.peek() {
                Some(TokenTree::Punct(next)) if next.as_char() == ':' => quote!(<#owner>),
                _ => quote!(#owner),
            },
            TokenTree::Group(group) => {
                refilled(&group, spell_out_self(group.stream(), owner)).into()
            }
            token => token.into_token_stream(),
        });
    }
    spelled
}

/// Returns what one argument needs from the state, and the expression that supplies it.
fn supply(
    input: &FnArg,
    owner: Option<&Type>,
    private: &TokenStream,
    errors: &mut Errors,
) -> (TokenStream, TokenStream) {
    let span = input.span().resolved_at(Span::call_site());
    let receiver = match input {
        FnArg::Receiver(receiver) => receiver,
        FnArg::Typed(typed) => {
            let (attrs, ty) =
                (typed.attrs.iter().filter(|attr| attr.path().is_ident("cfg")), &typed.ty);
            let cfgs = quote!(#(#attrs)*);
            let argument = quote!(<#ty as #private::JobArgument>);
            return (
                quote!(#cfgs #argument::NEED),
                quote!(#cfgs #argument::supply(&__state, &__context)),
            );
        }
    };
    let shared = quote!(__instance);
    let argument = match &receiver.kind {
        ReceiverKind::Reference(_, _, Some(_)) => {
            errors.add(receiver, "a job's instance is shared, so it cannot take `&mut self`; take `&self`, with a `Mutex` inside");
            shared
        }
        ReceiverKind::Reference(..) => quote!(&#shared),
        ReceiverKind::Typed(_, ty) if matches!(**ty, Type::Reference(_)) => quote!(&#shared),
        ReceiverKind::Typed(..) => shared,
        _ => quote_spanned!(span=> ::core::clone::Clone::clone(&*#shared)),
    };
    (quote!(#private::need::<#owner>), argument)
}
