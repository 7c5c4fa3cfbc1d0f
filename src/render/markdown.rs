//! Renders streamed Markdown on a terminal.
//!
//! A line is echoed raw as it arrives, then erased and redrawn with formatting once it is complete.

use termimad::crossterm::style::{Attribute, Color};
use termimad::{CompoundStyle, MadSkin};
use unicode_width::UnicodeWidthStr;

use super::{ACCENT, DIM, output, paint};
use crate::text;

/// The tallest line that is redrawn. A taller one may have scrolled off the screen, so stays raw.
const MAX_ROWS_REDRAWN: usize = 12;
const CURSOR_UP: &str = "\x1b[A";
const ERASE_BELOW: &str = "\x1b[J";

/// An incremental Markdown renderer that writes to stdout.
pub(super) struct Markdown {
    skin: MadSkin,
    width: usize,
    /// The incomplete line, which has been echoed raw.
    line: String,
    in_code_block: bool,
    /// The rows of a table, buffered until it ends because any row may widen a column.
    table: String,
}

impl Markdown {
    /// Creates a renderer for a terminal that is `width` columns wide.
    pub fn new(width: usize) -> Self {
        // No fixed colours, as the background is not known.
        let mut skin = MadSkin::no_style();
        skin.bold = CompoundStyle::with_attr(Attribute::Bold);
        skin.italic = CompoundStyle::with_attr(Attribute::Italic);
        skin.inline_code.set_fg(Color::DarkCyan);
        for header in &mut skin.headers {
            header.add_attr(Attribute::Bold);
        }

        Self {
            skin,
            width,
            line: String::new(),
            in_code_block: false,
            table: String::new(),
        }
    }

    /// Echoes a chunk of the reply, and redraws each line that it completes.
    pub fn push(&mut self, chunk: &str) {
        let chunk = text::printable(chunk).replace('\t', "    ");
        for piece in chunk.split_inclusive('\n') {
            let raw = piece.trim_end_matches('\n');
            self.line.push_str(raw);
            output::control(raw);
            if piece.ends_with('\n') {
                self.redraw_line();
            }
        }
    }

    /// Renders whatever is buffered, and resets for the next reply.
    pub fn finish(&mut self) {
        if !self.line.is_empty() {
            self.redraw_line();
        }
        self.flush_table();
        self.in_code_block = false;
    }

    /// Erases the raw line and prints it formatted, or buffers it if it is a table row.
    fn redraw_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let rows_above = line.width().saturating_sub(1) / self.width;
        if rows_above > MAX_ROWS_REDRAWN {
            output::control("\n");
            return;
        }
        output::control(&format!("\r{}{ERASE_BELOW}", CURSOR_UP.repeat(rows_above)));

        if !self.in_code_block && line.starts_with('|') {
            self.table.push_str(&line);
            self.table.push('\n');
            return;
        }
        self.flush_table();

        let is_fence = line.trim_start().starts_with("```");
        let formatted = if is_fence {
            self.in_code_block = !self.in_code_block;
            paint(DIM, line)
        } else if self.in_code_block {
            paint(ACCENT, line)
        } else if line.starts_with("    ") {
            self.skin.inline(&line).to_string()
        } else {
            let wrapped = self.skin.text(&line, Some(self.width)).to_string();
            wrapped.trim_end_matches('\n').into()
        };
        output::line(&formatted);
    }

    fn flush_table(&mut self) {
        if !self.table.is_empty() {
            let table = std::mem::take(&mut self.table);
            output::print(&self.skin.text(&table, Some(self.width)).to_string());
        }
    }
}
