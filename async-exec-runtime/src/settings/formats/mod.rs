//! From a file to its documents, each a flat list of dotted keys.
//!
//! Files hold the application's secrets, so a refusal gives a line's number and never its text.

mod properties;
mod toml;
mod tree;
mod xml;
mod yaml;

use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;

use self::tree::Node;
use super::locations::{Location, entries_of};
use super::source::Pairs;

const MAX_BYTES: u64 = 1 << 20;
const MAX_DOCUMENTS: usize = 1000;
/// A config tree may have this many entries, its folders included. The limit also ends a circle of links.
const MAX_TREE_ENTRIES: usize = 10_000;
/// The parsers recurse. TOML's bounds a key's dots and the nesting of tables separately, so it can
/// build, and must drop, a tree some 6,400 levels deep before our limit refuses it.
const STACK_BYTES: usize = 32 << 20;

/// `path` is one of the location's files.
pub(super) fn read(location: &Location, path: &Path) -> Result<Vec<Pairs>, String> {
    let extension = match location {
        Location::Tree(_) => return read_tree(path).map(|pairs| vec![pairs]),
        Location::File(_, Some(extension)) => extension.as_ref(),
        _ => path.extension().unwrap_or_default(),
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let reader = thread.spawn_scoped(scope, || read_here(path, extension));
        let reader = reader.map_err(|error| format!("there is no thread to read it: {error}"))?;
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub(super) fn read_json(text: &str) -> Result<Pairs, String> {
    // A message about JSON's syntax quotes none of the text.
    match serde_json::from_str(text).map_err(|error| format!("it is no JSON: {error}"))? {
        Node::Table(table) => Ok(tree::flatten(&[table])?.concat()),
        _ => Err("it must be a JSON object".to_owned()),
    }
}

/// Each file's path is a key, and its content the value.
fn read_tree(root: &Path) -> Result<Pairs, String> {
    let (mut paths, mut pairs) = (entries_of(root), Pairs::new());
    for _ in 0..=MAX_TREE_ENTRIES {
        let Some(path) = paths.pop() else { return Ok(pairs) };
        if path.is_dir() {
            paths.extend(entries_of(&path));
            continue;
        }
        let parts = path.strip_prefix(root).unwrap_or(&path).iter().map(OsStr::to_string_lossy);
        let key = Vec::from_iter(parts).join(".");
        let bytes = read_bytes(&path).map_err(|why| format!("`{key}`: {why}"))?;
        let value = encoding_rs::UTF_8.decode(&bytes).0.trim_end_matches(['\r', '\n']).to_owned();
        pairs.push((key, value));
    }
    Err(format!("it has more than the limit of {MAX_TREE_ENTRIES} entries"))
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err("the file is larger than the limit of 1 MiB".into());
    }
    Ok(bytes)
}

fn read_here(path: &Path, extension: &OsStr) -> Result<Vec<Pairs>, String> {
    let bytes = read_bytes(path)?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err("it holds NUL characters; save it as UTF-8".into());
    }
    let documents = match extension.to_ascii_lowercase().to_str() {
        Some("toml") => tree::flatten(&[toml::parse(&text)?])?,
        Some("yml" | "yaml") => tree::flatten(&yaml::parse(&text)?)?,
        Some("properties") => properties::parse(&text)?,
        Some("xml") => vec![xml::parse(&text)?],
        _ => return Err("its name must end in .toml, .yml, .yaml, .xml or .properties".into()),
    };
    if documents.len() > MAX_DOCUMENTS {
        return Err(format!("it has more than the limit of {MAX_DOCUMENTS} documents"));
    }
    Ok(documents)
}
