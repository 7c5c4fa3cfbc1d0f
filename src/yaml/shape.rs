//! A file format's grammar as data. The same table checks a file and describes it to editors.

use super::{Node, Problems};
use crate::text;

pub enum Shape {
    Any,
    Text,
    Flag,
    Count,
    Number,
    Duration,
    Word(&'static [&'static str]),
    /// A list, or a lone item.
    List(&'static Shape),
    /// A mapping whose keys the user chooses.
    Named(&'static Shape),
    Record(&'static Record),
    /// The first of these that is written the same way: as a scalar, a list or a mapping.
    Either(&'static [Shape]),
}

/// A mapping with fixed keys.
pub struct Record {
    /// What to call it in a message, with its article.
    pub noun: &'static str,
    pub keys: &'static [&'static [Key]],
}

/// A key's name, the shape of its value and what it is for.
pub struct Key(pub &'static str, pub Shape, pub &'static str);

impl Record {
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> {
        self.keys.iter().copied().flatten()
    }

    fn check(&self, node: &Node, problems: &mut Problems) {
        for (key, value) in node
            .entries()
            .iter()
            .filter(|(key, _)| !key.text().starts_with("x-"))
        {
            let name = key.text();
            match self.keys().find(|known| known.0 == name) {
                Some(Key(_, shape, _)) if value.is_null() && !shape.may_be_empty() => {
                    problems.add(
                        &key.span,
                        format!("`{name}` has no value"),
                        format!("give it {}", shape.noun()),
                    );
                }
                Some(Key(_, shape, _)) => shape.check(value, problems),
                None => {
                    let help = if value.is_null()
                        && key.span.source.text[..key.span.range.start].ends_with(", ")
                    {
                        "inside `{ }` a comma ends the value; put quotes around the whole sentence"
                            .into()
                    } else if name.contains('\u{a0}') {
                        super::parse::NO_BREAK_SPACE.into()
                    } else {
                        text::suggest(name, self.keys().map(|known| known.0))
                    };
                    problems.add(
                        &key.span,
                        format!("unknown key `{name}` in {}", self.noun),
                        help,
                    );
                }
            }
        }
    }
}

impl Shape {
    /// Reports everything in `node` that does not fit.
    pub fn check(&self, node: &Node, problems: &mut Problems) {
        match self {
            _ if node.is_null() && self.may_be_empty() => {}
            Self::List(item) => node
                .items()
                .iter()
                .for_each(|node| item.check(node, problems)),
            Self::Named(value) if node.is_map() => {
                let entries = node
                    .entries()
                    .iter()
                    .filter(|(key, _)| !key.text().starts_with("x-"));
                entries.for_each(|(_, node)| value.check(node, problems));
            }
            Self::Record(record) if node.is_map() => record.check(node, problems),
            Self::Either(shapes)
                if let Some(shape) = shapes.iter().find(|shape| shape.takes(node)) =>
            {
                shape.check(node, problems);
            }
            _ if self.takes(node) => {}
            _ => problems.add(
                &node.span,
                format!("expected {}", self.noun()),
                self.help(node),
            ),
        }
    }

    fn takes(&self, node: &Node) -> bool {
        match self {
            Self::Any => true,
            Self::Text => node.is_scalar(),
            Self::Flag => node.flag().is_some(),
            Self::Count => node.count().is_some(),
            Self::Number => node.number().is_some(),
            Self::Duration => node.duration().is_some(),
            Self::Word(words) => words.contains(&node.text()),
            Self::List(item) => node.is_list() || item.takes(node),
            Self::Named(_) | Self::Record(_) => node.is_map(),
            Self::Either(shapes) => shapes.iter().any(|shape| shape.takes(node)),
        }
    }

    fn may_be_empty(&self) -> bool {
        matches!(
            self,
            Self::Any | Self::List(_) | Self::Named(_) | Self::Record(_)
        )
    }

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
