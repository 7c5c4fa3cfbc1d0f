//! Small helpers for text that every layer needs.

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use sha2::{Digest, Sha256};

/// The largest team, script, test, data or message file, in bytes.
pub const MAX_FILE: u64 = 16 << 20;

/// The text that replaces a secret.
pub const REDACTED: &str = "[redacted]";

/// Wraps a reader to decode UTF-8, or the encoding that a byte-order mark names. This is the one
/// place where a file's bytes become text.
pub fn decoded<R: Read>(bytes: R) -> DecodeReaderBytes<R, Vec<u8>> {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// Reads a whole text of at most [`MAX_FILE`] bytes, and converts its line endings to `\n`.
pub fn read_all(reader: impl Read) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(8 << 10);
    decoded(reader).take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {} MB",
            MAX_FILE >> 20
        )));
    }

    let text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + memchr::memchr_iter(b'\n', valid).count();
        io::Error::other(format!(
            "line {line} is not UTF-8 text; save the file as UTF-8"
        ))
    })?;

    if text.contains('\r') {
        return Ok(text.replace("\r\n", "\n").replace('\r', "\n"));
    }
    Ok(text)
}

/// Reads a text file as [`read_all`] does.
pub fn read_file(path: &Path) -> io::Result<String> {
    read_all(std::fs::File::open(path)?)
}

/// Formats a path as the user would type it from the current folder.
pub fn display_path(path: &Path) -> String {
    let current_dir = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(current_dir)
        .unwrap_or(path)
        .display()
        .to_string()
}

/// Keeps both ends of a text that is longer than `limit` bytes, and says how much is gone.
pub fn keep_ends(text: String, limit: usize) -> String {
    if text.len() <= limit {
        return text;
    }

    let cut_start = text.floor_char_boundary(limit / 2);
    let cut_end = text.ceil_char_boundary(text.len() - limit / 2);
    around_cut(&text[..cut_start], cut_end - cut_start, &text[cut_end..])
}

/// Like [`keep_ends`], but returns None if the text fits, or was already cut to this limit.
pub fn shorten(text: &str, limit: usize) -> Option<String> {
    const MAX_CUT_MARKER_LENGTH: usize = 48;
    (text.len() > limit.saturating_add(MAX_CUT_MARKER_LENGTH))
        .then(|| keep_ends(text.into(), limit))
}

/// Joins `head` and `tail` with a marker which says that `cut` bytes between them are gone.
pub fn around_cut(head: &str, cut: usize, tail: &str) -> String {
    format!("{head}\n[... {cut} bytes cut ...]\n{tail}")
}

/// Returns the start of a text on one line, at most `width` characters long.
pub fn excerpt(text: &str, width: usize) -> String {
    let mut characters = text
        .split_whitespace()
        .flat_map(|word| " ".chars().chain(word.chars()))
        .skip(1);

    let mut line: String = characters.by_ref().take(width).collect();
    if characters.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// Returns the inside of the Markdown code fence that a model put around its JSON, or the trimmed
/// text if there is none.
pub fn without_fence(text: &str) -> &str {
    let text = text.trim();

    if !text.starts_with('{')
        && let Some((_, after_opening)) = text.split_once("```")
        && let Some((inside, _)) = after_opening.rsplit_once("```")
    {
        // Drop the language tag, such as `json`.
        return inside.trim_start_matches(char::is_alphabetic);
    }
    text
}

/// Replaces the characters that a terminal would obey rather than show. Line feeds and tabs stay,
/// and carriage returns are dropped.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_terminal_control) {
        return text.into();
    }

    text.chars()
        .filter(|&c| c != '\r')
        .map(|c| {
            if is_terminal_control(c) {
                char::REPLACEMENT_CHARACTER
            } else {
                c
            }
        })
        .collect()
}

fn is_terminal_control(c: char) -> bool {
    let is_bidi_control = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    is_bidi_control || (c.is_control() && c != '\n' && c != '\t')
}

/// Returns a hint for someone who wrote `wrong` where one of `valid` belongs: the most similar
/// name if one is close, and otherwise a list of the names.
pub fn suggest<S: AsRef<str>>(wrong: &str, valid: impl IntoIterator<Item = S>) -> String {
    const MAX_LISTED: usize = 24;
    // A file with thousands of names may have thousands of mistakes.
    const MAX_COMPARED: usize = 500;
    const SIMILARITY_THRESHOLD: f64 = 0.8;

    let mut seen = std::collections::HashSet::new();
    let valid: Vec<S> = valid
        .into_iter()
        .take(MAX_COMPARED)
        .filter(|name| seen.insert(name.as_ref().to_owned()))
        .collect();

    let wrong = excerpt(wrong, 100).to_lowercase();
    let similarity_to = |name: &S| strsim::jaro_winkler(&wrong, &name.as_ref().to_lowercase());
    let best_match = valid
        .iter()
        .map(|name| (name, similarity_to(name)))
        .max_by(|(_, a), (_, b)| a.total_cmp(b));

    let Some((nearest, similarity)) = best_match else {
        return "none is defined".into();
    };
    if similarity > SIMILARITY_THRESHOLD {
        return format!("did you mean `{}`?", nearest.as_ref());
    }

    let listed = quoted_list(valid.iter().take(MAX_LISTED));
    let more = if valid.len() > MAX_LISTED {
        ", …"
    } else {
        ""
    };
    format!("choose from {listed}{more}")
}

/// Formats an amount of dollars with four decimals, or six if it is too small for four.
pub fn dollars(amount: f64) -> String {
    let is_tiny = amount > 0.0 && amount < 0.0001;
    let decimals = if is_tiny { 6 } else { 4 };
    format!("${amount:.decimals$}")
}

/// Puts each name in backticks, and joins them with commas.
pub fn quoted_list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    names
        .into_iter()
        .map(|name| format!("`{}`", name.as_ref()))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Formats a count with its noun, such as `1 run` or `2 runs`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// A base-32 alphabet whose characters sort in order and are hard to misread.
pub const BASE32: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// Returns a stable fingerprint of `parts`, `length` (at most 32) letters and digits long.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>, length: usize) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part);
        hash.update([0]);
    }

    hash.finalize()
        .iter()
        .take(length)
        .map(|byte| char::from(BASE32[usize::from(byte % 32)]))
        .collect()
}

/// Formats an error followed by its causes, which libraries leave out of the error's own message.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();

    let causes = std::iter::successors(error.source(), |cause| cause.source());
    for cause in causes {
        let message = cause.to_string();
        if !text.contains(&message) {
            text = format!("{text}: {message}");
        }
    }
    text
}

/// Returns the lookup key for a name, which ignores case, spaces and punctuation.
pub fn name_key(name: &str) -> String {
    name.chars()
        .filter(|&c| is_significant(c))
        .flat_map(char::to_lowercase)
        .collect()
}

/// Returns whether a character is part of a name's key.
fn is_significant(c: char) -> bool {
    if c.is_ascii() {
        c.is_ascii_alphanumeric()
    } else {
        !is_separator(c)
    }
}

/// Returns whether `c` is whitespace or common non-ASCII punctuation, such as a dash or a quote.
fn is_separator(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{2010}'..='\u{2027}' | '\u{3001}'..='\u{3003}' | '·')
}
