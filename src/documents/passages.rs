//! Splits Markdown into passages: at its headings, and again wherever a section is too long.

use std::borrow::Cow;
use std::sync::LazyLock;

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use regex::Regex;
use text_splitter::{MarkdownSplitter, TextSplitter};

use super::split_front_matter;

/// The most characters of a passage that has a heading.
const MAX_SECTION_LENGTH: usize = 3000;
/// The most characters of a piece, which is about what a sentence encoder reads. It also bounds a
/// passage with no heading, as nothing says that its paragraphs belong together.
const MAX_PIECE_LENGTH: usize = 900;

/// A part of a document that can be read by itself.
#[derive(Debug, PartialEq)]
pub struct Passage {
    /// The nearest heading above it, or else the document's title.
    pub heading: String,
    /// All the headings that it is under, outermost first.
    pub context: String,
    /// Its Markdown.
    pub text: String,
}

impl Passage {
    /// Returns the text without its markup and its links' addresses.
    pub fn plain_text(&self) -> String {
        let mut plain = String::new();
        for event in Parser::new_ext(&self.text, Options::ENABLE_TABLES) {
            match event {
                Event::Text(text) | Event::Code(text) | Event::Html(text) => plain.push_str(&text),
                Event::End(TagEnd::Paragraph) => plain.push_str("\n\n"),
                Event::HardBreak | Event::End(TagEnd::Item | TagEnd::TableRow) => plain.push('\n'),
                Event::SoftBreak | Event::InlineHtml(_) | Event::End(TagEnd::TableCell) => {
                    plain.push(' ')
                }
                _ => {}
            }
        }
        plain
    }

    /// Returns the text in pieces that a sentence encoder can read, each after the headings.
    pub fn pieces(&self) -> Vec<String> {
        let plain = self.plain_text();
        let splitter = TextSplitter::new(MAX_PIECE_LENGTH);
        let pieces = splitter.chunks(&plain);
        pieces
            .map(|piece| format!("{}\n{piece}", self.context))
            .collect()
    }
}

/// Returns the passages of a document. `name` is its title if it states none.
pub fn passages(markdown: &str, name: &str) -> Vec<Passage> {
    let (front_matter, body) = split_front_matter(markdown);
    let body = &*without_comments(body);
    let stated_title = front_matter
        .lines()
        .find_map(|line| line.strip_prefix("title:"));
    let stated_title = stated_title.map(|title| title.trim().trim_matches(['"', '\'']));

    let headings = headings(body);
    let first_heading = headings.first().map_or(body.len(), |first| first.start);
    let title = stated_title.unwrap_or(name);
    let mut passages = split_section(&body[..first_heading], &[title], MAX_PIECE_LENGTH);

    let mut enclosing: Vec<&Heading> = Vec::new();
    let mut bare_headings = String::new();
    for (index, heading) in headings.iter().enumerate() {
        enclosing.retain(|outer| outer.level < heading.level);
        enclosing.push(heading);

        let mut titles = Vec::from_iter(stated_title);
        titles.extend(enclosing.iter().map(|heading| heading.text.as_str()));
        let next = headings.get(index + 1);
        let text = &body[heading.end..next.map_or(body.len(), |next| next.start)];

        // A heading with nothing under it is no answer by itself, so it joins the next passage.
        if text.contains(char::is_alphanumeric) {
            let text = std::mem::take(&mut bare_headings) + text.trim_start_matches('\n');
            passages.extend(split_section(&text, &titles, MAX_SECTION_LENGTH));
        } else if next.is_none_or(|next| next.level <= heading.level) {
            bare_headings += &format!("{}\n\n", titles.join(" > "));
        }
    }

    passages.extend(split_section(&bare_headings, &[title], MAX_PIECE_LENGTH));
    passages
}

/// Returns Markdown without its HTML comments, which were written for no reader.
fn without_comments(markdown: &str) -> Cow<'_, str> {
    static COMMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("(?s)<!--.*?-->").expect("the pattern is valid"));
    if !markdown.contains("<!--") {
        return markdown.into();
    }

    let mut kept = String::new();
    let mut position = 0;
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        if matches!(event, Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_)) {
            kept += &markdown[position..range.start];
            kept += &COMMENT.replace_all(&markdown[range.clone()], "");
            position = range.end;
        }
    }
    (kept + &markdown[position..]).into()
}

fn split_section(text: &str, titles: &[&str], max_length: usize) -> Vec<Passage> {
    let to_passage = |text: &str| Passage {
        heading: titles.last().copied().unwrap_or_default().into(),
        context: titles.join(" > "),
        text: text.into(),
    };

    let splitter = MarkdownSplitter::new(max_length);
    let texts = blocks(text)
        .into_iter()
        .flat_map(|block| splitter.chunks(block));
    texts
        .filter(|text| text.contains(char::is_alphanumeric))
        .map(to_passage)
        .collect()
}

/// Cuts a long text into blocks, at blank lines where it can. The splitter's time grows with the
/// square of what it is given.
fn blocks(mut text: &str) -> Vec<&str> {
    const BLOCK_BYTES: usize = 32 << 10;

    let mut blocks = Vec::new();
    while text.len() > BLOCK_BYTES {
        let start = &text[..text.floor_char_boundary(BLOCK_BYTES)];
        let mut breaks = ["\n\n", "\n", " "]
            .iter()
            .filter_map(|mark| start.rfind(mark));
        let end = breaks
            .find(|&end| end > BLOCK_BYTES / 2)
            .unwrap_or(start.len());

        blocks.push(&text[..end]);
        text = &text[end..];
    }
    blocks.push(text);
    blocks
}

/// A heading, with the offsets at which its Markdown begins and ends.
struct Heading {
    level: HeadingLevel,
    text: String,
    start: usize,
    end: usize,
}

fn headings(markdown: &str) -> Vec<Heading> {
    /// A longer one is a paragraph above a rule of dashes, which Markdown takes for a heading.
    const MAX_HEADING_BYTES: usize = 300;

    let mut headings: Vec<Heading> = Vec::new();

    for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
        let open_heading = headings.last_mut().filter(|last| range.start < last.end);
        match (event, open_heading) {
            (Event::Start(Tag::Heading { level, .. }), _) => headings.push(Heading {
                level,
                text: String::new(),
                start: range.start,
                end: range.end,
            }),
            (Event::Text(text) | Event::Code(text), Some(heading)) => heading.text.push_str(&text),
            (Event::SoftBreak, Some(heading)) => heading.text.push(' '),
            _ => {}
        }
    }

    // Some sites give a heading its anchor as `{#name}`.
    for heading in &mut headings {
        if let Some((text, _anchor)) = heading.text.rsplit_once(" {#") {
            heading.text = text.into();
        }
    }

    headings.retain(|heading| (1..=MAX_HEADING_BYTES).contains(&heading.text.len()));
    headings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_is_split_at_its_headings_and_not_inside_code() {
        let markdown = "---\ntitle: 'Help'\n---\nWelcome.\n# Returns\n## Jars {#jars}\nSee [this](https://x.example).\n\
                        ```sh\n# no heading\n```\n\nClosed today\n===\n# Hours\nAll day.";
        let found = passages(markdown, "file");
        let contexts: Vec<_> = found.iter().map(|passage| &passage.context).collect();

        assert_eq!(contexts, ["Help", "Help > Returns > Jars", "Help > Hours"]);
        assert_eq!(found[2].text, "Help > Closed today\n\nAll day.");
        assert_eq!(
            found[1].pieces(),
            ["Help > Returns > Jars\nSee this.\n\n# no heading"]
        );
    }

    #[test]
    fn a_leading_rule_and_braces_in_a_heading_lose_no_text() {
        let found = passages(
            "---\n\n# GET /users/{id}\nIt takes five days.\n\n---\n",
            "file",
        );
        assert_eq!(found[0].heading, "GET /users/{id}");
    }

    #[test]
    fn no_word_is_lost_and_no_passage_is_too_long() {
        let parts = [
            "\n# ", "\n## ", "\n\n", "\n", " ", ". ", "\n---\n", "\n- ", "\n```\n", " é", "。",
        ];
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let commonest = random.usize(..parts.len());
            let mut markdown = String::new();
            for number in 0..random.usize(..1000) {
                let part = if random.u8(..10) == 0 {
                    random.usize(..parts.len())
                } else {
                    commonest
                };
                markdown += &format!("w{number}w{}", parts[part]);
            }

            let found = passages(&markdown, "file");
            let kept: String = found
                .iter()
                .flat_map(|it| [it.context.as_str(), &it.text])
                .collect();
            assert!(
                found
                    .iter()
                    .all(|it| it.text.chars().count() <= MAX_SECTION_LENGTH)
            );
            let mut words = markdown.split(|c: char| !c.is_ascii_alphanumeric());
            assert!(words.all(|word| kept.contains(word)), "seed {seed}");
        }
    }
}
