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

use async_exec_core::options::{ATTEMPTS, TASK, flag};
use proc_macro2::{Delimiter, Group, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{FnArg, ReturnType};

use crate::arguments::{Argument, nameable, reject_borrows};
use crate::function::{Function, is_async, is_named};
use crate::options::{Errors, Options, literals};
use crate::receiver;

pub(crate) const WITH_SCHEDULED: &str = "`#[scheduled]` and `#[async_task]` cannot share a function, since a run \
    would seem to end at once; keep `#[scheduled]`, with `executor = \"…\"` to choose where it runs";

pub(crate) fn expand(tokens: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = match Function::parse_for("async_task", item) {
        Ok(function) => function,
        Err(unchanged) => return unchanged,
    };
    let mut errors = Errors::default();
    let options = Options::parse(
        tokens.clone(),
        &[TASK, ATTEMPTS, &["retry_if", "report_args"]],
        &mut errors,
    );
    let runtime = options.runtime();

    // `#[instrument]` must wrap the body, not the submission, so it gets to go first.
    if function.attrs.iter().any(|attr| is_named(attr.path(), "instrument")) {
        function.attrs.push(syn::parse_quote!(#[#runtime::async_task(#tokens)]));
        return quote!(#function);
    }
    if errors.count() == 0 {
        options.check_prerequisites(&mut errors);
    }
    if let Some(scheduled) = function.take_attrs("scheduled").first() {
        errors.add(scheduled, WITH_SCHEDULED);
    }
    function.reject_qualifiers(&mut errors);
    if let ReturnType::Type(_, output) = &function.sig.output {
        if function.sig.asyncness.is_none() && is_async(&function.sig) {
            errors.add(output, "the task would only make this future; write `async fn` to run it");
        }
        reject_borrows(
            output,
            "a task's result outlives its arguments, so it cannot borrow; return an owned value",
            &mut errors,
        );
    }

    let output = function.output();
    let blocking = function.sig.asyncness.take().is_none();
    function.sig.output = syn::parse_quote!(-> #runtime::TaskHandle<#output>);
    let repeated = options.get("retries").is_some();
    let inputs = function.sig.inputs.iter_mut().enumerate();
    let arguments: Vec<Argument> = inputs
        .filter_map(|(index, input)| Argument::take(index, input, repeated, &mut errors))
        .collect();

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
        let literals = literals(options.values.iter().filter(|value| value.name != "report_args"));
        let report = self.report_args();
        let hold = arguments.iter().map(|argument| argument.hold(&private));
        let future = self.future(body, &private);
        let inspect = quote!(|value: &#output| #private::probe(value).describer());
        // Errors about `Send` and `'static` then point at the function's name.
        let at_name = self.function.sig.ident.span().resolved_at(Span::call_site());
        let call = if options.get("retries").is_some() {
            let clones = arguments.iter().map(Argument::clone_held);
            let may_retry = options.may_retry(&quote!(__value));
            quote_spanned!(at_name=> __TASK.call_with_retries(__report, move || { #(#clones)* #future }, #inspect, |__value| #may_retry))
        } else if options.get("timeout").is_some() {
            quote_spanned!(at_name=> __TASK.call_with_timeout(__report, #future, #inspect))
        } else {
            quote_spanned!(at_name=> __TASK.call(__report, #future, #inspect))
        };
        quote! {
            static __TASK: #private::TaskDef = #private::TaskDef::new(#name, #blocking, #literals);
            #private::inventory::submit!(#private::TaskEntry(&__TASK));
            let __report = #report;
            #(#hold)*
            #call
        }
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
        if !self.options.get("report_args").is_some_and(|value| flag(&value.text) == Ok(true)) {
            return quote!(::core::option::Option::None);
        }
        let shown = self.arguments.iter().filter(|argument| argument.outer != "self").map(
            |Argument { cfgs, outer, .. }| {
                let format = format!("{} = {{:?}}", outer.unraw());
                quote!(#(#cfgs)* ::std::format!(#format, #outer))
            },
        );
        quote!(::core::option::Option::Some(<[::std::string::String]>::join(&[#(#shown),*], ", ")))
    }
}
