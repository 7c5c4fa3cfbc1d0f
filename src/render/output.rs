//! All writes to stdout and stderr. A closed pipe is not reported as an error.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

use super::{BAD, WARN, paint};
use crate::text;

static STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);
static WRITE_FAILED: AtomicBool = AtomicBool::new(false);

/// Writes and flushes `text`. A closed pipe is only recorded; other errors are reported once.
fn write_stdout(mut stdout: impl Write, text: &str) {
    let written = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
    let Err(write_error) = written else {
        return;
    };

    if write_error.kind() == ErrorKind::BrokenPipe {
        STDOUT_CLOSED.store(true, Ordering::Relaxed);
        return;
    }

    let already_reported = WRITE_FAILED.swap(true, Ordering::Relaxed);
    if !already_reported {
        error(&format!("cannot write to stdout: {write_error}"));
    }
}

/// Returns whether the process that reads stdout has closed the pipe.
pub fn is_stdout_closed() -> bool {
    STDOUT_CLOSED.load(Ordering::Relaxed)
}

/// Returns whether a write to stdout has failed, as on a full disk.
pub fn write_failed() -> bool {
    WRITE_FAILED.load(Ordering::Relaxed)
}

/// Writes the program's own styled text to stdout, without the styles if colour is off.
pub fn print(text: &str) {
    write_stdout(anstream::stdout().lock(), text);
}

/// Writes the program's own styled text to stdout, followed by a newline.
pub fn line(text: &str) {
    print(&format!("{text}\n"));
}

/// Writes untrusted text to stdout: unchanged to a pipe, and without control codes to a terminal.
pub fn data(text: &str) {
    let stdout = std::io::stdout().lock();
    let text = if stdout.is_terminal() {
        text::printable(text)
    } else {
        text.into()
    };
    write_stdout(stdout, &text);
}

/// Writes to stdout unfiltered. This is for cursor movements, which [`print`] would strip.
pub(super) fn control(codes: &str) {
    write_stdout(std::io::stdout().lock(), codes);
}

/// Returns whether styles are kept on stdout.
pub(super) fn has_colour() -> bool {
    anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never
}

/// Writes `value` to stdout as one line of JSON.
pub fn json(value: &impl Serialize) {
    let mut line = serde_json::to_string(value).unwrap_or_default();
    line.push('\n');
    data(&line);
}

/// Writes the program's own styled text to stderr, followed by a newline.
pub fn note(text: &str) {
    let stderr = std::io::stderr();
    let mut line = format!("{text}\n");

    // Styles are stripped here because `anstream` would make a separate write of each piece.
    if anstream::AutoStream::choice(&stderr) == anstream::ColorChoice::Never {
        line = anstream::adapter::strip_str(&line).to_string();
    }
    let _ = stderr.lock().write_all(line.as_bytes());
}

/// Writes `message` to stderr after an `error:` label.
pub fn error(message: &str) {
    note(&format!(
        "{} {}",
        paint(BAD.bold(), "error:"),
        text::printable(message)
    ));
}

/// Writes `message` to stderr after a `warning:` label.
pub fn warning(message: &str) {
    note(&format!(
        "{} {}",
        paint(WARN.bold(), "warning:"),
        text::printable(message)
    ));
}

/// Returns the terminal's width in columns, or a generous default if stderr is not a terminal.
pub fn width() -> usize {
    const DEFAULT_WIDTH: usize = 200;
    const MIN_WIDTH: usize = 20;

    match terminal_size::terminal_size_of(std::io::stderr()) {
        Some((width, _)) => usize::from(width.0).max(MIN_WIDTH),
        None => DEFAULT_WIDTH,
    }
}
