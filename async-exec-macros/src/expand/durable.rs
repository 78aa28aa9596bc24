//! `#[durable_task]`.
//!
//! Before: `async fn send(id: u64, Inject(db): Inject<Db>) -> R { body }`. After, in outline:
//!
//! ```text
//! fn send(id: u64) -> DurableCall<Value> { // the `Ok` of `R`, or all of it
//!     async fn run(id: u64, Inject(db): Inject<Db>) -> R { body }
//!     static TASK: DurableDef = …; // decodes the payload, and calls `run`
//!     DurableCall::new(&TASK, Arguments::new().with("id", &id))
//! }
//! ```
//!
//! A function without a body only declares the task. It has the same call, and nothing to run.

use async_exec_core::options::Place;
use async_exec_core::suggest;
use proc_macro2::{Delimiter, Group, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Expr, FnArg, Ident, Member, Pat, PatType, Type, Visibility};

use super::arguments::Argument;
use super::body;
use super::serde_argument::{Wrapper, is_serde};
use super::value::value_type;
use crate::model::{Given, Options};
use crate::parse::types::{is_async, is_inject, is_steps, peeled};
use crate::parse::{Errors, Function, literal_text, options_of};
use crate::validate::{self, signature};

/// The pieces of the expansion that depend on the arguments.
#[derive(Default)]
struct Wiring {
    parameters: Punctuated<FnArg, syn::Token![,]>,
    /// The name of each argument, and those under which it may be stored.
    keys: Vec<(String, Vec<String>)>,
    /// These variables hold the arguments once they are decoded.
    held: Vec<Ident>,
    /// Each entry has an argument's name and the name of its type.
    shape: Vec<TokenStream>,
    wrappers: Vec<TokenStream>,
    encode: Vec<TokenStream>,
    decode: Vec<TokenStream>,
    /// This code encodes what was decoded.
    recode: Vec<TokenStream>,
    needs: Vec<TokenStream>,
    pass: Vec<TokenStream>,
    /// The stored arguments alone, and their types.
    pass_stored: Vec<TokenStream>,
    types: Vec<TokenStream>,
    /// This code loads the stored steps, if the function takes `Steps`.
    load_steps: TokenStream,
}

pub(crate) fn expand(tokens: TokenStream, item: TokenStream) -> TokenStream {
    let mut run = match Function::parse_for("durable_task", item) {
        Ok(function) => function,
        Err(unchanged) => return unchanged,
    };
    let mut errors = Errors::default();
    let options = validate::options::read(tokens, &[Place::Durable], &mut errors);
    validate::options::check_fixed_name(&options, &mut errors);
    let store = options.krate(quote!(::async_exec_store));
    let private = quote!(#store::__private);
    let name = options.fixed_name(&run.sig.ident);
    signature::reject_qualifiers(&mut run.sig, &mut errors);
    if !run.sig.generics.params.is_empty() && !signature::is_from_async_trait(&run.sig) {
        errors.add(
            &run.sig.generics,
            "a durable task is found by its stored name, so it cannot be generic",
        );
    }
    let is_declaration = run.body.is_none();
    if is_declaration {
        validate::options::check_declaration(&options, &mut errors);
    }
    let mut wiring = Wiring::default();
    for (index, input) in run.sig.inputs.iter().enumerate() {
        match input {
            FnArg::Typed(typed)
                if is_declaration && (is_steps(&typed.ty) || is_inject(&typed.ty)) =>
            {
                errors.add(
                    &typed.ty,
                    "this is not stored, so it belongs on the function that has the body",
                );
            }
            FnArg::Typed(typed) if is_steps(&typed.ty) => {
                wiring.add_steps(typed, is_async(&run.sig), &private, &mut errors);
            }
            FnArg::Typed(typed) => wiring.add(index, typed.clone(), &private, &mut errors),
            FnArg::Receiver(receiver) => errors.add(
                receiver,
                "a durable task cannot be a method; take `Inject<T>` in a free function",
            ),
        }
    }
    let limit_by = wiring.key_source("limit_by", &options, &private, &mut errors);
    if let Some(Given { key, .. }) = options.get("limit_by")
        && errors.count() == 0
        && !is_declaration
        && options.get("cluster_limit").or(options.get("rate_limit")).is_none()
    {
        errors.add(key, "`limit_by` does nothing without `cluster_limit` or `rate_limit`");
    }
    let search_by = wiring.key_source("search_by", &options, &private, &mut errors);
    let on_dead = wiring.on_dead(&options, &store);
    let ignored = wiring.ignored(&options, &mut errors);
    let Wiring {
        parameters, wrappers, encode, decode, recode, needs, pass, load_steps, shape, ..
    } = wiring;
    for input in &mut run.sig.inputs {
        if let FnArg::Typed(typed) = input {
            typed.attrs.retain(|attr| !is_serde(attr));
        }
    }

    // What describes the function stays outside; what changes its body goes with the body.
    let mut instrument = run.take_attrs("instrument");
    instrument.iter_mut().for_each(|attr| name_the_span(attr, &run.sig.ident));
    let mut wrapper = Function {
        attrs: std::mem::replace(&mut run.attrs, instrument),
        vis: std::mem::replace(&mut run.vis, Visibility::Inherited),
        sig: syn::Signature { asyncness: None, inputs: parameters, ..run.sig.clone() },
        body: None,
    };
    let value = value_type(&run.sig, &private).unwrap_or_else(|| quote!(()));
    wrapper.sig.output = syn::parse_quote!(-> #store::DurableCall<#value>);
    let at_name = run.sig.ident.span().resolved_at(Span::call_site());
    let location = quote_spanned!(run.sig.ident.span()=> ::core::panic::Location::caller());
    // The body gets another name, so that it can enqueue its own function.
    run.sig.ident = Ident::new("__durable_body", at_name);
    let (ident, blocking) = (&run.sig.ident, body::is_blocking(&run.sig, &private));
    let call = (load_steps, quote!(#ident(#(#pass),*)));
    let keep = quote!(__output.set(#private::returned(&__value).encode()););
    let (function, attempt, entry) = if is_declaration {
        (None, quote!(#private::no_body()), quote!(DeclaredEntry))
    } else {
        let attempt = body::run(&run.sig, call, &keep, &options, &private);
        (
            Some(&run),
            quote!(#private::attempt(move |__state, __output| #attempt)),
            quote!(DurableEntry),
        )
    };
    let keys = ["limit_by", "search_by"].into_iter().filter_map(|option| {
        let text = options.value(option)?.to_token_stream().to_string().replace(' ', "");
        Some(format!("{option} = {}", text.trim_start_matches('_')))
    });
    let listed = options.list(&private);
    let reports_args = options.reports_args().unwrap_or_else(|| quote!(false));
    let body = if errors.count() > 0 {
        quote!(#errors ::core::unreachable!())
    } else {
        quote! {
            #function
            #(#wrappers)*
            enum __Inner {}
            static __TASK: #private::DurableDef = #private::DurableDef {
                signature: #private::Signature {
                    name: #name,
                    location: #location,
                    blocking: #blocking,
                    reports_args: #reports_args,
                    options: #listed,
                    needs: &[#(#needs),*],
                },
                limit_by: #limit_by,
                search_by: #search_by,
                ignored: &[#(#ignored),*],
                on_dead: #on_dead,
                shape: || #private::Shape {
                    inner_path: ::core::any::type_name::<__Inner>(),
                    arguments: ::std::vec::Vec::from([#(#shape),*]),
                    value: ::core::any::type_name::<#value>(),
                    keys: &[#(#keys),*],
                },
                decode: |__payload| {
                    #(#decode)*
                    let __arguments = #private::Arguments::new();
                    #(#recode)*
                    ::core::result::Result::Ok((#attempt, __arguments))
                },
            };
            #private::inventory::submit!(#private::#entry(&__TASK));
            let __arguments = #private::Arguments::new();
            #(#encode)*
            #private::call(&__TASK, __arguments)
        }
    };
    wrapper.body = Some(Group::new(Delimiter::Brace, body));
    quote!(#wrapper)
}

/// Left alone, `#[instrument]` would take the name of the inner function.
fn name_the_span(instrument: &mut Attribute, function: &Ident) {
    let options = options_of(&instrument.meta);
    let tokens: Vec<String> = options.clone().into_iter().map(|token| token.to_string()).collect();
    let is_name = |option: &[String]| {
        option.first().is_some_and(|first| first == "name" || first.starts_with('"'))
    };
    if !tokens.split(|token| token == ",").any(is_name) {
        let (path, name) = (instrument.path(), function.unraw().to_string());
        instrument.meta = syn::parse_quote!(#path(name = #name, #options));
    }
}

fn stored_name(argument: &Ident) -> String {
    argument.unraw().to_string().trim_start_matches('_').to_owned()
}

/// Splits `order.customer.id` into `order` and the rest.
fn split_fields(tokens: TokenStream) -> (TokenStream, Vec<Member>) {
    let Ok(Expr::Field(field)) = syn::parse2(tokens.clone()) else { return (tokens, Vec::new()) };
    let (argument, mut fields) = split_fields(field.base.to_token_stream());
    fields.push(field.member);
    (argument, fields)
}

impl Wiring {
    /// Returns an expression for the argument or field that an option names, if it is given.
    fn key_source(
        &self,
        option: &str,
        options: &Options,
        private: &TokenStream,
        errors: &mut Errors,
    ) -> TokenStream {
        let Some(value) = options.value(option) else {
            return quote!(::core::option::Option::None);
        };
        let (argument, fields) = split_fields(value.to_token_stream());
        let name = syn::parse2(argument.clone()).map(|argument| stored_name(&argument));
        let name = name.unwrap_or_else(|_| argument.to_string());
        let Some(index) = self.keys.iter().position(|(key, _)| *key == name) else {
            let hint = match &Vec::from_iter(self.keys.iter().map(|(key, _)| &**key))[..] {
                [] => "; this task has none".to_owned(),
                keys => suggest::hint(&name, keys),
            };
            errors.add(argument, format!("`{name}` is not a stored argument{hint}"));
            return TokenStream::new();
        };
        let (stored, held, decode) = (&self.keys[index].1, &self.held[index], &self.decode);
        if fields.is_empty() {
            return quote!(::core::option::Option::Some(#private::KeySource::Argument(&[#(#stored),*])));
        }
        // The decoded value is asked, so the compiler checks the field and serde may rename it.
        quote!(::core::option::Option::Some(#private::KeySource::Field(|__payload| {
            #(#decode)*
            #private::field(&#held #(.#fields)*)
        })))
    }

    fn ignored(&self, options: &Options, errors: &mut Errors) -> Vec<String> {
        let Some(value) = options.value("ignore_args") else { return Vec::new() };
        let list = syn::parse2::<syn::ExprArray>(value.to_token_stream()).ok();
        let names =
            list.and_then(|list| Option::<Vec<_>>::from_iter(list.elems.iter().map(literal_text)));
        let Some(names) = names else {
            errors.add(value, "write a list of names: `ignore_args = [\"coupon\"]`");
            return Vec::new();
        };
        for name in names.iter().filter(|name| self.keys.iter().any(|(_, all)| all.contains(name)))
        {
            errors.add(value, format!("`{name}` is still an argument, so it cannot be ignored"));
        }
        names
    }

    /// Returns an expression for the function that makes the `on_dead` call of a payload, if there is to be one.
    fn on_dead(&self, options: &Options, store: &TokenStream) -> TokenStream {
        let Some(task) = options.value("on_dead") else {
            return quote!(::core::option::Option::None);
        };
        let Self { decode, pass_stored, types, .. } = self;
        let span = task.span().resolved_at(Span::call_site());
        let typed = quote_spanned!(span=> let __on_dead: fn(#(#types),*) -> #store::DurableCall<_> = #task;);
        quote!(::core::option::Option::Some(|__payload| {
            #(#decode)*
            #[allow(clippy::type_complexity)]
            #typed
            #store::__private::checked(__on_dead(#(#pass_stored),*))
        }))
    }

    fn add_steps(
        &mut self,
        typed: &PatType,
        is_async: bool,
        private: &TokenStream,
        errors: &mut Errors,
    ) {
        if !is_async {
            errors.add(
                &typed.ty,
                "steps are awaited, so a task that takes `Steps` must be an `async fn`",
            );
        } else if !self.load_steps.is_empty() {
            errors.add(&typed.ty, "a task has one list of steps, so it takes `Steps` once");
        }
        self.load_steps = quote!(let mut __steps = #private::steps(&__output).await;);
        self.pass.push(quote!(&mut __steps));
    }

    fn add(
        &mut self,
        index: usize,
        mut typed: PatType,
        private: &TokenStream,
        errors: &mut Errors,
    ) {
        let ty = typed.ty.clone();
        if is_inject(&ty) {
            let cfgs = typed.attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
            let cfgs = quote!(#(#cfgs)*);
            self.needs.push(quote!(#cfgs <#ty as #private::JobArgument>::NEED));
            self.pass.push(quote!(#cfgs __state.inject()));
            return;
        }
        let key = match &*typed.pat {
            Pat::Ident(plain) => stored_name(&plain.ident),
            pattern => {
                errors.add(
                    pattern,
                    "a durable task's arguments are stored by name; give this one a plain name",
                );
                String::new()
            }
        };
        let serde = Vec::from_iter(typed.attrs.extract_if(.., |attr| is_serde(attr)));
        // Two parameters under opposite `#[cfg]`s are one argument.
        if !key.is_empty()
            && typed.attrs.is_empty()
            && self.keys.iter().any(|(other, _)| *other == key)
        {
            errors.add(&typed.pat, format!("two arguments would be stored as `{key}`; rename one"));
        }
        self.keys.push((key.clone(), super::serde_argument::names(&key, &serde)));
        signature::check_argument(&ty, errors);
        let Argument { cfgs, outer, held, borrowed, .. } = Argument::from_typed(index, &mut typed);
        let span = held.span().resolved_at(Span::call_site());
        let (stored, passed) = match peeled(&ty) {
            Type::Reference(reference) if borrowed => {
                let borrowed = &reference.elem;
                (
                    quote!(<#borrowed as ::std::borrow::ToOwned>::Owned),
                    quote!(::core::borrow::Borrow::<#borrowed>::borrow(&#held)),
                )
            }
            _ => (ty.to_token_stream(), held.to_token_stream()),
        };
        if serde.is_empty() {
            let view = if borrowed { passed.clone() } else { quote!(&#held) };
            self.encode.push(quote_spanned!(span=> #(#cfgs)* let __arguments = #private::encode(__arguments, #key, #outer);));
            self.decode.push(quote_spanned!(span=> #(#cfgs)* let #held: #stored = #private::decode(__payload, #key)?;));
            self.recode.push(quote_spanned!(span=> #(#cfgs)* let __arguments = #private::encode(__arguments, #key, #view);));
        } else {
            let Wrapper { name, item } = Wrapper::new(index, &key, &stored, &serde, private);
            let owned = if borrowed {
                quote!(::std::borrow::ToOwned::to_owned(#outer))
            } else {
                quote!(#outer)
            };
            self.wrappers.push(quote!(#(#cfgs)* #item));
            self.encode.push(quote!(#(#cfgs)* let __arguments = __arguments.with_fields(#key, &#name { value: #owned });));
            self.decode.push(quote!(#(#cfgs)* let #name { value: #held } = #private::decode_fields(__payload, #key)?;));
            self.recode.push(quote! {
                #(#cfgs)* let #held = #name { value: #held };
                #(#cfgs)* let __arguments = __arguments.with_fields(#key, &#held);
                #(#cfgs)* let #held = #held.value;
            });
        }
        self.shape.push(quote!(#(#cfgs)* (#key, ::core::any::type_name::<#stored>())));
        self.held.push(held);
        self.pass.push(quote!(#(#cfgs)* #passed));
        self.pass_stored.push(quote!(#(#cfgs)* #passed));
        self.types.push(quote!(#(#cfgs)* #ty));
        self.parameters.push(FnArg::Typed(typed));
    }
}
