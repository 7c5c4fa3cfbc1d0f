//! Runs a sentence encoder in ONNX format, in this process.

use std::path::Path;

use rten::{LoadError, Model, ModelOptions, NodeId, ShapeInferenceMode, Value};
use tokenizers::{Tokenizer, TruncationParams};

use super::Vector;
use crate::sync::off_thread;
use crate::text;

/// Where a model's folder may have its weights. The first that exists is used.
pub(super) const WEIGHT_FILES: [&str; 4] = [
    "onnx/model_quantized.onnx",
    "onnx/model.onnx",
    "model_quantized.onnx",
    "model.onnx",
];
/// The file that defines a model's tokenizer.
pub(super) const TOKENIZER_FILE: &str = "tokenizer.json";

/// How many tokens of a text are read.
const MAX_TOKENS: usize = 256;

/// A model with its tokenizer.
pub(super) struct LocalModel {
    model: Model,
    tokenizer: Tokenizer,
    /// A digest of its files' paths, sizes and times.
    pub identity: String,
}

impl LocalModel {
    /// Loads the model in `folder`.
    pub async fn load(folder: &Path) -> Result<Self, String> {
        let mut candidates = WEIGHT_FILES.iter().map(|name| folder.join(name));
        let Some(weights_path) = candidates.find(|path| path.is_file()) else {
            return Err(format!(
                "it has none of {}",
                text::quoted_list(WEIGHT_FILES)
            ));
        };
        let tokenizer_path = folder.join(TOKENIZER_FILE);
        let identity = text::digest([stamp(&weights_path)?, stamp(&tokenizer_path)?], 24);

        let (model, tokenizer) = tokio::join!(
            off_thread(move || load_weights(&weights_path)),
            off_thread(move || load_tokenizer(&tokenizer_path)),
        );
        let model = model.map_err(|error| format!("its weights cannot be loaded: {error}"))?;
        let tokenizer =
            tokenizer.map_err(|error| format!("its {TOKENIZER_FILE} cannot be loaded: {error}"))?;

        Ok(Self {
            model,
            tokenizer,
            identity,
        })
    }

    /// Returns the sum of the vectors of a text's tokens.
    ///
    /// Texts go in one at a time, because a quantised model's output depends on the whole batch.
    pub fn encode(&self, text: &str) -> Result<Vector, String> {
        let encoding = self
            .tokenizer
            .encode_fast(text, true)
            .map_err(|error| error.to_string())?;
        let tokens: Vec<i32> = encoding.get_ids().iter().map(|&id| id as i32).collect();
        let inputs = self
            .model
            .input_ids()
            .iter()
            .map(|&id| Ok((id, self.input(id, &tokens)?.into())));
        let inputs = inputs.collect::<Result<_, String>>()?;

        let output_id = self.model.output_ids().first().ok_or("it has no output")?;
        let [output] = self
            .model
            .run_n(inputs, [*output_id], None)
            .map_err(|error| error.to_string())?;
        let ([_, _, dimensions], values) = output
            .into_shape_vec::<f32, 3>()
            .map_err(|_| "its first output is not a vector for each token")?;

        let mut sum = vec![0.0; dimensions];
        for token_vector in values.chunks(dimensions.max(1)) {
            for (total, value) in sum.iter_mut().zip(token_vector) {
                *total += value;
            }
        }
        Ok(sum)
    }

    /// Returns the value of one of the model's inputs.
    fn input(&self, id: NodeId, tokens: &[i32]) -> Result<Value, String> {
        let name = self.model.node_info(id).and_then(|info| info.name());
        let values = match name.unwrap_or_default() {
            "input_ids" => tokens.to_vec(),
            "attention_mask" => vec![1; tokens.len()],
            "token_type_ids" => vec![0; tokens.len()],
            other => {
                return Err(format!(
                    "it has an input `{other}`, which no sentence encoder has"
                ));
            }
        };
        Value::from_shape([1, tokens.len()], values).map_err(|error| error.to_string())
    }
}

fn load_weights(path: &Path) -> Result<Model, LoadError> {
    // Packing the weights makes each text three times as fast. Shape inference would double the
    // time to load, and gain nothing.
    ModelOptions::with_all_ops()
        .prepack_weights(true)
        .shape_inference(ShapeInferenceMode::Off)
        .load_file(path)
}

fn load_tokenizer(path: &Path) -> tokenizers::Result<Tokenizer> {
    let truncation = TruncationParams {
        max_length: MAX_TOKENS,
        ..TruncationParams::default()
    };

    let mut tokenizer = Tokenizer::from_file(path)?;
    tokenizer
        .with_padding(None)
        .with_truncation(Some(truncation))?;
    Ok(tokenizer)
}

/// Returns a text that changes whenever the file does.
fn stamp(path: &Path) -> Result<String, String> {
    let metadata = path
        .metadata()
        .map_err(|error| format!("cannot read {}: {error}", text::display_path(path)))?;
    let modified = metadata
        .modified()
        .ok()
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Ok(format!(
        "{} {} {}",
        path.display(),
        metadata.len(),
        modified.unwrap_or_default().as_nanos()
    ))
}
