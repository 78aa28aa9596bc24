//! `#[executor]`.

use async_exec_core::options::Place;
use proc_macro2::TokenStream;
use quote::quote;

use crate::parse::{Errors, Function};
use crate::validate;

pub(crate) fn expand(tokens: TokenStream, item: TokenStream) -> TokenStream {
    let function = match Function::parse_for("executor", item.clone()) {
        Ok(function) => function,
        Err(unchanged) => return unchanged,
    };
    let mut errors = Errors::default();
    let options = validate::options::read(tokens, &[Place::Executor], &mut errors);
    validate::options::check_fixed_name(&options, &mut errors);
    let sig = &function.sig;
    let name = options.fixed_name(&sig.ident);
    if sig.asyncness.is_some() || !sig.inputs.is_empty() || !sig.generics.params.is_empty() {
        errors.add(sig, "an executor is defined by a plain `fn name() -> ExecutorConfig`; for one that needs values, use `builder().executor(…)`");
    }
    if errors.count() > 0 {
        return quote!(#errors #item);
    }
    let (runtime, ident) = (options.runtime(), &sig.ident);
    quote! {
        #item
        #runtime::__private::inventory::submit!(#runtime::__private::ExecutorDef::new(#name, #ident));
    }
}
