//! The parsed tree. Its accessors never report an error, since a [`Shape`](super::Shape) has
//! already reported what does not fit.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

/// The largest count that a file may hold. It leaves room to add to a count, and to multiply it.
const MAX_COUNT: u64 = 1_000_000_000_000;

/// A file and its contents.
#[derive(Debug)]
pub struct Source {
    /// Where the file is.
    pub path: PathBuf,
    /// The whole text of the file.
    pub text: String,
}

/// A range of bytes in a file. It displays as `path:line`.
#[derive(Clone, Debug)]
pub struct Span {
    /// The file.
    pub source: Arc<Source>,
    /// The byte offsets in the file's text.
    pub range: Range<usize>,
}

impl Span {
    /// Returns the folder that paths written here are relative to.
    pub fn folder(&self) -> &Path {
        self.source.path.parent().unwrap_or(Path::new(""))
    }

    /// Returns the line on which the span starts, counting from 1.
    pub fn line(&self) -> usize {
        let before = &self.source.text.as_bytes()[..self.range.start];
        1 + memchr::memchr_iter(b'\n', before).count()
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path = crate::text::display_path(&self.source.path);
        write!(formatter, "{path}:{}", self.line())
    }
}

/// A YAML value and where it was written. Clones share their contents.
#[derive(Clone, Debug)]
pub struct Node {
    /// The value.
    pub(super) kind: NodeKind,
    /// Where the value was written.
    pub span: Span,
}

/// The three kinds of YAML value.
#[derive(Clone, Debug)]
pub(super) enum NodeKind {
    /// A scalar, kept as written, so that `No` and `007` stay text wherever text is expected.
    Scalar {
        /// The text, without its quotes.
        text: Arc<str>,
        /// Whether it has no quotes, block style or tag, and so may be a null, boolean or number.
        plain: bool,
    },
    /// A sequence.
    List(Arc<[Node]>),
    /// A mapping's keys and values: its own in the order written, and then those that it merges.
    Map(Arc<[(Node, Node)]>),
}

impl Node {
    /// Returns whether this is an unquoted null, which includes an empty value.
    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// Returns whether this is a mapping.
    pub fn is_map(&self) -> bool {
        matches!(self.kind, NodeKind::Map(_))
    }

    /// Returns whether this is a list.
    pub fn is_list(&self) -> bool {
        matches!(self.kind, NodeKind::List(_))
    }

    /// Returns whether this is a scalar, which includes null.
    pub fn is_scalar(&self) -> bool {
        matches!(self.kind, NodeKind::Scalar { .. })
    }

    /// Returns the text of a plain (unquoted) scalar, or None for anything else.
    pub(super) fn plain(&self) -> Option<&str> {
        match &self.kind {
            NodeKind::Scalar { text, plain: true } => Some(text),
            _ => None,
        }
    }

    /// Returns a scalar's text, or an empty string for a list or a mapping.
    pub fn text(&self) -> &str {
        match &self.kind {
            NodeKind::Scalar { text, .. } => text,
            _ => "",
        }
    }

    /// Returns what follows the `#`, if a comment begins one space after this plain scalar.
    pub fn comment_after(&self) -> Option<&str> {
        self.plain()?;
        self.span.source.text[self.span.range.end..]
            .strip_prefix(" #")?
            .lines()
            .next()
    }

    /// Reads `true`, `yes` or `on`, or their opposites, in any case. Returns None for anything
    /// else.
    pub fn flag(&self) -> Option<bool> {
        let is_one_of = |words: [&str; 3]| {
            words
                .iter()
                .any(|word| word.eq_ignore_ascii_case(self.text()))
        };

        if is_one_of(["true", "yes", "on"]) {
            Some(true)
        } else if is_one_of(["false", "no", "off"]) {
            Some(false)
        } else {
            None
        }
    }

    /// Reads a whole number from 0 to a trillion, in which `_` may separate digits.
    pub fn count(&self) -> Option<u64> {
        self.text()
            .replace('_', "")
            .parse()
            .ok()
            .filter(|count| *count <= MAX_COUNT)
    }

    /// Reads a finite number.
    pub fn number(&self) -> Option<f64> {
        self.text()
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
    }

    /// Reads a duration with its unit, such as `90s`.
    pub fn duration(&self) -> Option<Duration> {
        humantime::parse_duration(self.text()).ok()
    }

    /// Returns the path written here, resolved against the folder of the file that holds it.
    pub fn path(&self) -> PathBuf {
        self.span.folder().join(self.text()).components().collect()
    }

    /// Returns the items of a list. A lone item stands for a list of one, and null for an empty
    /// list.
    pub fn items(&self) -> &[Node] {
        match &self.kind {
            NodeKind::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns the keys and values of a mapping. Anything else has none.
    pub fn entries(&self) -> &[(Node, Node)] {
        match &self.kind {
            NodeKind::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Returns the key node and the value of `key`, even if the value is null.
    pub fn entry(&self, key: &str) -> Option<&(Node, Node)> {
        self.entries().iter().find(|(name, _)| name.text() == key)
    }

    /// Returns the value of `key`, or None if it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key)
            .map(|(_, value)| value)
            .filter(|value| !value.is_null())
    }

    /// Returns the value of `key` in a mapping, or the node itself where it is the short form.
    pub fn short_for(&self, key: &str) -> Option<&Node> {
        if self.is_map() {
            self.get(key)
        } else {
            Some(self)
        }
    }

    /// Returns the items of the list under `key`, which are none if the key is absent.
    pub fn items_of(&self, key: &str) -> &[Node] {
        self.get(key).map_or(&[], Node::items)
    }

    /// Returns the entries of the mapping under `key`, which are none if the key is absent.
    pub fn entries_of(&self, key: &str) -> &[(Node, Node)] {
        self.get(key).map_or(&[], Node::entries)
    }

    /// Returns a copy of the text under `key`.
    pub fn string_of(&self, key: &str) -> Option<String> {
        self.get(key).map(|value| value.text().to_owned())
    }

    /// Returns the count under `key`.
    pub fn count_of(&self, key: &str) -> Option<u64> {
        self.get(key).and_then(Node::count)
    }

    /// Returns whether `key` is present and true.
    pub fn is_set(&self, key: &str) -> bool {
        self.get(key).and_then(Node::flag).unwrap_or(false)
    }

    /// Returns a mapping of `entries` that counts as written where this node is.
    pub fn with_entries(&self, entries: impl IntoIterator<Item = (Node, Node)>) -> Self {
        self.with_kind(NodeKind::Map(entries.into_iter().collect()))
    }

    /// Returns a list of `items` that counts as written where this node is.
    pub fn with_items(&self, items: impl IntoIterator<Item = Node>) -> Self {
        self.with_kind(NodeKind::List(items.into_iter().collect()))
    }

    /// Returns a text that counts as written where this node is.
    pub fn with_text(&self, text: &str) -> Self {
        self.with_kind(NodeKind::Scalar {
            text: text.into(),
            plain: false,
        })
    }

    fn with_kind(&self, kind: NodeKind) -> Self {
        Self {
            kind,
            span: self.span.clone(),
        }
    }

    /// Converts the value to JSON. An unquoted word is a number only if JSON would read it as one.
    pub fn json(&self) -> Value {
        match &self.kind {
            NodeKind::List(items) => items.iter().map(Node::json).collect(),
            NodeKind::Map(entries) => entries
                .iter()
                .map(|(key, value)| (key.text(), value.json()))
                .collect(),
            NodeKind::Scalar { .. } if self.is_null() => Value::Null,
            NodeKind::Scalar { text, .. } => match self.plain() {
                Some("true" | "True" | "TRUE") => true.into(),
                Some("false" | "False" | "FALSE") => false.into(),
                plain => plain
                    .and_then(exact_number)
                    .unwrap_or_else(|| text.as_ref().into()),
            },
        }
    }
}

/// Parses a JSON number. Returns None for a whole number too long for 64 bits, such as a tracking
/// id, so that it stays text rather than lose digits.
fn exact_number(text: &str) -> Option<Value> {
    let number: serde_json::Number = text.parse().ok()?;
    let is_oversized_integer = number.is_f64() && !text.contains(['.', 'e', 'E']);
    if is_oversized_integer {
        return None;
    }
    Some(number.into())
}
