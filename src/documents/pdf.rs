//! Converts a PDF's text to Markdown. Headings are told by the size of their letters.

use std::fs::File;
use std::io::Read;

use super::{Document, convert};

const MAX_BYTES: u64 = 100 << 20;

/// Reads a PDF from the start of `file`.
pub fn read_pdf(file: File) -> Result<Document, String> {
    let size = file.metadata().map_err(|error| error.to_string())?.len();
    if size > MAX_BYTES {
        return Err(format!(
            "it is larger than the limit of {} MB",
            MAX_BYTES >> 20
        ));
    }

    let mut bytes = Vec::new();
    let read = file.take(MAX_BYTES).read_to_end(&mut bytes);
    read.map_err(|error| error.to_string())?;
    convert(move || extract(&bytes))
}

#[cfg(feature = "pdf")]
fn extract(bytes: &[u8]) -> Result<Document, String> {
    use pdf_inspector::PdfError;

    let extracted = match pdf_inspector::extract_pages_markdown_mem(bytes, None) {
        Ok(extracted) => extracted,
        Err(PdfError::Encrypted) => return Err("it needs a password; save it without one".into()),
        Err(error) => return Err(format!("it is damaged ({error})")),
    };

    let (unreadable, pages): (Vec<_>, Vec<_>) = extracted
        .pages
        .into_iter()
        .partition(|page| page.markdown.trim().is_empty());
    if pages.is_empty() {
        return Err("it has no text; if it is a scan, run OCR on it".into());
    }

    let scanned = unreadable.iter().filter(|page| page.needs_ocr);
    let numbers: Vec<_> = scanned.map(|page| (page.page + 1).to_string()).collect();
    let unreadable_part = (!numbers.is_empty()).then(|| {
        let numbers = crate::text::excerpt(&numbers.join(", "), 60);
        format!("these pages have no text that can be read: {numbers}")
    });

    let texts: Vec<_> = pages.into_iter().map(|page| page.markdown).collect();
    Ok(Document {
        markdown: texts.join("\n\n"),
        unreadable_part,
    })
}

#[cfg(not(feature = "pdf"))]
fn extract(_bytes: &[u8]) -> Result<Document, String> {
    Err("reading a PDF needs the Cargo feature `pdf`".into())
}
