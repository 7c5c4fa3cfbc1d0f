//! A server's content, as what a model can read.

use rmcp::model::CallToolResult;
use serde_json::{Value, json};

use crate::journal::{Attachment, IMAGE_TYPES, Outcome, Output, ToolStatus};
use crate::text;

pub(super) fn outcome(result: CallToolResult) -> Outcome {
    let blocks = result
        .content
        .iter()
        .map(|block| json!(block))
        .filter(|block| block["text"] != "");
    let has_text = blocks.clone().any(|block| block["type"] == "text");
    let structured = result
        .structured_content
        .filter(|_| !has_text)
        .map(|json| json!({"text": json.to_string()}));
    let output = output(structured.into_iter().chain(blocks));
    match result.is_error {
        Some(true)
            if result
                .meta
                .is_some_and(|meta| meta.contains_key(super::OUTCOME_UNKNOWN)) =>
        {
            Outcome::Unknown(output.text.to_string())
        }
        Some(true) => Outcome::TransientError(output.text.to_string()),
        _ => Outcome::Done(output),
    }
}

/// Reads content blocks, or the contents of a resource.
pub(super) fn output(blocks: impl Iterator<Item = Value>) -> Output {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for mut block in blocks {
        let mut block = block.get_mut("resource").map(Value::take).unwrap_or(block);
        let (media_type, field) = (
            block["mimeType"].as_str().unwrap_or("").to_owned(),
            if block["blob"].is_string() {
                "blob"
            } else {
                "data"
            },
        );
        match (block["text"].as_str(), block[field].as_str()) {
            (Some(text), _) => texts.push(text.to_owned()),
            (_, Some(base64)) if IMAGE_TYPES.contains(&media_type.as_str()) => {
                images.push(Attachment {
                    name: "image".into(),
                    media_type,
                    base64: base64.into(),
                })
            }
            (_, Some(base64)) => {
                block[field] =
                    format!("[{} bytes that a model cannot read]", base64.len() / 4 * 3).into();
                texts.push(block.to_string());
            }
            _ => texts.push(block.to_string()),
        }
    }
    if texts.is_empty() && !images.is_empty() {
        texts.push(format!("[{}]", text::counted(images.len(), "image")));
    }
    Output {
        text: texts.join("\n").into(),
        images,
        status: ToolStatus::Succeeded,
        stopped_loop: false,
    }
}
