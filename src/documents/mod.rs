//! Reads documents. Each format becomes Markdown, which `passages` splits at its headings.

mod html;
mod passages;
mod pdf;

use std::fs::File;
use std::path::Path;
use std::time::Duration;

pub use self::html::page_to_markdown;
pub use self::passages::{Passage, passages};
pub use self::pdf::read_pdf;
use crate::text;

/// The stack size of a converter, which recurses for each level of a document.
const CONVERTER_STACK_BYTES: usize = 512 << 20;
/// How long one document may take to convert.
const CONVERTER_TIMEOUT: Duration = Duration::from_secs(120);

/// The kind of a document, by its file's extension.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// Markdown, or plain text, which reads well as Markdown.
    Text,
    /// A web page.
    Html,
    /// A PDF.
    Pdf,
    /// A word processor's file. It cannot be read, and its owner would want to know.
    Office,
}

impl Format {
    /// Returns the format of a file, or None if it is no document.
    pub fn of(path: &Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?.to_lowercase();
        match extension.as_str() {
            "md" | "markdown" | "mdx" | "txt" | "text" | "rst" | "adoc" => Some(Self::Text),
            "html" | "htm" | "xhtml" => Some(Self::Html),
            "pdf" => Some(Self::Pdf),
            "doc" | "docx" | "odt" | "rtf" | "pages" | "pptx" | "epub" => Some(Self::Office),
            _ => None,
        }
    }
}

/// The text of a document.
pub struct Document {
    /// The text, as Markdown.
    pub markdown: String,
    /// Which part of it could not be read, if any.
    pub unreadable_part: Option<String>,
}

/// Reads the document at `path`. A file of no known format is taken for text.
pub fn read(path: &Path) -> Result<Document, String> {
    let open = || File::open(path).map_err(|error| error.to_string());
    let read_text = || {
        let text = text::read_all(open()?).map_err(|error| error.to_string())?;
        if text.contains('\0') {
            return Err("it is not text".to_owned());
        }
        Ok(text)
    };

    let markdown = match Format::of(path) {
        Some(Format::Pdf) => return read_pdf(open()?),
        Some(Format::Office) => return Err("save it as PDF, HTML or Markdown".into()),
        Some(Format::Html) => html::article_to_markdown(read_text()?)?,
        Some(Format::Text) | None => read_text()?,
    };
    Ok(Document {
        markdown,
        unreadable_part: None,
    })
}

/// Splits a text into the YAML between its leading `---` lines, which may be empty, and the rest.
pub fn split_front_matter(text: &str) -> (&str, &str) {
    let mut lines = text.trim_start().split_inclusive('\n');
    if lines.next().is_none_or(|first| first.trim_end() != "---") {
        return ("", text);
    }

    let after_opening = text
        .trim_start()
        .split_once('\n')
        .map_or("", |(_, rest)| rest);

    // A document may also begin with a rule, and then no `key:` follows.
    let first_line = after_opening
        .lines()
        .find(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let key = first_line
        .and_then(|line| line.split_once(':'))
        .map(|(key, _)| key.trim());
    if key.is_none_or(|key| key.contains(' ')) {
        return ("", text);
    }

    let mut length = 0;
    for line in lines {
        if line.trim_end() == "---" {
            return (
                &after_opening[..length],
                &after_opening[length + line.len()..],
            );
        }
        length += line.len();
    }
    ("", text)
}

/// Runs a converter on a thread of its own, so that no document can crash or hang the caller.
fn convert<T: Send + 'static>(
    converter: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::Builder::new()
        .stack_size(CONVERTER_STACK_BYTES)
        .spawn(move || sender.send(converter()).is_ok())
        .map_err(|error| error.to_string())?;

    // If the converter panics, the sender is dropped unused.
    let received = receiver.recv_timeout(CONVERTER_TIMEOUT);
    received.unwrap_or_else(|_| Err("it could not be converted to text".into()))
}
