//! `#[scheduled]`. The function is left as written, and a registration is added beside it.
//!
//! The outermost attribute consumes its repeats, and one on an impl block those of its methods.

use async_exec_core::Overlap;
use async_exec_core::options::{ATTEMPTS, JOB, TRIGGER, check_trigger, overlap};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, FnArg, ImplItem, ItemImpl, Meta, ReceiverKind, Signature, Token, Type};

use crate::function::{Function, is_async, is_named, options_of, peeled};
use crate::grouping::refilled;
use crate::options::{Errors, Options, Value, literals};
use crate::task::WITH_SCHEDULED;

/// One occurrence of the attribute.
struct Occurrence {
    options: TokenStream,
    span: Span,
    /// The condition of a `cfg_attr` around it.
    condition: Option<Meta>,
}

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
    reject_async_task(&mut function.attrs, &mut errors);
    if let Some(receiver) = function.sig.receiver() {
        errors.add(receiver, "to schedule a method, also put `#[scheduled]` on its impl block");
    }
    let ident = &function.sig.ident;
    let target = Target {
        name: ident.unraw().to_string(),
        path: ident.to_token_stream(),
        owner: None,
        krate: None,
    };
    let registration = register(&target, &function.sig, &occurrences, &mut errors);
    quote!(#errors #function #registration)
}

fn expand_block(tokens: TokenStream, mut block: ItemImpl) -> TokenStream {
    let mut errors = Errors::default();
    let krate = Options::parse(tokens, &[], &mut errors).krate;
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
        reject_async_task(&mut method.attrs, &mut errors);
        let ident = &method.sig.ident;
        let name = format!("{type_name}::{}", ident.unraw());
        let target = Target {
            name,
            path: quote!(<#owner #as_trait>::#ident),
            owner: Some(owner),
            krate: krate.clone(),
        };
        let cfgs = method.attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
        let registration = register(&target, &method.sig, &occurrences, &mut errors);
        registrations.push(registration.map(|registration| quote!(#(#cfgs)* #registration)));
    }
    if registrations.is_empty() && errors.count() == 0 {
        errors.add(
            owner,
            "no method here has a schedule; add one such as `#[scheduled(fixed_rate = \"1m\")]`",
        );
    }
    quote!(#errors #block #(#registrations)*)
}

fn reject_async_task(attrs: &mut Vec<Attribute>, errors: &mut Errors) {
    for attr in attrs.extract_if(.., |attr| is_named(attr.path(), "async_task")) {
        errors.add(attr, WITH_SCHEDULED);
    }
}

fn take_occurrences(attrs: &mut Vec<Attribute>) -> Vec<Occurrence> {
    let mut found = Vec::new();
    let mut note = |meta: &Meta, condition: Option<&Meta>| {
        let is_ours = is_named(meta.path(), "scheduled");
        if is_ours {
            found.push(Occurrence {
                options: options_of(meta),
                span: meta.span(),
                condition: condition.cloned(),
            });
        }
        is_ours
    };
    attrs.retain_mut(|attr| {
        // On a method, `cfg_attr` arrives unexpanded.
        if attr.path().is_ident("cfg_attr")
            && let Ok(parts) = attr.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            && let Some(condition) = parts.first()
        {
            let others: Vec<&Meta> =
                parts.iter().skip(1).filter(|meta| !note(meta, Some(condition))).collect();
            attr.meta = syn::parse_quote!(cfg_attr(#condition, #(#others),*));
            return !others.is_empty();
        }
        !note(&attr.meta, None)
    });
    found
}

struct Target<'a> {
    name: String,
    path: TokenStream,
    owner: Option<&'a Type>,
    krate: Option<syn::Path>,
}

/// Splits the occurrences into the options of the job and those of each trigger.
fn parse_all(occurrences: &[Occurrence], errors: &mut Errors) -> (Options, Vec<TokenStream>) {
    let mut job = Options::default();
    let mut triggers = Vec::new();
    let mut allows_overlap = None;
    let faults_at_start = errors.count();
    for Occurrence { options, span, condition } in occurrences {
        let faults = errors.count();
        let parsed =
            Options::parse(options.clone(), &[TRIGGER, JOB, ATTEMPTS, &["retry_if"]], errors);
        let (own, shared): (Vec<_>, Vec<_>) =
            parsed.values.into_iter().partition(|value| TRIGGER.contains(&value.name.as_str()));
        let given: Vec<&str> = own.iter().map(|value| value.name.as_str()).collect();
        if let (Err((guilty, why)), true) = (check_trigger(&given), errors.count() == faults) {
            errors.push(syn::Error::new(guilty.map_or(*span, |at| own[at].key.span()), why));
        }
        let allow = own
            .iter()
            .find(|value| value.name == "overlap" && overlap(&value.text) == Ok(Overlap::Allow));
        allows_overlap = allows_overlap.or(allow.map(|value| value.key.clone()));
        for mut value in shared {
            value.condition = condition.as_ref().map(ToTokens::to_token_stream);
            let clashes = |earlier: &&Value| {
                let conditions = earlier.condition.as_ref().zip(value.condition.as_ref());
                earlier.name == value.name
                    && earlier.text != value.text
                    && conditions.is_none_or(|(one, other)| one.to_string() == other.to_string())
            };
            match job.values.iter().find(clashes) {
                None => job.values.push(value),
                Some(_) => errors.add(
                    &value.key,
                    format!(
                        "repeated attributes make one job, which has one `{}`; give it once",
                        value.name
                    ),
                ),
            }
        }
        job.retry_if = job.retry_if.or(parsed.retry_if);
        job.krate = job.krate.or(parsed.krate);
        let (condition, own) = (condition.iter(), literals(&own));
        triggers.push(quote!(#(#[cfg(#condition)])* #own));
    }
    if errors.count() == faults_at_start {
        job.check_prerequisites(errors);
    }
    if let (Some(key), Some(_)) = (allows_overlap, job.get("lock")) {
        errors.add(key, "a `lock` admits one run at a time; use `skip` or `queue`");
    }
    (job, triggers)
}

fn register(
    target: &Target<'_>,
    sig: &Signature,
    occurrences: &[Occurrence],
    errors: &mut Errors,
) -> Option<TokenStream> {
    let (mut job, triggers) = parse_all(occurrences, errors);
    job.krate = job.krate.or(target.krate.clone());
    if !sig.generics.params.is_empty() {
        errors
            .add(&sig.generics, "a job cannot be generic; schedule a function that calls this one");
    }
    let runtime = job.runtime();
    let private = quote!(#runtime::__private);
    let (needs, arguments): (Vec<TokenStream>, Vec<TokenStream>) =
        sig.inputs.iter().map(|input| supply(input, target.owner, &private, errors)).unzip();
    if errors.count() > 0 {
        return None;
    }
    let Target { name, path, .. } = target;
    let blocking = !is_async(sig);
    let awaited = (!blocking).then(|| quote!(.await));
    let (options, result) = (literals(&job.values), to_result(&job, &private));
    let location = quote_spanned!(sig.ident.span()=> ::core::panic::Location::caller());
    let conditions: Option<Vec<&Meta>> =
        occurrences.iter().map(|occurrence| occurrence.condition.as_ref()).collect();
    let conditions = conditions.map(|conditions| quote!(#[cfg(any(#(#conditions),*))]));
    let at_name = sig.ident.span().resolved_at(Span::call_site());
    let body = quote_spanned!(at_name=> #private::body(async move {
        let __value = #path(#(#arguments),*) #awaited;
        #result
    }));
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

/// Turns `__value`, whatever the function returned, into the runtime's `Result`.
pub(crate) fn to_result(options: &Options, private: &TokenStream) -> TokenStream {
    let may_retry = options.may_retry(&quote!(&__value));
    quote! {
        let (__retry, __describer) = (#may_retry, #private::probe(&__value).describer());
        #private::permanent_unless(__retry, #private::to_result(__describer, __value))
    }
}

/// What one argument needs from the state, and the expression that supplies it.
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
    let shared = quote!(__state.shared::<#owner>());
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
