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
    convert(move || extract(bytes))
}

#[cfg(feature = "pdf")]
fn extract(bytes: Vec<u8>) -> Result<Document, String> {
    use pdf_oxide::PdfDocument;
    use pdf_oxide::converters::ConversionOptions;
    use pdf_oxide::extractors::auto::PageKind;

    let damaged = |error: pdf_oxide::Error| format!("it is damaged ({error})");
    let pdf = PdfDocument::from_bytes(bytes).map_err(damaged)?;
    if pdf.is_encrypted() && !pdf.is_authenticated() {
        return Err("it needs a password; save it without one".into());
    }

    let options = ConversionOptions::default();
    let mut texts = Vec::new();
    let mut unreadable_pages = Vec::new();
    for page in 0..pdf.page_count().map_err(damaged)? {
        match pdf.to_markdown(page, &options) {
            Ok(text) if !text.trim().is_empty() => texts.push(text),
            _ if pdf
                .classify_page(page)
                .is_ok_and(|it| it.kind == PageKind::Empty) => {}
            _ => unreadable_pages.push((page + 1).to_string()),
        }
    }
    if texts.is_empty() {
        return Err("it has no text; if it is a scan, run OCR on it".into());
    }

    let unreadable_part = (!unreadable_pages.is_empty()).then(|| {
        let numbers = crate::text::excerpt(&unreadable_pages.join(", "), 60);
        format!("these pages have no text that can be read: {numbers}")
    });
    Ok(Document {
        markdown: texts.join("\n\n"),
        unreadable_part,
    })
}

#[cfg(not(feature = "pdf"))]
fn extract(_bytes: Vec<u8>) -> Result<Document, String> {
    Err("reading a PDF needs the Cargo feature `pdf`".into())
}
