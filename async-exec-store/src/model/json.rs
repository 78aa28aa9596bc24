//! Writing arguments and results, within the limits of both.

use std::io;

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

const MAX_SIZE: usize = 1 << 20;
/// What `serde_json` reads back.
const MAX_DEPTH: usize = 127;

/// Adds `value` to `json`, and leaves room for `spare` more bytes.
pub(crate) fn append(
    json: &mut Vec<u8>,
    value: &impl Serialize,
    spare: usize,
) -> serde_json::Result<()> {
    value.serialize(&mut Serializer::with_formatter(Capped(json, MAX_SIZE - spare), Shallow(0)))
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
