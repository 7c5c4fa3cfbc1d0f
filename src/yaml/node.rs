//! The tree. Its readers never fail: a [`Shape`](super::Shape) has already reported what does not fit.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

/// Leaves room to add to a count, and to multiply it.
const MAX_COUNT: u64 = 1_000_000_000_000;

#[derive(Debug)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

/// A place in a file.
#[derive(Clone, Debug)]
pub struct Span {
    pub source: Arc<Source>,
    pub range: Range<usize>,
}

impl Span {
    /// The folder that paths written here are relative to.
    pub fn folder(&self) -> &Path {
        self.source.path.parent().unwrap_or(Path::new(""))
    }

    pub fn line(&self) -> usize {
        1 + memchr::memchr_iter(b'\n', &self.source.text.as_bytes()[..self.range.start]).count()
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "{}:{}",
            crate::text::shown(&self.source.path),
            self.line()
        )
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub(super) form: Form,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(super) enum Form {
    /// Kept as written, so that `No` and `007` stay text wherever text is expected.
    Scalar {
        text: Arc<str>,
        plain: bool,
    },
    List(Arc<[Node]>),
    Map(Arc<[(Node, Node)]>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.form, Form::Map(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.form, Form::List(_))
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self.form, Form::Scalar { .. })
    }

    pub(super) fn plain(&self) -> Option<&str> {
        match &self.form {
            Form::Scalar { text, plain: true } => Some(text),
            _ => None,
        }
    }

    pub fn text(&self) -> &str {
        match &self.form {
            Form::Scalar { text, .. } => text,
            _ => "",
        }
    }

    /// What follows the `#`, if one space after this unquoted text a comment begins.
    pub fn comment_after(&self) -> Option<&str> {
        self.plain()?;
        self.span.source.text[self.span.range.end..]
            .strip_prefix(" #")?
            .lines()
            .next()
    }

    pub fn flag(&self) -> Option<bool> {
        let is = |words: [&str; 3]| {
            words
                .iter()
                .any(|word| word.eq_ignore_ascii_case(self.text()))
        };
        (is(["true", "yes", "on"]).then_some(true)).or(is(["false", "no", "off"]).then_some(false))
    }

    pub fn count(&self) -> Option<u64> {
        self.text()
            .replace('_', "")
            .parse()
            .ok()
            .filter(|count| *count <= MAX_COUNT)
    }

    pub fn number(&self) -> Option<f64> {
        self.text()
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
    }

    pub fn duration(&self) -> Option<Duration> {
        humantime::parse_duration(self.text()).ok()
    }

    /// The path written here, as seen from the file that holds it.
    pub fn path(&self) -> PathBuf {
        self.span.folder().join(self.text()).components().collect()
    }

    /// The items of a list. A lone item stands for a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.form {
            Form::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> &[(Node, Node)] {
        match &self.form {
            Form::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn entry(&self, key: &str) -> Option<&(Node, Node)> {
        self.entries().iter().find(|(name, _)| name.text() == key)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key)
            .map(|(_, value)| value)
            .filter(|value| !value.is_null())
    }

    /// The value of `key` in a mapping, or the node itself where it is the short form.
    pub fn short_for(&self, key: &str) -> Option<&Node> {
        if self.is_map() {
            self.get(key)
        } else {
            Some(self)
        }
    }

    pub fn items_of(&self, key: &str) -> &[Node] {
        self.get(key).map_or(&[], Node::items)
    }

    pub fn entries_of(&self, key: &str) -> &[(Node, Node)] {
        self.get(key).map_or(&[], Node::entries)
    }

    pub fn string_of(&self, key: &str) -> Option<String> {
        self.get(key).map(|value| value.text().to_owned())
    }

    pub fn count_of(&self, key: &str) -> Option<u64> {
        self.get(key).and_then(Node::count)
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.get(key).and_then(Node::flag).unwrap_or(false)
    }

    /// The value as JSON. An unquoted word is a number only if JSON would read it as one.
    pub fn json(&self) -> Value {
        match &self.form {
            Form::List(items) => items.iter().map(Node::json).collect(),
            Form::Map(entries) => entries
                .iter()
                .map(|(key, value)| (key.text(), value.json()))
                .collect(),
            Form::Scalar { .. } if self.is_null() => Value::Null,
            Form::Scalar { text, .. } => match self.plain() {
                Some("true" | "True" | "TRUE") => true.into(),
                Some("false" | "False" | "FALSE") => false.into(),
                plain => plain
                    .and_then(exact_number)
                    .unwrap_or_else(|| text.as_ref().into()),
            },
        }
    }
}

/// Whole numbers too long for 64 bits, such as tracking ids, stay text rather than lose digits.
fn exact_number(text: &str) -> Option<Value> {
    let number: serde_json::Number = text.parse().ok()?;
    (!number.is_f64() || text.contains(['.', 'e', 'E'])).then(|| number.into())
}
