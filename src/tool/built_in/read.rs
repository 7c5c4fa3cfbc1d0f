//! `read_file`: a page of numbered lines from a text or a PDF, or an image.

use std::io::{self, BufRead, BufReader, Read, Seek};

use text_splitter::TextSplitter;

use super::call::Call;
use super::workspace::Access;
use crate::journal::{Attachment, Output, ToolStatus};
use crate::{documents, text};

const DEFAULT_LINE_LIMIT: u64 = 2000;
const MAX_LINE_BYTES: usize = 2000;
const MAX_PAGE_BYTES: usize = 60_000;
const MAX_IMAGE_BYTES: u64 = 5 << 20;

/// Reads the file that the call names.
pub(super) fn read(call: &Call) -> Result<Output, String> {
    let path = call.permitted_path(Access::Read)?;
    let file = call.open(&path)?.ok_or_else(|| call.not_found_message())?;

    let positive_arg = |name: &str| call.args[name].as_u64().filter(|&number| number > 0);
    let first_line = positive_arg("offset").unwrap_or(1);
    let limit = positive_arg("limit").unwrap_or(DEFAULT_LINE_LIMIT);
    read_image_or_text(file, first_line, limit).map_err(|error| error.to_string())
}

/// Reads the file as an image if its first bytes say that it is one, and otherwise as text.
fn read_image_or_text(mut file: std::fs::File, first_line: u64, limit: u64) -> io::Result<Output> {
    let mut bytes = Vec::new();
    file.by_ref().take(64).read_to_end(&mut bytes)?;

    if Attachment::of("", &bytes).is_some_and(|file| file.is_image()) {
        file.take(MAX_IMAGE_BYTES).read_to_end(&mut bytes)?;
        if bytes.len() as u64 <= MAX_IMAGE_BYTES
            && let Some(image) = Attachment::of("image", &bytes)
        {
            return Ok(Output::image(image));
        }
        return Err(io::Error::other(format!(
            "the image is larger than {} MB",
            MAX_IMAGE_BYTES >> 20
        )));
    }

    file.rewind()?;
    if bytes.starts_with(b"%PDF-") {
        let document = documents::read_pdf(file).map_err(io::Error::other)?;
        let mut page = read_page(wrapped(&document.markdown).as_bytes(), first_line, limit)?;
        if let Some(unreadable_part) = document.unreadable_part {
            page += &format!("[In this PDF, {unreadable_part}.]");
        }
        return Ok(Output::new(ToolStatus::Succeeded, page));
    }

    let page = read_page(BufReader::new(text::decoded(file)), first_line, limit)?;
    Ok(Output::new(ToolStatus::Succeeded, page))
}

/// Breaks each line that would be cut. A PDF's paragraph is one line, however long it is.
fn wrapped(text: &str) -> String {
    // A character has at most four bytes.
    let splitter = TextSplitter::new(MAX_LINE_BYTES / 4 - 1);
    let lines: Vec<_> = text
        .lines()
        .flat_map(|line| splitter.chunks(line))
        .collect();
    lines.join("\n")
}

/// Returns up to `limit` numbered lines from `first_line` on, with a note on where to continue if
/// more follow.
fn read_page(mut lines: impl BufRead, first_line: u64, limit: u64) -> io::Result<String> {
    let mut line_number = 1;
    while line_number < first_line && lines.skip_until(b'\n')? > 0 {
        line_number += 1;
    }

    let mut page = String::new();
    while !lines.fill_buf()?.is_empty() {
        if line_number - first_line == limit || page.len() > MAX_PAGE_BYTES {
            return Ok(format!(
                "{page}[There is more. To go on, call read_file with offset {line_number}.]"
            ));
        }

        let mut line = Vec::new();
        lines
            .by_ref()
            .take(MAX_LINE_BYTES as u64)
            .read_until(b'\n', &mut line)?;
        if line.contains(&0) {
            return Err(io::Error::other(
                "it is a binary file, which cannot be shown",
            ));
        }

        // Skip the rest of a long line. Nothing is lost if only its line end was left.
        let is_truncated = !line.ends_with(b"\n") && lines.skip_until(b'\n')? > 1;
        let truncation_note = if is_truncated {
            " [the rest of this line is cut]"
        } else {
            ""
        };
        page += &format!(
            "{line_number}\t{}{truncation_note}\n",
            String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n'])
        );
        line_number += 1;
    }

    Ok(if page.is_empty() {
        format!("[The file has {}.]", text::counted(line_number - 1, "line"))
    } else {
        page
    })
}
