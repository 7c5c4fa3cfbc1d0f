//! Small helpers for text that every layer needs.

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use sha2::{Digest, Sha256};

/// The largest team, script, test, data or message file, in bytes.
pub const MAX_FILE: u64 = 16 << 20;

/// What stands in the place of a secret.
pub const REDACTED: &str = "[redacted]";

/// The one place where a file's bytes become text: UTF-8, or what a byte-order mark says.
pub fn decoded<R: Read>(bytes: R) -> DecodeReaderBytes<R, Vec<u8>> {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// Reads a whole text of at most [`MAX_FILE`] bytes, with `\n` line ends.
pub fn read_all(bytes: impl Read) -> io::Result<String> {
    let mut all = Vec::with_capacity(8 << 10);
    decoded(bytes).take(MAX_FILE + 1).read_to_end(&mut all)?;
    if all.len() as u64 > MAX_FILE {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {} MB",
            MAX_FILE >> 20
        )));
    }
    let text = String::from_utf8(all).map_err(|error| {
        let line =
            1 + memchr::memchr_iter(b'\n', &error.as_bytes()[..error.utf8_error().valid_up_to()])
                .count();
        io::Error::other(format!(
            "line {line} is not UTF-8 text; save the file as UTF-8"
        ))
    })?;
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text
    })
}

pub fn read_file(path: &Path) -> io::Result<String> {
    read_all(std::fs::File::open(path)?)
}

/// A path as the user would type it from the current folder.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here)
        .unwrap_or(path)
        .display()
        .to_string()
}

/// Keeps both ends of a text that is longer than `limit` bytes, and says how much is gone.
pub fn keep_ends(text: String, limit: usize) -> String {
    if text.len() <= limit {
        return text;
    }
    let (head, tail) = (
        text.floor_char_boundary(limit / 2),
        text.ceil_char_boundary(text.len() - limit / 2),
    );
    around_cut(&text[..head], tail - head, &text[tail..])
}

/// Like [`keep_ends`], but None if the text fits, or was already cut to this limit.
pub fn shorten(text: &str, limit: usize) -> Option<String> {
    const CUT_NOTE: usize = 48;
    (text.len() > limit.saturating_add(CUT_NOTE)).then(|| keep_ends(text.into(), limit))
}

pub fn around_cut(head: &str, cut: usize, tail: &str) -> String {
    format!("{head}\n[... {cut} bytes cut ...]\n{tail}")
}

/// The start of a text on one line, at most `width` characters long.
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

/// The inside of the Markdown code fence that a model put around its JSON, or the text itself.
pub fn without_fence(text: &str) -> &str {
    let text = text.trim();
    let fenced = || {
        Some(
            text.split_once("```")?
                .1
                .rsplit_once("```")?
                .0
                .trim_start_matches(char::is_alphabetic),
        )
    };
    if text.starts_with('{') {
        text
    } else {
        fenced().unwrap_or(text)
    }
}

/// Replaces what a terminal would obey rather than show. Line breaks and tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    let obeyed = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(obeyed) {
        return text.into();
    }
    text.chars()
        .filter(|&c| c != '\r')
        .map(|c| if obeyed(c) { '\u{fffd}' } else { c })
        .collect()
}

/// What to tell someone who wrote `wrong` where one of `valid` belongs.
pub fn suggest<S: AsRef<str>>(wrong: &str, valid: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 24;
    // A file with thousands of names may have thousands of mistakes.
    const COMPARED: usize = 500;
    let mut seen = std::collections::HashSet::new();
    let valid: Vec<S> = valid
        .into_iter()
        .take(COMPARED)
        .filter(|name| seen.insert(name.as_ref().to_owned()))
        .collect();
    let wrong = excerpt(wrong, 100).to_lowercase();
    let likeness = |name: &S| strsim::jaro_winkler(&wrong, &name.as_ref().to_lowercase());
    match valid
        .iter()
        .map(|name| (name, likeness(name)))
        .max_by(|a, b| a.1.total_cmp(&b.1))
    {
        None => "none is defined".into(),
        Some((nearest, likeness)) if likeness > 0.8 => {
            format!("did you mean `{}`?", nearest.as_ref())
        }
        Some(_) => {
            let more = if valid.len() > LISTED { ", …" } else { "" };
            format!(
                "choose from {}{more}",
                quoted_list(valid.iter().take(LISTED))
            )
        }
    }
}

pub fn dollars(amount: f64) -> String {
    format!(
        "${amount:.0$}",
        if amount > 0.0 && amount < 0.0001 {
            6
        } else {
            4
        }
    )
}

pub fn quoted_list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    names
        .into_iter()
        .map(|name| format!("`{}`", name.as_ref()))
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Digits and letters that sort in order and are hard to misread.
pub const BASE32: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// A stable fingerprint of `parts`, `length` (at most 32) letters and digits long.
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

/// An error with its causes, which libraries leave out of the first line.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
