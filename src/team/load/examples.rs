//! Loads the example messages that routers learn from: lists, text files and labelled tables.

use std::collections::HashSet;
use std::io::Cursor;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Loader;
use crate::records::{self, Input, spreadsheet};
use crate::team::{Agent, Example, as_text, names};
use crate::text;
use crate::yaml::{Node, Source, Span};

/// The extensions of files that hold more than one message a line.
const TABLE_EXTENSIONS: [&str; 7] = ["csv", "tsv", "json", "jsonl", "ndjson", "yaml", "yml"];

impl Loader<'_> {
    /// Loads an agent's own `examples`.
    pub(super) fn own_examples(&mut self, agent: &Node) -> Vec<Example> {
        let mut examples = Vec::new();
        for entry in agent.items_of("examples") {
            if entry.is_map() && entry.entry("file").is_none() {
                let help = "put quotes around a message that holds `: `";
                self.problems.add(
                    &entry.span,
                    "this is neither a message nor `{file: ...}`",
                    help,
                );
                continue;
            }
            if entry.is_map() {
                examples.extend(self.examples_in_lines(entry).unwrap_or_default());
                continue;
            }

            if entry.text().ends_with(".txt") && !entry.text().contains(' ') {
                let help = format!("write `{{file: {}}}`", entry.text());
                self.problems.add(
                    &entry.span,
                    "this is a path, and would be taken as a message",
                    help,
                );
            }
            examples.push(Example {
                text: entry.text().trim().into(),
                span: entry.span.clone(),
            });
        }
        examples
    }

    /// Loads a file with one message a line.
    fn examples_in_lines(&mut self, entry: &Node) -> Option<Vec<Example>> {
        let path = self.required(entry, "file", "a file of examples")?;
        let extension = path
            .path()
            .extension()
            .unwrap_or_default()
            .to_ascii_lowercase();
        if TABLE_EXTENSIONS.iter().any(|table| extension == *table) {
            let help = "put one message on each line of a .txt file. A table with the columns `message` \
                        and `agent` goes under `examples` at the top of the team file";
            self.problems
                .add(&path.span, "an agent's examples are plain lines", help);
            return None;
        }

        let source = self.read_file(path)?;
        let example = |span: Span| Example {
            text: source.text[span.range.clone()].trim().into(),
            span,
        };
        Some(line_spans(&source).into_iter().map(example).collect())
    }

    /// Adds the team's labelled examples to their agents, then drops blank and repeated ones.
    pub(super) fn add_labelled_examples(&mut self, root: &Node, agents: &mut [Agent]) {
        for entry in root.items_of("examples") {
            if let Some(path) = self.required(entry, "file", "a file of examples")
                && let Some(source) = self.read_file(path)
                && let Err(error) = self.add_table(&source, agents)
            {
                let message = format!("cannot read {}: {error}", text::display_path(&source.path));
                self.problems.add(
                    &path.span,
                    message,
                    "it needs the columns `message` and `agent`",
                );
            }
        }

        for agent in agents {
            let mut seen = HashSet::new();
            agent.examples.retain(|example| {
                !example.text.is_empty() && seen.insert(example.text.to_lowercase())
            });
        }
    }

    /// Adds the rows of a CSV or JSON Lines file.
    fn add_table(&mut self, source: &Arc<Source>, agents: &mut [Agent]) -> std::io::Result<()> {
        let open = || Ok(Box::new(Cursor::new(source.text.clone())) as Input);
        let spans = line_spans(source);
        let mut unknown_agents = HashSet::new();
        let mut unlabelled = Vec::new();
        let mut labelled_count = 0;

        for record in records::read(&source.path, &open, "message", &[])? {
            let record = record?;
            let span = &spans[(record.line as usize).min(spans.len()) - 1];
            let fields = match record.fields {
                Ok(fields) => fields,
                Err(reason) => {
                    self.problems.add(span, "this row cannot be read", reason);
                    continue;
                }
            };
            let (Some(message), Some(name)) = (cell(&fields, "message"), cell(&fields, "agent"))
            else {
                unlabelled.push(span);
                continue;
            };

            labelled_count += 1;
            if let Some(id) = self.agent_ids.get(&names::key(&name)) {
                agents[id.0].examples.push(Example {
                    text: spreadsheet::unescaped(&message).trim().into(),
                    span: span.clone(),
                });
            } else if unknown_agents.insert(name.clone()) {
                let help = text::suggest(&name, self.declared.agents.keys());
                self.problems
                    .add(span, format!("there is no agent `{name}`"), help);
            }
        }

        if labelled_count == 0 {
            return Err(std::io::Error::other(
                "no row has both a message and an agent",
            ));
        }
        for span in unlabelled {
            let help =
                "fill it in, or remove it. For a message that fits no agent, name the router's own";
            self.problems
                .add(span, "this row lacks its `message` or its `agent`", help);
        }
        Ok(())
    }
}

/// Returns the text under a column, however the column's name is capitalised.
fn cell(fields: &Map<String, Value>, column: &str) -> Option<String> {
    let (_, value) = fields
        .iter()
        .find(|(name, value)| names::key(name) == column && !value.is_null())?;
    Some(as_text(value.clone()))
}

/// Returns the span of each line of a file.
fn line_spans(source: &Arc<Source>) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut start = 0;
    for line in source.text.split('\n') {
        spans.push(Span {
            source: source.clone(),
            range: start..start + line.len(),
        });
        start += line.len() + 1;
    }
    spans
}
