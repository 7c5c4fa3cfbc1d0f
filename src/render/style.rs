//! The styles of terminal output.

use anstyle::{AnsiColor, Style};

use crate::text;

/// The style of headings and agent names.
pub const BOLD: Style = Style::new().bold();
/// The style of secondary text, such as costs and hints.
pub const DIM: Style = Style::new().dimmed();
/// The style of tools, code and questions.
pub const ACCENT: Style = AnsiColor::Cyan.on_default();
/// The style of successes and handoffs.
pub const GOOD: Style = AnsiColor::Green.on_default();
/// The style of warnings and decisions.
pub const WARN: Style = AnsiColor::Yellow.on_default();
/// The style of errors.
pub const BAD: Style = AnsiColor::Red.on_default();

/// Returns `text` in `style`, with its own control codes made harmless.
/// The functions in `output` strip the style where it is not wanted.
pub fn paint(style: Style, text: impl AsRef<str>) -> String {
    format!("{style}{}{style:#}", text::printable(text.as_ref()))
}
