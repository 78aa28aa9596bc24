//! `${key}` and `${key:default}`. Defaults and looked-up values may hold placeholders themselves.

use crate::ParseError;

const MAX_LENGTH: usize = 4096;
const MAX_EXPANSIONS: usize = 64;

/// Replaces each placeholder in `text` with `lookup(key)`, or else with its default.
pub fn resolve(
    text: &str,
    lookup: &mut dyn FnMut(&str) -> Option<String>,
) -> Result<String, ParseError> {
    expand(text, &mut |key, default| {
        lookup(key).or(default.map(str::to_owned)).ok_or_else(|| {
            ParseError::new(format!(
                "the setting `{key}` has no value; set it, or give a default: `${{{key}:…}}`"
            ))
        })
    })
}

/// Returns what `text` resolves to with no settings at all, or `None` if it needs one.
pub fn defaults(text: &str) -> Result<Option<String>, ParseError> {
    let mut complete = true;
    let resolved = expand(text, &mut |_, default| {
        complete &= default.is_some();
        Ok(default.unwrap_or_default().to_owned())
    })?;
    Ok(complete.then_some(resolved))
}

type Substitute<'a> = dyn FnMut(&str, Option<&str>) -> Result<String, ParseError> + 'a;

fn expand(text: &str, substitute: &mut Substitute<'_>) -> Result<String, ParseError> {
    let mut resolved = text.to_owned();
    for _ in 0..=MAX_EXPANSIONS {
        ParseError::check_length("the value", &resolved, MAX_LENGTH)?;
        let Some(start) = resolved.find("${") else {
            return Ok(resolved);
        };
        let invalid = |why: &str| ParseError::new(format!("a placeholder in `{text}` {why}"));
        let inner = up_to_closing_brace(&resolved[start + 2..])
            .ok_or_else(|| invalid("lacks its closing `}`"))?;
        let (key, default) = inner.split_once(':').map_or((inner, None), |(k, d)| (k, Some(d)));
        if key.trim().is_empty() || key.contains(['$', '{']) {
            return Err(invalid("needs a key: `${key}` or `${key:default}`"));
        }
        let value = substitute(key.trim(), default)?;
        resolved.replace_range(start..start + inner.len() + 3, &value);
    }
    Err(ParseError::new(format!(
        "`{text}` refers to itself, or expands more than {MAX_EXPANSIONS} placeholders"
    )))
}

fn up_to_closing_brace(text: &str) -> Option<&str> {
    let mut depth = 1;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })?;
    Some(&text[..end])
}
