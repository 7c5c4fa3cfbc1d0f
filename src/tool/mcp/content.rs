//! A server's result, as what a model can read.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::Value;

use crate::run::{Attachment, Fate, IMAGE_TYPES, Outcome, Output};

pub(super) fn outcome(result: CallToolResult) -> Outcome {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for block in result.content {
        match block {
            ContentBlock::Text(block) => texts.push(block.text),
            ContentBlock::Image(image) if IMAGE_TYPES.contains(&image.mime_type.as_str()) => {
                let name = format!("image-{}", images.len() + 1);
                images.push(Attachment { name, media_type: image.mime_type, base64: image.data.into() });
            }
            other => texts.push(describe(serde_json::to_value(other).unwrap_or_default())),
        }
    }
    if texts.iter().all(|text| text.trim().is_empty()) {
        texts = result.structured_content.iter().map(Value::to_string).collect();
    }
    let mut text = texts.join("\n");
    if text.is_empty() && !images.is_empty() {
        text = format!("[{}]", crate::text::counted(images.len(), "image"));
    }
    match result.is_error {
        Some(true) if result.meta.is_some_and(|meta| meta.contains_key(super::OUTCOME_UNKNOWN)) => {
            Outcome::Unknown(text)
        }
        Some(true) => Outcome::Failed(text),
        _ => Outcome::Done(Output { text: text.into(), images, fate: Fate::Succeeded }),
    }
}

/// A block's JSON, with a note in place of bytes that would only fill the model's context.
pub(super) fn describe(mut block: Value) -> String {
    for place in ["/data", "/blob", "/resource/blob"] {
        if let Some(Value::String(bytes)) = block.pointer_mut(place) {
            *bytes = format!("[{} bytes that a model cannot read]", bytes.len() / 4 * 3);
        }
    }
    block.to_string()
}
