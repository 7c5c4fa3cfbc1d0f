//! Reads the files that come with a message, and saves the images that a model generates.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::error::Error;
use crate::journal::{Attachment, Reply, UserMessage};
use crate::text;

/// Adds the file at `path` to a message.
///
/// An image or a PDF becomes an attachment. Text is appended to the message itself, so that
/// guardrails read it too.
pub fn attach(message: &mut UserMessage, path: &Path) -> Result<(), Error> {
    add_file(message, path).map_err(|error| {
        Error::usage(format!(
            "cannot attach {}: {error}. Text, PDF, PNG, JPEG, GIF and WebP can be attached",
            text::display_path(path)
        ))
    })
}

fn add_file(message: &mut UserMessage, path: &Path) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(text::MAX_FILE + 1)
        .read_to_end(&mut bytes)?;

    // A file that is too large falls through to `read_all`, which reports that.
    let fits = bytes.len() as u64 <= text::MAX_FILE;
    if fits && let Some(attachment) = Attachment::of(&name, &bytes) {
        message.attachments.push(attachment);
        return Ok(());
    }

    let contents = text::read_all(bytes.as_slice())?;
    if contents.contains('\0') {
        return Err(io::Error::other("it is not text"));
    }
    message.text += &format!("\n\n<file name={name:?}>\n{}\n</file>", contents.trim_end());
    Ok(())
}

/// Saves a reply's images in `folder`, under names made from their content.
///
/// Each path becomes the result of a hosted call. A reply with nothing else to say names the files.
pub(super) fn save_images(reply: &mut Reply, folder: &Path) {
    for base64 in std::mem::take(&mut reply.images) {
        let bytes = BASE64_STANDARD.decode(&base64).unwrap_or_default();
        let extension = infer::get(&bytes).map_or("png", |kind| kind.extension());
        let path = folder.join(format!("image-{}.{extension}", text::digest([&bytes], 10)));

        let result = match std::fs::write(&path, bytes) {
            Ok(()) => {
                reply.files.push(path.clone());
                path.display().to_string()
            }
            Err(error) => format!("cannot save {}: {error}", path.display()),
        };

        let call = reply
            .hosted
            .iter_mut()
            .find(|call| call.name == "image_generation" && call.result == "completed");
        if let Some(call) = call {
            call.result = result;
        }
    }

    let is_empty = reply.message.text.is_empty() && reply.message.calls.is_empty();
    if is_empty && !reply.files.is_empty() {
        let names: Vec<_> = reply
            .files
            .iter()
            .filter_map(|path| path.file_name()?.to_str())
            .collect();
        Arc::make_mut(&mut reply.message).text = format!("Saved {}.", names.join(", "));
    }
}
