//! Builds the tree from the parser's events: aliases, merge keys, limits and YAML's usual traps.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError};

use super::node::Form;
use super::{Node, Problem, Problems, Source, Span};

const MAX_DEPTH: usize = 64;
/// Counted with every alias expanded.
const MAX_VALUES: usize = 2_000_000;
const MAX_EXPANDED_BYTES: usize = 64 << 20;

pub(super) const NO_BREAK_SPACE: &str =
    "there is a no-break space here, as in text from a web page; type a plain space";
const QUOTE_TEMPLATE: &str = "put quotes around a value that holds `{{ }}`";

/// Parses one document. Gives nothing if the rest of the file cannot be understood.
pub fn parse(source: &Arc<Source>, problems: &mut Problems) -> Option<Node> {
    let mut builder = Builder {
        source,
        problems,
        open: Vec::new(),
        anchors: HashMap::new(),
        size: Size::default(),
    };
    builder
        .document()
        .map_err(|problem| problems.push(problem))
        .ok()
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

/// A list or mapping whose end has not come yet.
struct Open {
    span: Span,
    anchor: usize,
    children: Vec<Node>,
    size_before: Size,
    height: usize,
}

struct Builder<'a> {
    source: &'a Arc<Source>,
    problems: &'a mut Problems,
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, Size, usize)>,
    size: Size,
}

impl Builder<'_> {
    fn document(&mut self) -> Result<Node, Problem> {
        let mut root = None;
        for event in Parser::new_from_str(&self.source.text) {
            let (event, place) = event.map_err(|error| self.syntax_error(&error))?;
            let span = self.span(place.byte_range().unwrap_or(0..0));
            let Some((node, height)) = self.finished_by(event, span)? else {
                continue;
            };
            if height + self.open.len() > MAX_DEPTH {
                return Err(too_deep(&node.span));
            }
            if self.size.values > MAX_VALUES || self.size.bytes > MAX_EXPANDED_BYTES {
                let limits = format!(
                    "the limits are {MAX_VALUES} values and {} MB",
                    MAX_EXPANDED_BYTES >> 20
                );
                return Err(Problem::new(
                    &node.span,
                    "the file is too large once its aliases are expanded",
                    limits,
                ));
            }
            match self.open.last_mut() {
                Some(parent) => {
                    parent.height = parent.height.max(height);
                    parent.children.push(node);
                }
                None if node.is_null() => {}
                None if root.is_some() => {
                    return Err(Problem::new(
                        &node.span,
                        "a second YAML document",
                        "remove the `---` above it",
                    ));
                }
                None => root = Some(node),
            }
        }
        root.ok_or_else(|| {
            Problem::new(
                &self.span(0..0),
                "the file is empty",
                "write its contents, or name another",
            )
        })
    }

    /// The node that `event` completes, if any, and how deeply it nests.
    fn finished_by(
        &mut self,
        event: Event<'_>,
        span: Span,
    ) -> Result<Option<(Node, usize)>, Problem> {
        let before = self.size;
        let (node, anchor, before, height) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                self.size = Size {
                    values: before.values + 1,
                    bytes: before.bytes + value.len(),
                };
                if tag.as_ref().is_some_and(|tag| !tag.is_yaml_core_schema()) {
                    self.problems.add(
                        &span,
                        "YAML reads a word that begins with `!` as a tag",
                        "quote the value",
                    );
                }
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                if plain {
                    self.check_not_cut_by_comment(&span);
                }
                (
                    Node {
                        form: Form::Scalar {
                            text: value.into(),
                            plain,
                        },
                        span,
                    },
                    anchor_id,
                    before,
                    0,
                )
            }
            Event::Alias { anchor_id, .. } => {
                let inside_itself =
                    || Problem::new(&span, "this alias is inside its own anchor", "remove it");
                let (node, size, height) =
                    self.anchors.get(&anchor_id).ok_or_else(inside_itself)?;
                self.size = Size {
                    values: before.values + size.values,
                    bytes: before.bytes + size.bytes,
                };
                return Ok(Some((node.clone(), *height)));
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if self.open.len() == MAX_DEPTH {
                    return Err(too_deep(&span));
                }
                self.size.values += 1;
                self.open.push(Open {
                    span,
                    anchor: anchor_id,
                    children: Vec::new(),
                    size_before: before,
                    height: 0,
                });
                return Ok(None);
            }
            end @ (Event::SequenceEnd { .. } | Event::MappingEnd { .. }) => {
                let Some(open) = self.open.pop() else {
                    return Ok(None);
                };
                let form = match end {
                    Event::SequenceEnd { .. } => Form::List(open.children.into()),
                    _ => self.mapping(&open.span, open.children),
                };
                (
                    Node {
                        form,
                        span: open.span,
                    },
                    open.anchor,
                    open.size_before,
                    open.height + 1,
                )
            }
            _ => return Ok(None),
        };
        if anchor != 0 {
            let size = Size {
                values: self.size.values - before.values,
                bytes: self.size.bytes - before.bytes,
            };
            self.anchors.insert(anchor, (node.clone(), size, height));
        }
        Ok(Some((node, height)))
    }

    fn mapping(&mut self, span: &Span, children: Vec<Node>) -> Form {
        if self.source.text[span.range.start..].starts_with("{{") {
            self.problems.add(
                span,
                "YAML reads an unquoted `{{ }}` as a mapping",
                QUOTE_TEMPLATE,
            );
            return Form::Scalar {
                text: "…".into(),
                plain: false,
            };
        }
        let (pairs, _) = children.as_chunks();
        let mut seen = HashSet::new();
        let mut entries = Vec::with_capacity(pairs.len());
        for [key, value] in pairs.iter().filter(|[key, _]| key.plain() != Some("<<")) {
            if !key.is_scalar() {
                self.problems
                    .add(&key.span, "a key must be a name", "quote it");
            } else if seen.insert(key.text()) {
                entries.push((key.clone(), value.clone()));
            } else {
                self.problems.add(
                    &key.span,
                    format!("`{}` is repeated", key.text()),
                    "keep one of the two",
                );
            }
        }
        for merged in pairs
            .iter()
            .filter(|[key, _]| key.plain() == Some("<<"))
            .flat_map(|[_, value]| value.items())
        {
            if !merged.is_map() {
                self.problems.add(
                    &merged.span,
                    "`<<` merges mappings",
                    "give it the alias of one",
                );
            }
            entries.extend(
                merged
                    .entries()
                    .iter()
                    .filter(|(key, _)| seen.insert(key.text()))
                    .cloned(),
            );
        }
        Form::Map(entries.into())
    }

    /// `Ask about order #12` would lose its end without a word.
    fn check_not_cut_by_comment(&mut self, span: &Span) {
        let rest = self.source.text[span.range.end..].strip_prefix(" #");
        if rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
            let help = "quote the whole value, or put a space after `#` if it is a comment";
            self.problems.add(
                span,
                "YAML reads the `#` after this text as the start of a comment",
                help,
            );
        }
    }

    fn syntax_error(&self, error: &ScanError) -> Problem {
        let text = &self.source.text;
        let start = text.floor_char_boundary(error.marker().byte_offset().unwrap_or(0));
        let line = text
            .lines()
            .nth(error.marker().line().saturating_sub(1))
            .unwrap_or("");
        let help = if line.trim_start_matches(' ').starts_with('\t') {
            "indent with spaces: YAML does not allow a tab here"
        } else if text.lines().any(|line| line.starts_with("```")) {
            "remove the lines of backticks: they are Markdown, and not part of the file"
        } else if text
            .lines()
            .skip(error.marker().line().saturating_sub(2))
            .take(2)
            .any(|line| line.contains('\u{a0}'))
        {
            NO_BREAK_SPACE
        } else if line.contains("{{") || line.contains("{%") {
            QUOTE_TEMPLATE
        } else if line.contains("${") {
            "inside `[ ]` or `{ }`, put quotes around a value that holds `${ }`"
        } else if line.contains(['[', '{']) {
            "check that each bracket is closed; inside brackets, quote any text that holds `,` `:` or a bracket"
        } else if line.matches(": ").count() > 1 || (line.contains(": ") && line.ends_with(':')) {
            "a colon in a sentence needs quotes around the whole value, or `|` and the text on the next line"
        } else if text.contains('\0') {
            "the file holds zero bytes; save it as UTF-8"
        } else {
            "check the indentation, quotes and brackets here and on the line above"
        };
        Problem::new(
            &self.span(start..start),
            format!("this is not valid YAML: {}", error.info()),
            help,
        )
    }

    fn span(&self, range: std::ops::Range<usize>) -> Span {
        Span {
            source: self.source.clone(),
            range,
        }
    }
}

fn too_deep(span: &Span) -> Problem {
    Problem::new(
        span,
        format!("values nest more than {MAX_DEPTH} levels deep"),
        "flatten them",
    )
}
