//! `#[async_task]`.
//!
//! Before: `async fn send(to: &str) -> R { body }`. After, in outline:
//!
//! ```text
//! fn send(to: &str) -> TaskHandle<R> {
//!     static TASK: TaskDef = …;
//!     let held = Owned::new(to);
//!     TASK.call(async move { let to = held.get(); body })
//! }
//! ```

use async_exec_core::options::Place;
use proc_macro2::{Delimiter, Group, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::FnArg;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::arguments::{Argument, nameable};
use super::receiver;
use crate::model::Options;
use crate::parse::types::{is_inject, is_named, output};
use crate::parse::{Errors, Function};
use crate::validate::{self, signature};

const WITH_ASYNC_TRAIT: &str = "`#[async_task]` cannot be used under `#[async_trait]`, and needs \
    none: remove that, and write `#[async_task] async fn` in the trait and in the impl. The trait \
    still works as `dyn`";

pub(crate) fn expand(tokens: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = match Function::parse_for("async_task", item) {
        Ok(function) => function,
        Err(unchanged) => return unchanged,
    };
    let mut errors = Errors::default();
    if signature::is_from_async_trait(&function.sig) {
        errors.add(&function.sig.ident, WITH_ASYNC_TRAIT);
        return quote!(#errors #function);
    }
    let mut options = validate::options::read(tokens.clone(), &[Place::Task], &mut errors);
    let runtime = options.runtime();

    // `#[instrument]` must wrap the body, not the submission, so it gets to go first.
    if function.attrs.iter().any(|attr| is_named(attr.path(), "instrument")) {
        function.attrs.push(syn::parse_quote!(#[#runtime::async_task(#tokens)]));
        return quote!(#function);
    }
    if errors.count() == 0 {
        validate::options::check_prerequisites(&options, &mut errors);
    }
    validate::options::check_no_self(&mut options, &mut errors);
    signature::reject_attribute("scheduled", &mut function.attrs, &mut errors);
    signature::reject_qualifiers(&mut function.sig, &mut errors);
    signature::check_task(&function.sig, &mut errors);

    let output = output(&function.sig);
    let blocking = function.sig.asyncness.take().is_none();
    function.sig.output = syn::parse_quote!(-> #runtime::TaskHandle<#output>);
    let repeated = options.get("retries").is_some();
    let inputs = function.sig.inputs.iter_mut().enumerate();
    let arguments: Vec<Argument> =
        inputs.filter_map(|(index, input)| Argument::take(index, input, repeated)).collect();

    if errors.count() > 0 {
        let names =
            arguments.iter().map(|Argument { cfgs, outer, .. }| quote!(#(#cfgs)* let _ = &#outer;));
        function.body = function.body.map(|_| {
            Group::new(Delimiter::Brace, quote!(#errors #(#names)* ::core::unreachable!()))
        });
        let errors = function.body.is_none().then_some(&errors);
        return quote!(#errors #function);
    }
    if let Some(body) = function.body.take() {
        let task = Task {
            function: &function,
            options: &options,
            arguments: &arguments,
            output: nameable(output),
            blocking,
        };
        function.body = Some(Group::new(Delimiter::Brace, task.wrapper_body(&body)));
    }
    quote!(#function)
}

struct Task<'a> {
    function: &'a Function,
    options: &'a Options,
    arguments: &'a [Argument],
    output: TokenStream,
    blocking: bool,
}

impl Task<'_> {
    fn wrapper_body(&self, body: &Group) -> TokenStream {
        let Self { options, arguments, output, blocking, .. } = self;
        let runtime = options.runtime();
        let private = quote!(#runtime::__private);
        let name = self.function.sig.ident.unraw().to_string();
        let listed = options.list(&private);
        let report = self.report_args();
        let hold = arguments.iter().map(|argument| argument.hold(&private));
        let future = self.future(body, &private);
        // Errors about `Send` and `'static` then point at the function's name.
        let at_name = self.function.sig.ident.span().resolved_at(Span::call_site());
        let inspect = quote_spanned!(at_name=> |__value: &#output| {
            #private::is_done(#private::shape(__value).verdict());
            #private::probe(__value).describer()
        });
        let injections = self.reject_injections(&private);
        let call = if options.get("retries").is_some() {
            let clones = arguments.iter().map(Argument::clone_held);
            let next_try = options.next_try(&quote!(__value), &private);
            quote_spanned!(at_name=> __TASK.call_with_retries(__report, move || { #(#clones)* #future }, #inspect, |__value| #next_try))
        } else if options.get("timeout").is_some() {
            quote_spanned!(at_name=> __TASK.call_with_timeout(__report, #future, #inspect))
        } else {
            quote_spanned!(at_name=> __TASK.call(__report, #future, #inspect))
        };
        quote! {
            static __TASK: #private::TaskDef = #private::TaskDef::new(#name, #blocking, #listed);
            #private::inventory::submit!(#private::TaskEntry(&__TASK));
            #injections
            let __report = #report;
            #(#hold)*
            #call
        }
    }

    /// Refuses `Inject` arguments by type, since the application may have an `Inject` of its own.
    fn reject_injections(&self, private: &TokenStream) -> TokenStream {
        let checks = self.function.sig.inputs.iter().filter_map(|input| {
            let FnArg::Typed(typed) = input else { return None };
            let (cfgs, name) = (&typed.attrs, &typed.pat);
            let span = typed.ty.span().resolved_at(Span::call_site());
            is_inject(&typed.ty).then(|| {
                quote_spanned!(span=> #(#cfgs)* #private::is_passed(#private::shape(&#name).origin());)
            })
        });
        checks.collect()
    }

    fn future(&self, body: &Group, private: &TokenStream) -> TokenStream {
        let output = &self.output;
        let binds = self.arguments.iter().map(Argument::bind);
        let renames_self = self.arguments.first().is_some_and(|argument| argument.outer == "self");
        let statements = if renames_self { receiver::rename(body.stream()) } else { body.stream() };
        let capture_self = match self.function.sig.inputs.first() {
            Some(FnArg::Receiver(receiver)) if !renames_self => {
                let token = &receiver.self_token;
                Some(quote!(#private::capture(&#token);))
            }
            _ => None,
        };
        if self.blocking {
            quote!(#private::Blocking::new(move || -> #output { #capture_self #(#binds)* #statements }))
        } else {
            quote!(async move {
                if let ::core::option::Option::Some(__never) = #private::never::<#output>() {
                    return __never;
                }
                #capture_self #(#binds)* #statements
            })
        }
    }

    fn report_args(&self) -> TokenStream {
        let Some(is_on) = self.options.reports_args() else {
            return quote!(::core::option::Option::None);
        };
        let shown = self.arguments.iter().filter(|argument| argument.outer != "self").map(
            |Argument { cfgs, outer, .. }| {
                let format = format!("{} = {{:?}}", outer.unraw());
                quote!(#(#cfgs)* ::std::format!(#format, #outer))
            },
        );
        quote!(bool::then(#is_on, || <[::std::string::String]>::join(&[#(#shown),*], ", ")))
    }
}
