//! Files that come with a message, and images that a model makes.

use std::io::{self, Read};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::error::Error;
use crate::journal::{Attachment, Reply, UserMessage};
use crate::text;

/// Text joins the message itself, so that guardrails read it too.
pub fn attach(message: &mut UserMessage, path: &Path) -> Result<(), Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?
            .take(text::MAX_FILE + 1)
            .read_to_end(&mut bytes)?;
        match Attachment::of(&name, &bytes).filter(|_| bytes.len() as u64 <= text::MAX_FILE) {
            Some(attachment) => message.attachments.push(attachment),
            None => {
                let contents = text::read_all(bytes.as_slice())?;
                if contents.contains('\0') {
                    return Err(io::Error::other("it is not text"));
                }
                message.text +=
                    &format!("\n\n<file name={name:?}>\n{}\n</file>", contents.trim_end());
            }
        }
        Ok(())
    };
    read().map_err(|error: io::Error| {
        Error::usage(format!(
            "cannot attach {}: {error}. Text, PDF, PNG, JPEG, GIF and WebP can be attached",
            text::shown(path)
        ))
    })
}

/// Saves a reply's images in `folder`, under names made from their content.
pub(super) fn save_images(reply: &mut Reply, folder: &Path) {
    for base64 in std::mem::take(&mut reply.images) {
        let bytes = BASE64_STANDARD.decode(&base64).unwrap_or_default();
        let extension = infer::get(&bytes).map_or("png", |kind| kind.extension());
        let path = folder.join(format!("image-{}.{extension}", text::digest([&bytes], 10)));
        let saved = std::fs::write(&path, bytes).map(|()| reply.files.push(path.clone()));
        if let Some(call) = reply
            .hosted
            .iter_mut()
            .find(|call| call.name == "image_generation" && call.result == "completed")
        {
            call.result = saved.map_or_else(
                |error| format!("cannot save {}: {error}", path.display()),
                |()| path.display().to_string(),
            );
        }
    }
    if reply.message.text.is_empty() && reply.message.calls.is_empty() && !reply.files.is_empty() {
        let names = reply
            .files
            .iter()
            .filter_map(|path| path.file_name()?.to_str());
        std::sync::Arc::make_mut(&mut reply.message).text =
            format!("Saved {}.", names.collect::<Vec<_>>().join(", "));
    }
}
