//! Nested values, and the dotted keys that they stand for.

use crate::settings::source::Pairs;

pub(super) const MAX_DEPTH: usize = 64;
/// Aliases repeat values and each key repeats its parents, so a small file can spell out to a lot.
pub(super) const MAX_FLAT_BYTES: usize = 16 << 20;

pub(super) type Table = Vec<(String, Node)>;

pub(super) enum Node {
    Text(String),
    List(Vec<Node>),
    Table(Table),
}

pub(super) fn too_deep() -> String {
    format!("it is nested deeper than the limit of {MAX_DEPTH} levels")
}

pub(super) fn too_long() -> String {
    format!("its keys and values, spelt out, exceed the limit of {} MiB", MAX_FLAT_BYTES >> 20)
}

pub(super) fn flatten(documents: &[Table]) -> Result<Vec<Pairs>, String> {
    let mut room = MAX_FLAT_BYTES;
    let flat = documents.iter().map(|table| {
        let mut pairs = Pairs::new();
        table.iter().try_for_each(|(key, node)| add(key.clone(), node, &mut pairs, &mut room))?;
        Ok(pairs)
    });
    flat.collect()
}

fn add(key: String, node: &Node, pairs: &mut Pairs, room: &mut usize) -> Result<(), String> {
    *room = room.checked_sub(key.len()).ok_or_else(too_long)?;
    match node {
        Node::Text(text) => {
            *room = room.checked_sub(text.len()).ok_or_else(too_long)?;
            pairs.push((key, text.clone()));
            Ok(())
        }
        Node::List(items) => (items.iter().enumerate())
            .try_for_each(|(index, item)| add(format!("{key}[{index}]"), item, pairs, room)),
        Node::Table(table) => (table.iter())
            .try_for_each(|(inner, node)| add(format!("{key}.{inner}"), node, pairs, room)),
    }
}
