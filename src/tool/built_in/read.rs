//! `read_file`: a page of numbered lines, or an image.

use std::io::{self, BufRead, BufReader, Read, Seek};

use super::Call;
use crate::journal::{Attachment, Output, ToolStatus};
use crate::text;

const LINES: u64 = 2000;
const LINE_BYTES: usize = 2000;
const PAGE_BYTES: usize = 60_000;
const MAX_IMAGE: u64 = 5 << 20;

pub(super) fn read(call: &Call) -> Result<Output, String> {
    let file = call
        .open(&call.path(false)?)?
        .ok_or_else(|| call.missing())?;
    let number = |name: &str| call.args[name].as_u64().filter(|&number| number > 0);
    contents(
        file,
        number("offset").unwrap_or(1),
        number("limit").unwrap_or(LINES),
    )
    .map_err(|error| error.to_string())
}

fn contents(mut file: std::fs::File, first: u64, most: u64) -> io::Result<Output> {
    let mut bytes = Vec::new();
    file.by_ref().take(64).read_to_end(&mut bytes)?;
    if Attachment::of("", &bytes).is_some_and(|file| file.is_image()) {
        file.take(MAX_IMAGE).read_to_end(&mut bytes)?;
        let image = Attachment::of("image", &bytes).filter(|_| bytes.len() as u64 <= MAX_IMAGE);
        return image.map(Output::image).ok_or_else(|| {
            io::Error::other(format!("the image is larger than {} MB", MAX_IMAGE >> 20))
        });
    }
    file.rewind()?;
    Ok(Output::new(
        ToolStatus::Succeeded,
        page(BufReader::new(text::decoded(file)), first, most)?,
    ))
}

fn page(mut lines: impl BufRead, first: u64, most: u64) -> io::Result<String> {
    let (mut page, mut number) = (String::new(), 1);
    while number < first && lines.skip_until(b'\n')? > 0 {
        number += 1;
    }
    while !lines.fill_buf()?.is_empty() {
        if number - first == most || page.len() > PAGE_BYTES {
            return Ok(format!(
                "{page}[There is more. To go on, call read_file with offset {number}.]"
            ));
        }
        let mut line = Vec::new();
        lines
            .by_ref()
            .take(LINE_BYTES as u64)
            .read_until(b'\n', &mut line)?;
        if line.contains(&0) {
            return Err(io::Error::other(
                "it is a binary file, which cannot be shown",
            ));
        }
        let cut = if !line.ends_with(b"\n") && lines.skip_until(b'\n')? > 1 {
            " [the rest of this line is cut]"
        } else {
            ""
        };
        page += &format!(
            "{number}\t{}{cut}\n",
            String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n'])
        );
        number += 1;
    }
    Ok(if page.is_empty() {
        format!("[The file has {}.]", text::counted(number - 1, "line"))
    } else {
        page
    })
}
