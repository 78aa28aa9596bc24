use async_exec_core::options::Spec;
use proc_macro2::{Ident, TokenStream};
use quote::ToTokens;
use syn::{Expr, Meta};

#[derive(Default)]
pub(crate) struct Options(pub(crate) Vec<Given>);

pub(crate) struct Given {
    pub(crate) key: Ident,
    pub(crate) spec: &'static Spec,
    pub(crate) value: Value,
    /// The condition of a `cfg_attr` around the option's attribute.
    pub(crate) condition: Option<Meta>,
}

pub(crate) enum Value {
    /// A literal, which has been checked but for its placeholders.
    Text(String),
    /// A constant, a function or a path.
    Code(Box<Expr>),
}

impl Options {
    pub(crate) fn get(&self, name: &str) -> Option<&Given> {
        self.0.iter().find(|given| given.spec.name == name)
    }

    pub(crate) fn value(&self, name: &str) -> Option<&Value> {
        self.get(name).map(|given| &given.value)
    }
}

impl ToTokens for Value {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Text(text) => text.to_tokens(tokens),
            Self::Code(code) => code.to_tokens(tokens),
        }
    }
}
