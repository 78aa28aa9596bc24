//! A settings file as a flat list of dotted keys.

use std::path::{Path, PathBuf};

/// In rising order of precedence.
pub(super) fn in_working_directory() -> Vec<PathBuf> {
    let names = ["toml", "yml", "yaml", "properties"].map(|ending| format!("application.{ending}"));
    names.into_iter().map(PathBuf::from).filter(|path| path.exists()).collect()
}

#[cfg(not(feature = "settings-files"))]
pub(super) fn read(_: &Path) -> Result<Vec<(String, String)>, &'static str> {
    Err("reading it needs the `settings-files` feature of async-exec-runtime")
}

#[cfg(feature = "settings-files")]
pub(super) fn read(
    path: &Path,
) -> Result<Vec<(String, String)>, Box<dyn std::error::Error + Send + Sync>> {
    use std::io::Read;

    use config::{FileFormat, Format};
    use encoding_rs::UTF_8;

    const MAX_BYTES: u64 = 1 << 20;

    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err("the file is larger than the limit of 1 MiB".into());
    }
    let (text, _, _) = UTF_8.decode(&bytes);
    let mut pairs = Vec::new();
    let format = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("toml") => FileFormat::Toml,
        Some("yml" | "yaml") => FileFormat::Yaml,
        Some("properties") => {
            java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8)
                .read_into(|key, value| pairs.push((key, value)))?;
            return Ok(pairs);
        }
        _ => return Err("its name must end in .toml, .yml, .yaml or .properties".into()),
    };
    for (key, value) in format.parse(None, &text)? {
        flatten(key, value, &mut pairs);
    }
    pairs.sort();
    Ok(pairs)
}

#[cfg(feature = "settings-files")]
fn flatten(key: String, value: config::Value, pairs: &mut Vec<(String, String)>) {
    match value.kind {
        config::ValueKind::Table(table) => {
            table
                .into_iter()
                .for_each(|(inner, value)| flatten(format!("{key}.{inner}"), value, pairs));
        }
        config::ValueKind::Nil => {}
        scalar => pairs.push((key, scalar.to_string())),
    }
}
