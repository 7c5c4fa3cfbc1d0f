//! A file format's grammar as data. The same table checks a file and describes it to editors.

use super::{Node, Problems, hints};
use crate::text;

/// What a value in a file may look like.
pub enum Shape {
    /// Any value.
    Any,
    /// Any scalar.
    Text,
    /// A boolean, as [`Node::flag`] reads it.
    Flag,
    /// A whole number, as [`Node::count`] reads it.
    Count,
    /// A finite number.
    Number,
    /// A duration with its unit.
    Duration,
    /// One of these words.
    Word(&'static [&'static str]),
    /// A list, or a lone item.
    List(&'static Shape),
    /// A mapping whose keys the user chooses.
    Named(&'static Shape),
    /// A mapping with fixed keys.
    Record(&'static Record),
    /// The first of these that is written the same way: as a scalar, a list or a mapping.
    Either(&'static [Shape]),
}

/// A mapping with fixed keys.
pub struct Record {
    /// What to call it in a message, with its article.
    pub noun: &'static str,
    /// Its keys, in groups that records can share.
    pub keys: &'static [&'static [Key]],
}

/// A key's name, the shape of its value and what it is for.
pub struct Key(pub &'static str, pub Shape, pub &'static str);

impl Record {
    /// Returns the keys of all its groups.
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> {
        self.keys.iter().copied().flatten()
    }

    /// Reports the unknown keys of a mapping, and the values that do not fit their key's shape.
    fn check(&self, node: &Node, problems: &mut Problems) {
        for (key, value) in entries_to_check(node) {
            let name = key.text();
            let Some(Key(_, shape, _)) = self.keys().find(|known| known.0 == name) else {
                let message = format!("unknown key `{name}` in {}", self.noun);
                problems.add(&key.span, message, self.unknown_key_help(key, value));
                continue;
            };

            if value.is_null() && !shape.may_be_empty() {
                let help = format!("give it {}", shape.noun());
                problems.add(&key.span, format!("`{name}` has no value"), help);
            } else {
                shape.check(value, problems);
            }
        }
    }

    /// Returns the advice for an unknown key, which may be the tail of an unquoted sentence.
    fn unknown_key_help(&self, key: &Node, value: &Node) -> String {
        let follows_comma = || key.span.source.text[..key.span.range.start].ends_with(", ");

        if value.is_null() && follows_comma() {
            "inside `{ }` a comma ends the value; put quotes around the whole sentence".into()
        } else if key.text().contains('\u{a0}') {
            hints::NO_BREAK_SPACE.into()
        } else {
            text::suggest(key.text(), self.keys().map(|known| known.0))
        }
    }
}

/// Returns a mapping's entries without the `x-` extension keys, which may hold anything.
fn entries_to_check(node: &Node) -> impl Iterator<Item = &(Node, Node)> {
    node.entries()
        .iter()
        .filter(|(key, _)| !key.text().starts_with("x-"))
}

impl Shape {
    /// Reports everything in `node` that does not fit.
    pub fn check(&self, node: &Node, problems: &mut Problems) {
        if node.is_null() && self.may_be_empty() {
            return;
        }

        match self {
            Self::List(item_shape) => {
                for item in node.items() {
                    item_shape.check(item, problems);
                }
            }
            Self::Named(value_shape) if node.is_map() => {
                for (_, value) in entries_to_check(node) {
                    value_shape.check(value, problems);
                }
            }
            Self::Record(record) if node.is_map() => record.check(node, problems),
            Self::Either(shapes)
                if let Some(shape) = shapes.iter().find(|shape| shape.accepts(node)) =>
            {
                shape.check(node, problems);
            }
            _ if self.accepts(node) => {}
            _ => problems.add(
                &node.span,
                format!("expected {}", self.noun()),
                self.help(node),
            ),
        }
    }

    /// Returns whether `node` has this shape at its top level. Its children are not looked at.
    fn accepts(&self, node: &Node) -> bool {
        match self {
            Self::Any => true,
            Self::Text => node.is_scalar(),
            Self::Flag => node.flag().is_some(),
            Self::Count => node.count().is_some(),
            Self::Number => node.number().is_some(),
            Self::Duration => node.duration().is_some(),
            Self::Word(words) => words.contains(&node.text()),
            Self::List(item) => node.is_list() || item.accepts(node),
            Self::Named(_) | Self::Record(_) => node.is_map(),
            Self::Either(shapes) => shapes.iter().any(|shape| shape.accepts(node)),
        }
    }

    /// Returns whether null is a valid value of this shape.
    fn may_be_empty(&self) -> bool {
        matches!(
            self,
            Self::Any | Self::List(_) | Self::Named(_) | Self::Record(_)
        )
    }

    /// Returns what to call this shape in a message, such as "a list".
    fn noun(&self) -> String {
        match self {
            Self::Any => "a value".into(),
            Self::Text => "text".into(),
            Self::Flag => "`true` or `false`".into(),
            Self::Count => "a whole number, from 0 to a trillion".into(),
            Self::Number => "a number".into(),
            Self::Duration => "a duration".into(),
            Self::Word(words) => format!("one of {}", text::quoted_list(*words)),
            Self::List(_) => "a list".into(),
            Self::Named(_) => "a mapping of names".into(),
            Self::Record(record) => format!("{} (a mapping)", record.noun),
            Self::Either(shapes) => shapes
                .iter()
                .map(Self::noun)
                .collect::<Vec<_>>()
                .join(", or "),
        }
    }

    /// Returns the advice for a `node` that does not have this shape.
    fn help(&self, node: &Node) -> String {
        match self {
            Self::Text => {
                "if it is a sentence with `: ` or brackets in it, put quotes around it".into()
            }
            Self::Duration => "write it with its unit, as `90s` or `5m`".into(),
            Self::Word(words) => text::suggest(node.text(), *words),
            Self::Named(_) => {
                "write `name:` on a line of its own, with no dash, and indent what belongs to it"
                    .into()
            }
            Self::Record(record) => format!(
                "its keys are {}",
                text::quoted_list(record.keys().map(|key| key.0))
            ),
            Self::Either([first, ..]) => first.help(node),
            _ => format!("found `{}`", text::excerpt(node.text(), 40)),
        }
    }
}
