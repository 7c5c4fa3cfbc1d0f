//! Converts a server's content into output that a model can read.

use rmcp::model::CallToolResult;
use serde_json::{Value, json};

use crate::journal::{Attachment, IMAGE_TYPES, Outcome, Output, ToolStatus};
use crate::text;

/// Converts a tool's result. Its structured content is used only if it has no text.
pub(super) fn outcome(result: CallToolResult) -> Outcome {
    let blocks = result
        .content
        .iter()
        .map(|block| json!(block))
        .filter(|block| block["text"] != "");
    let has_text = blocks.clone().any(|block| block["type"] == "text");
    let structured = match result.structured_content {
        Some(json) if !has_text => Some(json!({"text": json.to_string()})),
        _ => None,
    };
    let output = output(structured.into_iter().chain(blocks));

    if result.is_error != Some(true) {
        return Outcome::Done(output);
    }

    let message = output.text.to_string();
    let may_have_run = result
        .meta
        .is_some_and(|meta| meta.contains_key(super::OUTCOME_UNKNOWN));
    if may_have_run {
        Outcome::Unknown(message)
    } else {
        Outcome::TransientError(message)
    }
}

/// Converts content blocks, or the contents of a resource. A block that is neither text nor an
/// image is shown as JSON, without its binary data.
pub(super) fn output(blocks: impl Iterator<Item = Value>) -> Output {
    let mut texts = Vec::new();
    let mut images = Vec::new();

    for mut block in blocks {
        if let Some(resource) = block.get_mut("resource") {
            block = resource.take();
        }
        if let Some(text) = block["text"].as_str() {
            texts.push(text.to_owned());
            continue;
        }

        let data_field = if block["blob"].is_string() {
            "blob"
        } else {
            "data"
        };
        if let Some(base64) = block[data_field].as_str() {
            let media_type = block["mimeType"].as_str().unwrap_or("");
            if IMAGE_TYPES.contains(&media_type) {
                images.push(Attachment {
                    name: "image".into(),
                    media_type: media_type.into(),
                    base64: base64.into(),
                });
                continue;
            }

            let size = base64.len() / 4 * 3;
            block[data_field] = format!("[{size} bytes that a model cannot read]").into();
        }
        texts.push(block.to_string());
    }

    if texts.is_empty() && !images.is_empty() {
        texts.push(format!("[{}]", text::counted(images.len(), "image")));
    }
    Output {
        images,
        ..Output::new(ToolStatus::Succeeded, texts.join("\n"))
    }
}
