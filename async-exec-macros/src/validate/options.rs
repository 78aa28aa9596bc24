//! An attribute's options. A bad one is reported and left out.

use async_exec_core::options::{Kind, Place, Spec, TABLE};
use async_exec_core::{placeholder, suggest};
use proc_macro2::{Ident, TokenStream};
use syn::Expr;
use syn::spanned::Spanned;

use crate::model::{Given, Options, Value};
use crate::parse::{Errors, Written, each_option, literal_text};

pub(crate) fn read(tokens: TokenStream, places: &[Place], errors: &mut Errors) -> Options {
    let specs = Vec::from_iter(TABLE.iter().filter(|spec| spec.stands_in(places)));
    let names = Vec::from_iter(specs.iter().map(|spec| spec.name));
    let example = if names.contains(&"cron") { "cron" } else { names[0] };
    let (mut options, mut seen) = (Options::default(), Vec::new());
    let parsed = each_option(tokens, example, |Written { key, value }| {
        let name = key.to_string();
        match specs.iter().find(|spec| spec.name == name) {
            None => {
                let hint = match &*name {
                    "concurrency_limit" if names.contains(&"cluster_limit") => {
                        "; did you mean `cluster_limit`, which holds over all replicas?".to_owned()
                    }
                    _ => suggest::hint(&name, &names),
                };
                errors.add(&key, format!("unknown option `{name}`{hint}"));
            }
            Some(_) if seen.contains(&name) => {
                errors.add(&key, format!("`{name}` is given twice; keep one"));
            }
            Some(spec) => match read_value(spec, &key, value) {
                Ok(value) => options.0.push(Given { key, spec, value, condition: None }),
                Err(error) => errors.push(error),
            },
        }
        seen.push(name);
    });
    parsed.unwrap_or_else(|error| errors.push(error));
    options
}

fn read_value(spec: &Spec, key: &Ident, value: Option<Expr>) -> syn::Result<Value> {
    let name = spec.name;
    let Some(value) = value else {
        return match name {
            "run_on_start" | "report_args" => Ok(Value::Text("true".to_owned())),
            _ => Err(syn::Error::new(key.span(), format!("`{name}` needs a value: `{name} = …`"))),
        };
    };
    let fault = |why: String| syn::Error::new_spanned(&value, why);
    match (spec.kind, literal_text(&value)) {
        (Kind::Function | Kind::Path, Some(path)) => {
            Ok(Value::Code(syn::LitStr::new(&path, value.span()).parse()?))
        }
        (_, Some(text)) => check_literal(spec, &text).map_err(fault).map(|()| Value::Text(text)),
        (kind, None) => match unquoted_choice(kind, &value) {
            Some(choice) => Err(fault(format!("write it in quotes: `{name} = \"{choice}\"`"))),
            None => Ok(Value::Code(Box::new(value))),
        },
    }
}

/// Finds an unquoted choice, as in `overlap = skip`, which would pass for a constant that does not exist.
fn unquoted_choice(kind: Kind, value: &Expr) -> Option<String> {
    let Expr::Path(path) = value else { return None };
    let word = path.path.get_ident()?.to_string();
    let is_choice = matches!(kind, Kind::Dst | Kind::Overlap | Kind::Misfire);
    (is_choice && word == word.to_lowercase() && kind.check(&word).is_ok()).then_some(word)
}

fn check_literal(spec: &Spec, text: &str) -> Result<(), String> {
    // `report_args` decides what code is generated, so it cannot wait for the settings.
    let resolved = match spec.name {
        "report_args" => Some(text.to_owned()),
        _ => placeholder::defaults(text).map_err(|error| error.to_string())?,
    };
    let Some(resolved) = resolved else { return Ok(()) };
    let context = if resolved == text { "" } else { "the placeholder's default is wrong: " };
    spec.kind.check(&resolved).map_err(|error| format!("{context}{error}"))
}

/// Reports an option that would do nothing without another.
pub(crate) fn check_prerequisites(options: &Options, errors: &mut Errors) {
    let unmet = options.0.iter().find_map(|Given { key, spec, .. }| {
        Some((key, spec.prerequisite.filter(|needed| options.get(needed).is_none())?))
    });
    if let Some((key, needed)) = unmet {
        errors.add(key, format!("`{key}` does nothing without `{needed}`; add `{needed} = …`"));
    }
}

/// Refuses a placeholder in a `name` that is needed before the settings are read.
pub(crate) fn check_fixed_name(options: &Options, errors: &mut Errors) {
    if let Some(Given { key, value: Value::Text(name), .. }) = options.get("name")
        && name.contains("${")
    {
        errors.add(key, "this name cannot hold a placeholder; write it out");
    }
}

/// Refuses `Self` in options that are kept in a `static` inside the function.
pub(crate) fn check_no_self(options: &mut Options, errors: &mut Errors) {
    options.0.retain(|Given { spec, value, .. }| {
        let Value::Code(code) = value else { return true };
        let Expr::Path(constant) = &**code else { return true };
        let is_self = spec.kind != Kind::Function && constant.path.segments[0].ident == "Self";
        if is_self {
            errors.add(constant, "a constant here cannot be reached through `Self`; name the type");
        }
        !is_self
    });
}

/// Checks a durable task without a body, which takes only the options that decide what is stored.
pub(crate) fn check_declaration(options: &Options, errors: &mut Errors) {
    for Given { key, spec, .. } in &options.0 {
        if !["name", "limit_by", "search_by", "crate"].contains(&spec.name) {
            errors.add(key, format!("`{key}` belongs on the function that has the body"));
        }
    }
}
