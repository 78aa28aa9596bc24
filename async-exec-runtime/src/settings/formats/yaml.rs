//! YAML. The parser splits documents, follows aliases, merges `<<` and enforces our limits.

use std::fmt;

use serde_core::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, NonFiniteFloatPolicy, Spanned};

use super::tree::{self, MAX_DEPTH, MAX_FLAT_BYTES, Node, Table};
use crate::settings::source::UNFILLED;

/// Aliases may repeat this much: a key or a value counts once, and a collection twice.
const MAX_REPEATED: usize = 50_000;

pub(super) fn parse(text: &str) -> Result<Vec<Table>, String> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: MAX_FLAT_BYTES,
            // The file's size and the limit on aliases bound these already.
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            max_documents: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_REPEATED },
        // An executor may be called `no`; the keys that take a flag read such words themselves.
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        ignore_binary_tag_for_string: true,
        with_snippet: false,
    };
    let documents: Vec<Spanned<Node>> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| describe(&error))?;
    let tables = documents.into_iter().map(|document| match document.value {
        Node::Table(table) => Ok(table),
        _ => Err(format!("line {}: expected `key: value`", document.referenced.line())),
    });
    tables.collect()
}

fn describe(error: &Error) -> String {
    let too_many = || format!("its aliases repeat more than the limit of {MAX_REPEATED} items");
    let cause = match error.original_error() {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => tree::too_deep(),
        Error::Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => tree::too_long(),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => too_many(),
        // The scanner's messages are fixed texts, with one character of the input at most.
        Error::ExternalMessage { msg, .. } if msg.contains("recursion limit") => tree::too_deep(),
        Error::ExternalMessage { msg, .. } if msg.contains("`@'") => UNFILLED.to_owned(),
        Error::ExternalMessage { msg, .. } => msg.clone(),
        Error::DuplicateMappingKey { key: Some(key), .. } => format!("`{key}` is given twice"),
        Error::UnknownAnchor { .. } => {
            "an alias has no anchor; quote a value that starts with `*`".into()
        }
        Error::MergeValueNotMapOrSeqOfMaps { .. } => {
            "`<<` takes a mapping or a list of them".into()
        }
        Error::RecursiveReferencesRequireWeakTypes { .. } => "an alias refers to itself".into(),
        // The other messages can quote the value.
        _ => "this is not a valid key or value; check its tag and its quotes".into(),
    };
    match error.location() {
        Some(at) => format!("line {}, column {}: {cause}", at.line(), at.column()),
        None => cause,
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_as_text {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $scalar) -> Result<Node, E> {
            Ok(Node::Text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_as_text!(visit_str: &str, visit_bool: bool, visit_f64: f64);
    visit_as_text!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node::Text(String::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let mut table = Table::new();
        while let Some((key, node)) = entries.next_entry()? {
            // No setting or placeholder can name a key that is itself a collection.
            if let Node::Text(key) = key {
                table.push((key, node));
            }
        }
        Ok(Node::Table(table))
    }
}
