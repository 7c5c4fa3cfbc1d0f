//! The only code that writes to stdout and stderr. A closed pipe is a quiet ending, not an error.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

use super::{BAD, WARN, paint};
use crate::text;

static READER_LEFT: AtomicBool = AtomicBool::new(false);
static WRITE_FAILED: AtomicBool = AtomicBool::new(false);

fn to_stdout(mut out: impl Write, text: &str) {
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Ok(()) => {}
        Err(failed) if failed.kind() == ErrorKind::BrokenPipe => {
            READER_LEFT.store(true, Ordering::Relaxed)
        }
        Err(failed) if !WRITE_FAILED.swap(true, Ordering::Relaxed) => {
            error(&format!("cannot write to stdout: {failed}"))
        }
        Err(_) => {}
    }
}

/// Whether whoever read stdout has closed it.
pub fn reader_left() -> bool {
    READER_LEFT.load(Ordering::Relaxed)
}

/// Whether output was lost, as on a full disk.
pub fn write_failed() -> bool {
    WRITE_FAILED.load(Ordering::Relaxed)
}

/// Styled text of our own, to stdout.
pub fn print(text: &str) {
    to_stdout(anstream::stdout().lock(), text);
}

pub fn line(text: &str) {
    print(&format!("{text}\n"));
}

/// Text from elsewhere, to stdout: exact in a pipe, and with no control codes on a terminal.
pub fn data(text: &str) {
    let out = std::io::stdout().lock();
    let text = if out.is_terminal() {
        text::printable(text)
    } else {
        text.into()
    };
    to_stdout(out, &text);
}

/// Cursor movements of our own, which [`print`] would strip.
pub(super) fn control(codes: &str) {
    to_stdout(std::io::stdout().lock(), codes);
}

pub(super) fn has_colour() -> bool {
    anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never
}

pub fn json(value: &impl Serialize) {
    let mut line = serde_json::to_string(value).unwrap_or_default();
    line.push('\n');
    data(&line);
}

/// Styled text of our own, as a line on stderr.
pub fn note(text: &str) {
    let (stderr, line) = (std::io::stderr(), format!("{text}\n"));
    // Stripped here, as the stream would make one write of each unstyled piece.
    let line = match anstream::AutoStream::choice(&stderr) {
        anstream::ColorChoice::Never => anstream::adapter::strip_str(&line).to_string(),
        _ => line,
    };
    let _ = stderr.lock().write_all(line.as_bytes());
}

pub fn error(message: &str) {
    note(&format!(
        "{} {}",
        paint(BAD.bold(), "error:"),
        text::printable(message)
    ));
}

pub fn warning(message: &str) {
    note(&format!(
        "{} {}",
        paint(WARN.bold(), "warning:"),
        text::printable(message)
    ));
}

/// The terminal's width, or room enough where there is no terminal.
pub fn width() -> usize {
    terminal_size::terminal_size_of(std::io::stderr())
        .map_or(200, |(width, _)| usize::from(width.0).max(20))
}
