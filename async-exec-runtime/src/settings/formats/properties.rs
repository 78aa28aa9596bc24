//! The format of `java.util.Properties`, with Boot's `#---` between documents.
//!
//! The `java-properties` crate will not do: it refuses backslashes in comments and surrogate pairs,
//! which Java accepts.

use crate::settings::source::Pairs;

const SPACE: [char; 3] = [' ', '\t', '\x0c'];

pub(super) fn parse(text: &str) -> Result<Vec<Pairs>, String> {
    let mut lines = text.lines().flat_map(|line| line.split('\r')).zip(1..);
    let (mut documents, mut pairs) = (Vec::new(), Pairs::new());
    while let Some((line, number)) = lines.next() {
        // Boot overlooks a separator that has a comment beside it. We do not, since the profile's
        // keys would then merge with everyone's.
        if matches!(line.trim_end(), "#---" | "!---") && !pairs.is_empty() {
            documents.push(std::mem::take(&mut pairs));
        }
        let mut line = line.trim_start_matches(SPACE);
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = String::new();
        while let Some(start) = continued(line) {
            entry.push_str(start);
            line = lines.next().map_or("", |(next, _)| next.trim_start_matches(SPACE));
        }
        entry.push_str(line);
        let (key, value) = split(&entry);
        pairs.push(unescape(key).zip(unescape(value)).ok_or_else(|| {
            format!("line {number}: `\\u` needs four hex digits; write a backslash as `\\\\`")
        })?);
    }
    documents.extend(Some(pairs).filter(|pairs| !pairs.is_empty()));
    Ok(documents)
}

/// Returns the line without its last backslash, if that one escapes the line break.
fn continued(line: &str) -> Option<&str> {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    (backslashes % 2 == 1).then(|| &line[..line.len() - 1])
}

/// The key ends at the first `=`, `:` or space that is not escaped.
fn split(entry: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = entry.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || SPACE.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = entry.split_at(end.unwrap_or(entry.len()));
    let rest = rest.trim_start_matches(SPACE);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(SPACE))
}

/// Works in UTF-16, where two `\u` escapes can make one character.
fn unescape(text: &str) -> Option<String> {
    let (mut chars, mut units) = (text.chars(), Vec::new());
    while let Some(c) = chars.next() {
        let c = match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some('u') => {
                let mut digit = || chars.next()?.to_digit(16).map(|digit| digit as u16);
                units.push((0..4).try_fold(0, |unit, _| Some(unit * 16 + digit()?))?);
                continue;
            }
            Some(other) => other,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}
