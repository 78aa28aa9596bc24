//! Writing arguments and results, within the limits of both.

use std::io;

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use super::faithful;

const MAX_SIZE: usize = 1 << 20;
/// `serde_json` reads back no deeper than this.
const MAX_DEPTH: usize = 127;

/// Adds `value` to `json`, and leaves room for `spare` more bytes.
pub(crate) fn append(
    json: &mut Vec<u8>,
    value: &impl Serialize,
    spare: usize,
) -> serde_json::Result<()> {
    value.serialize(&mut Serializer::with_formatter(Capped(json, MAX_SIZE - spare), Shallow(0)))?;
    faithful::check(value).map_err(serde::ser::Error::custom)
}

/// The error names no value.
pub(crate) fn encode(value: &impl Serialize) -> Result<String, String> {
    let mut json = Vec::new();
    append(&mut json, value, 0).map_err(|why| why.to_string().escape_debug().to_string())?;
    String::from_utf8(json).map_err(|why| why.to_string())
}

/// Returns why some JSON does not decode, without the part of it that serde quotes, which may be private.
pub(crate) fn discreet(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let quoting =
        ["invalid type", "invalid value", "invalid length", "unknown variant", "unknown field"];
    let kind = quoting.into_iter().find(|kind| message.starts_with(kind));
    match kind.zip(message.rsplit_once(", expected ")) {
        Some((kind, (_, expected))) => format!("{kind}, expected {expected}"),
        None if !error.is_data() || message.starts_with("missing field") => message,
        None => "its type has refused it".to_owned(),
    }
}

/// A JSON object without its closing brace, or why some argument cannot be stored.
#[allow(missing_docs, reason = "public only for the macro")]
pub struct Arguments(Result<Vec<u8>, String>);

#[allow(missing_docs, clippy::new_without_default, reason = "public only for the macro")]
impl Arguments {
    pub fn new() -> Self {
        Self(Ok(vec![b'{']))
    }

    pub(crate) fn with(self, key: &str, value: &impl Serialize) -> Self {
        self.add(key, |json| {
            // The key is a Rust identifier, so it needs no escaping.
            json.extend([b"\"", key.as_bytes(), b"\":"].concat());
            append(json, value, "}".len())
        })
    }

    /// Adds the fields of a struct, which stands for the argument `key`.
    pub fn with_fields(self, key: &str, fields: &impl Serialize) -> Self {
        self.add(key, |json| {
            let start = json.len();
            append(json, fields, 0)?;
            json.pop();
            json.remove(start);
            Ok(())
        })
    }

    fn add(self, key: &str, write: impl FnOnce(&mut Vec<u8>) -> serde_json::Result<()>) -> Self {
        Self(self.0.and_then(|mut json| {
            json.extend((json.len() > 1).then_some(b','));
            write(&mut json).map_err(|error| format!("argument `{key}`: {error}"))?;
            json.pop_if(|last| *last == b',');
            Ok(json)
        }))
    }

    pub(crate) fn finish(self) -> Result<String, String> {
        Ok(String::from_utf8(self.0?).map_err(|error| error.to_string())? + "}")
    }
}

/// Stops serializing at the limit, however large the value.
struct Capped<'a>(&'a mut Vec<u8>, usize);

impl io::Write for Capped<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > self.1 {
            return Err(io::Error::other(
                "it is over the limit of 1 MiB; store the data elsewhere and pass its key",
            ));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Counts how deep the JSON is nested.
struct Shallow(usize);

impl Shallow {
    fn open<W: io::Write + ?Sized>(&mut self, writer: &mut W, bracket: u8) -> io::Result<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH {
            return Err(io::Error::other(format!(
                "it is nested deeper than the limit of {MAX_DEPTH}"
            )));
        }
        writer.write_all(&[bracket])
    }

    fn close<W: io::Write + ?Sized>(&mut self, writer: &mut W, bracket: u8) -> io::Result<()> {
        self.0 -= 1;
        writer.write_all(&[bracket])
    }
}

impl Formatter for Shallow {
    fn begin_array<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b'[')
    }

    fn end_array<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b']')
    }

    fn begin_object<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b'{')
    }

    fn end_object<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b'}')
    }
}
