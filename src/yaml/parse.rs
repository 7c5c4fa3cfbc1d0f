//! Builds the tree from the parser's events. It expands aliases and merge keys, enforces size
//! limits, and reports YAML's usual traps.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError};

use super::node::NodeKind;
use super::{Node, Problem, Problems, Source, Span, hints};

/// How deeply lists and mappings may nest.
const MAX_DEPTH: usize = 64;
/// The most values in a document, counted with every alias expanded.
const MAX_VALUES: usize = 2_000_000;
/// The most bytes of scalar text in a document, counted with every alias expanded.
const MAX_EXPANDED_BYTES: usize = 64 << 20;

/// The anchor id that the parser gives to a value with no anchor.
const NO_ANCHOR: usize = 0;

/// Parses one document, adding its mistakes to `problems`. Returns None if the rest of the file
/// cannot be understood.
pub fn parse(source: &Arc<Source>, problems: &mut Problems) -> Option<Node> {
    let mut builder = Builder {
        source,
        problems,
        open: Vec::new(),
        anchors: HashMap::new(),
        size: Size::default(),
    };

    match builder.document() {
        Ok(root) => Some(root),
        Err(problem) => {
            problems.push(problem);
            None
        }
    }
}

/// The size of a document or a value, with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

/// A list or mapping whose end has not come yet.
struct OpenCollection {
    span: Span,
    anchor_id: usize,
    /// The items so far. In a mapping, keys and values alternate.
    children: Vec<Node>,
    /// The size of the document before this collection began.
    size_before: Size,
    /// The height of its highest child so far.
    height: usize,
}

/// A finished value.
#[derive(Clone)]
struct Subtree {
    node: Node,
    /// How many levels of collections it has, which is 0 for a scalar.
    height: usize,
}

/// A value that aliases can refer to.
struct Anchored {
    subtree: Subtree,
    /// What each alias adds to the size of the document.
    size: Size,
}

/// The state of one parse.
struct Builder<'a> {
    source: &'a Arc<Source>,
    /// Collects the problems after which parsing can go on. A fatal one is returned as an `Err`.
    problems: &'a mut Problems,
    /// The collections that enclose the current event, outermost first.
    open: Vec<OpenCollection>,
    /// The finished values that have an anchor, by the parser's anchor id.
    anchors: HashMap<usize, Anchored>,
    /// The size of the document so far.
    size: Size,
}

impl Builder<'_> {
    /// Consumes all of the parser's events, and returns the root of the file's one document.
    fn document(&mut self) -> Result<Node, Problem> {
        let mut root = None;
        for event in Parser::new_from_str(&self.source.text) {
            let (event, location) = event.map_err(|error| self.syntax_error(&error))?;
            let span = self.span(location.byte_range().unwrap_or(0..0));
            let Some(Subtree { node, height }) = self.handle_event(event, span)? else {
                continue;
            };
            self.check_limits(&node.span, height)?;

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

    /// Fails if the value that has just been finished makes the document too deep or too large.
    fn check_limits(&self, span: &Span, height: usize) -> Result<(), Problem> {
        if height + self.open.len() > MAX_DEPTH {
            return Err(too_deep(span));
        }

        if self.size.values > MAX_VALUES || self.size.bytes > MAX_EXPANDED_BYTES {
            let message = "the file is too large once its aliases are expanded";
            let megabytes = MAX_EXPANDED_BYTES >> 20;
            let help = format!("the limits are {MAX_VALUES} values and {megabytes} MB");
            return Err(Problem::new(span, message, help));
        }
        Ok(())
    }

    /// Handles one event of the parser. Returns the value that it finishes, if any.
    fn handle_event(&mut self, event: Event<'_>, span: Span) -> Result<Option<Subtree>, Problem> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let size_before = self.size;
                self.size.values += 1;
                self.size.bytes += value.len();

                if tag.as_ref().is_some_and(|tag| !tag.is_yaml_core_schema()) {
                    let message = "YAML reads a word that begins with `!` as a tag";
                    self.problems.add(&span, message, "quote the value");
                }
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                if plain {
                    self.check_not_cut_by_comment(&span);
                }

                let kind = NodeKind::Scalar {
                    text: value.into(),
                    plain,
                };
                let subtree = Subtree {
                    node: Node { kind, span },
                    height: 0,
                };
                self.record_anchor(anchor_id, &subtree, size_before);
                Ok(Some(subtree))
            }
            Event::Alias { anchor_id, .. } => self.expand_alias(anchor_id, &span).map(Some),
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.open_collection(anchor_id, span)?;
                Ok(None)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                Ok(self.close_collection(&event))
            }
            _ => Ok(None),
        }
    }

    /// Returns the value that an alias refers to, and counts its size again.
    fn expand_alias(&mut self, anchor_id: usize, span: &Span) -> Result<Subtree, Problem> {
        // An anchor is recorded when its value ends, so a missing one is still open.
        let Some(anchored) = self.anchors.get(&anchor_id) else {
            let message = "this alias is inside its own anchor";
            return Err(Problem::new(span, message, "remove it"));
        };

        self.size.values += anchored.size.values;
        self.size.bytes += anchored.size.bytes;
        Ok(anchored.subtree.clone())
    }

    /// Begins a list or a mapping.
    fn open_collection(&mut self, anchor_id: usize, span: Span) -> Result<(), Problem> {
        if self.open.len() == MAX_DEPTH {
            return Err(too_deep(&span));
        }

        self.open.push(OpenCollection {
            span,
            anchor_id,
            children: Vec::new(),
            size_before: self.size,
            height: 0,
        });
        self.size.values += 1;
        Ok(())
    }

    /// Finishes the innermost open collection, as a list or a mapping according to `end`.
    fn close_collection(&mut self, end: &Event<'_>) -> Option<Subtree> {
        let open = self.open.pop()?;
        let kind = match end {
            Event::SequenceEnd { .. } => NodeKind::List(open.children.into()),
            _ => self.mapping(&open.span, open.children),
        };

        let subtree = Subtree {
            node: Node {
                kind,
                span: open.span,
            },
            height: open.height + 1,
        };
        self.record_anchor(open.anchor_id, &subtree, open.size_before);
        Some(subtree)
    }

    /// Keeps a finished value for later aliases, if it has an anchor.
    fn record_anchor(&mut self, anchor_id: usize, subtree: &Subtree, size_before: Size) {
        if anchor_id == NO_ANCHOR {
            return;
        }

        let size = Size {
            values: self.size.values - size_before.values,
            bytes: self.size.bytes - size_before.bytes,
        };
        let subtree = subtree.clone();
        self.anchors.insert(anchor_id, Anchored { subtree, size });
    }

    /// Builds a mapping from alternating keys and values, resolving `<<` merge keys.
    fn mapping(&mut self, span: &Span, children: Vec<Node>) -> NodeKind {
        if self.source.text[span.range.start..].starts_with("{{") {
            self.problems.add(
                span,
                "YAML reads an unquoted `{{ }}` as a mapping",
                hints::QUOTE_TEMPLATE,
            );
            return NodeKind::Scalar {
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

        // Merged entries come last, so that the mapping's own keys win.
        let merges = pairs.iter().filter(|[key, _]| key.plain() == Some("<<"));
        for merged in merges.flat_map(|[_, value]| value.items()) {
            if !merged.is_map() {
                self.problems.add(
                    &merged.span,
                    "`<<` merges mappings",
                    "give it the alias of one",
                );
            }
            for (key, value) in merged.entries() {
                if seen.insert(key.text()) {
                    entries.push((key.clone(), value.clone()));
                }
            }
        }

        NodeKind::Map(entries.into())
    }

    /// Reports a text such as `Ask about order #12`, which would silently lose its end.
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

    /// Converts the parser's error to a problem, with advice on its likely cause.
    fn syntax_error(&self, error: &ScanError) -> Problem {
        let text = &self.source.text;
        let start = text.floor_char_boundary(error.marker().byte_offset().unwrap_or(0));
        let help = hints::for_syntax_error(text, error.marker().line());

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
