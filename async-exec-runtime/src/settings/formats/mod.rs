//! From a file to its documents, each a flat list of dotted keys.
//!
//! Files hold the application's secrets, so a refusal gives a line's number and never its text.

mod properties;
mod toml;
mod tree;
mod yaml;

use std::io::Read;
use std::path::Path;

use super::source::Pairs;

const MAX_BYTES: u64 = 1 << 20;
const MAX_DOCUMENTS: usize = 1000;
/// The parsers recurse. TOML's bounds a key's dots and the nesting of tables separately, so it can
/// build, and must drop, a tree some 6,400 levels deep before our limit refuses it.
const STACK_BYTES: usize = 32 << 20;

pub(super) fn read(path: &Path) -> Result<Vec<Pairs>, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let reader = thread.spawn_scoped(scope, || read_here(path));
        let reader = reader.map_err(|error| format!("there is no thread to read it: {error}"))?;
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn read_here(path: &Path) -> Result<Vec<Pairs>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err("the file is larger than the limit of 1 MiB".into());
    }
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err("it holds NUL characters; save it as UTF-8".into());
    }
    let documents = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("toml") => tree::flatten(&[toml::parse(&text)?])?,
        Some("yml" | "yaml") => tree::flatten(&yaml::parse(&text)?)?,
        Some("properties") => properties::parse(&text)?,
        _ => return Err("its name must end in .toml, .yml, .yaml or .properties".into()),
    };
    if documents.len() > MAX_DOCUMENTS {
        return Err(format!("it has more than the limit of {MAX_DOCUMENTS} documents"));
    }
    Ok(documents)
}
