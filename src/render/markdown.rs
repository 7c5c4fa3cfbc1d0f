//! Markdown on a terminal, as it streams: a line appears as it is typed, and is set once it is whole.

use termimad::MadSkin;
use unicode_width::UnicodeWidthStr;

use super::{ACCENT, DIM, output, paint};
use crate::text;

/// A taller line may have scrolled out of reach, so it stays as it was typed.
const MAX_ROWS_REDRAWN: usize = 12;

pub(super) struct Markdown {
    skin: MadSkin,
    width: usize,
    line: String,
    in_code: bool,
    /// Held back until the last row, which may widen a column.
    table: String,
}

impl Markdown {
    pub fn new(width: usize) -> Self {
        // No fixed colours, as the background is not known.
        let mut skin = MadSkin::no_style();
        let attribute = termimad::CompoundStyle::with_attr;
        use termimad::crossterm::style::{Attribute, Color};
        (skin.bold, skin.italic) = (attribute(Attribute::Bold), attribute(Attribute::Italic));
        skin.inline_code.set_fg(Color::DarkCyan);
        skin.headers
            .iter_mut()
            .for_each(|header| header.add_attr(Attribute::Bold));
        Self {
            skin,
            width,
            line: String::new(),
            in_code: false,
            table: String::new(),
        }
    }

    pub fn push(&mut self, text: &str) {
        for piece in text::printable(text)
            .replace('\t', "    ")
            .split_inclusive('\n')
        {
            let typed = piece.trim_end_matches('\n');
            self.line.push_str(typed);
            output::control(typed);
            if piece.ends_with('\n') {
                self.set_line();
            }
        }
    }

    pub fn finish(&mut self) {
        if !self.line.is_empty() {
            self.set_line();
        }
        self.set_table();
        self.in_code = false;
    }

    fn set_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let rows_above = line.width().saturating_sub(1) / self.width;
        if rows_above > MAX_ROWS_REDRAWN {
            return output::control("\n");
        }
        output::control(&format!("\r{}\x1b[J", "\x1b[A".repeat(rows_above)));
        if !self.in_code && line.starts_with('|') {
            return self.table.extend([&line, "\n"]);
        }
        self.set_table();
        let is_fence = line.trim_start().starts_with("```");
        self.in_code ^= is_fence;
        output::line(&match (is_fence, self.in_code) {
            (true, _) => paint(DIM, line),
            (_, true) => paint(ACCENT, line),
            _ if line.starts_with("    ") => self.skin.inline(&line).to_string(),
            _ => self
                .skin
                .text(&line, Some(self.width))
                .to_string()
                .trim_end_matches('\n')
                .into(),
        });
    }

    fn set_table(&mut self) {
        if !self.table.is_empty() {
            output::print(
                &self
                    .skin
                    .text(&std::mem::take(&mut self.table), Some(self.width))
                    .to_string(),
            );
        }
    }
}
