//! Reads and writes the YAML files that hold tests and recordings.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::error::Error;
use crate::text;
use crate::yaml::Source;

/// Reads a file for the YAML parser, under its canonical path.
pub(super) fn read_source(path: &Path) -> Result<Arc<Source>, Error> {
    let unreadable = |error: std::io::Error| {
        Error::definition(format!("cannot read {}: {error}", text::display_path(path)))
    };

    let path = path.canonicalize().map_err(unreadable)?;
    let text = text::read_file(&path).map_err(unreadable)?;
    Ok(Arc::new(Source { text, path }))
}

/// Serializes a value as YAML.
pub(super) fn to_yaml(value: &Value) -> Result<String, Error> {
    serde_saphyr::to_string(value)
        .map_err(|error| Error::usage(format!("cannot write this as YAML: {error}")))
}

/// Replaces a file through a rename, so that it is never left half written.
pub(super) fn write_atomically(path: &Path, contents: &str) -> Result<(), Error> {
    let temporary = path.with_extension("yaml.new");
    std::fs::write(&temporary, contents)
        .and_then(|()| std::fs::rename(&temporary, path))
        .map_err(|error| {
            Error::usage(format!(
                "cannot write {}: {error}",
                text::display_path(path)
            ))
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::yaml;

    #[test]
    fn any_text_reads_back_as_it_was_written() {
        const PIECES: [&str; 24] = [
            "a",
            " ",
            "\n",
            "\r",
            "\t",
            ": ",
            " #1",
            "007",
            "1e5",
            "true",
            "null",
            "~",
            "'",
            "\"",
            "\\",
            "{{",
            "- ",
            "\u{1b}",
            "é",
            "\u{feff}",
            "\u{85}",
            "!",
            "<<",
            "long words here ",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..3000 {
            let mut text = || {
                (0..random.usize(..12))
                    .filter_map(|_| random.choice(PIECES))
                    .collect::<String>()
            };
            let value = json!({"k": [{text(): text()}], "n": 1.0, "text": text()});
            let written = to_yaml(&value).unwrap();
            let source = Arc::new(yaml::Source {
                path: "x".into(),
                text: text::read_all(written.as_bytes()).unwrap(),
            });
            let mut problems = yaml::Problems::default();
            let read = yaml::parse(&source, &mut problems).map(|root| root.json());
            assert_eq!(problems.or(read), Ok(Some(value)), "{written}");
        }
    }
}
