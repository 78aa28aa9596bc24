//! TOML, which has one document to a file.

use toml::de::{DeTable, DeValue};

use super::tree::{self, MAX_DEPTH, Node, Table};

pub(super) fn parse(text: &str) -> Result<Table, String> {
    let root = DeTable::parse(text).map_err(|error| describe(&error, text))?;
    table(root.get_ref(), 1)
}

fn describe(error: &toml::de::Error, text: &str) -> String {
    // The parser has a limit of its own, a little above ours, and no error kinds.
    if error.message().contains("recursion") {
        return tree::too_deep();
    }
    let Some(span) = error.span() else { return error.message().to_owned() };
    let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    let is_unfilled = text.get(span.start..).is_some_and(|rest| rest.starts_with('@'));
    let cause = if is_unfilled { crate::settings::source::UNFILLED } else { error.message() };
    format!("line {line}: {cause}")
}

fn table(table: &DeTable<'_>, depth: usize) -> Result<Table, String> {
    (table.iter())
        .map(|(key, value)| Ok((key.get_ref().to_string(), node(value.get_ref(), depth)?)))
        .collect()
}

fn node(value: &DeValue<'_>, depth: usize) -> Result<Node, String> {
    if depth > MAX_DEPTH {
        return Err(tree::too_deep());
    }
    Ok(match value {
        DeValue::Table(inner) => Node::Table(table(inner, depth + 1)?),
        DeValue::Array(items) => {
            let items = items.iter().map(|item| node(item.get_ref(), depth + 1));
            Node::List(items.collect::<Result<_, _>>()?)
        }
        DeValue::String(text) => Node::Text(text.to_string()),
        DeValue::Integer(number) => {
            let parsed = i128::from_str_radix(number.as_str(), number.radix());
            Node::Text(parsed.map_or_else(|_| number.to_string(), |number| number.to_string()))
        }
        DeValue::Float(number) => {
            let parsed = number.as_str().parse::<f64>();
            Node::Text(parsed.map_or_else(|_| number.to_string(), |number| number.to_string()))
        }
        DeValue::Boolean(flag) => Node::Text(flag.to_string()),
        DeValue::Datetime(time) => Node::Text(time.to_string()),
    })
}
