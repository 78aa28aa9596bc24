//! Java's properties as XML: `<entry key="…">value</entry>` inside `<properties>`.

use roxmltree::{Document, ParsingOptions};

use crate::settings::source::Pairs;

pub(super) fn parse(text: &str) -> Result<Pairs, String> {
    // Java requires a `DOCTYPE`. The parser fetches nothing, and bounds the expansion of entities.
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text, options)
        .map_err(|error| format!("line {}: this is not well-formed XML", error.pos().row))?;
    let root = document.root_element();
    if !root.has_tag_name("properties") {
        return Err("its outermost element must be `<properties>`".to_owned());
    }
    let pairs = root.children().filter(|node| node.has_tag_name("entry")).map(|entry| {
        let line = || document.text_pos_at(entry.range().start).row;
        let key =
            entry.attribute("key").ok_or_else(|| format!("line {}: it has no `key`", line()))?;
        let texts = entry.children().filter(|node| node.is_text()).filter_map(|node| node.text());
        Ok((key.to_owned(), texts.collect()))
    });
    pairs.collect()
}
