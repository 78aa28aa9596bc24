//! Running a job's or a durable task's function, whatever it returns.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Signature;

use super::arguments::nameable;
use crate::model::Options;
use crate::parse::types::{is_async, output};

/// Returns a constant for whether the function may block. Only the compiler can see through an alias.
pub(super) fn is_blocking(sig: &Signature, private: &TokenStream) -> TokenStream {
    let (output, is_async) = (output(sig), is_async(sig));
    // Such a type cannot be written outside the signature. Its future is awaited all the same.
    let text = output.to_string();
    if is_async || text.contains("Self ::") || nameable(output.clone()).to_string() != text {
        return quote!(!#is_async);
    }
    quote!({
        use #private::NotAFuture as _;
        !#private::Returns::<#output>::IS_FUTURE || #private::Returns::<#output>::IS_HANDLE
    })
}

/// Returns a `Body` that runs `bindings`, makes `call`, and awaits the future that this may return.
/// `inspect` is a statement that may read the `__value`.
pub(super) fn run(
    sig: &Signature,
    (bindings, call): (TokenStream, TokenStream),
    inspect: &TokenStream,
    options: &Options,
    private: &TokenStream,
) -> TokenStream {
    let awaited = is_async(sig).then(|| quote!(.await));
    let next_try = options.next_try(&quote!(&__value), private);
    let at_name = sig.ident.span().resolved_at(Span::call_site());
    // The value need not be `Send`, so its block ends before the last await.
    quote_spanned!(at_name=> #private::body(async move {
        #bindings
        let __rest = {
            let __value = #call #awaited;
            #private::shape(&__value).finisher().finish(__value, |__value| {
                #private::is_done(#private::shape(&__value).deep_verdict());
                #inspect
                let (__next, __describer) = (#next_try, #private::probe(&__value).describer());
                #private::to_result(__describer, __value, __next)
            })
        };
        __rest.await
    }))
}
