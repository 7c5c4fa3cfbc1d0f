//! Mistakes in a file, each shown with its source line and advice on how to fix it.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::Span;
use crate::error::Error;
use crate::text;

/// The most problems that one error lists.
const MAX_SHOWN: usize = 50;

/// One mistake in a file.
#[derive(Clone, Debug)]
pub struct Problem {
    /// Where the mistake is.
    pub span: Span,
    /// What is wrong.
    pub message: String,
    /// How to fix it.
    pub help: String,
}

impl Problem {
    /// Creates a problem at `span`.
    pub fn new(span: &Span, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            span: span.clone(),
            message: message.into(),
            help: help.into(),
        }
    }

    /// Renders the problem as an error, with its source line.
    pub fn as_error(&self) -> String {
        self.render(Level::ERROR)
    }

    /// Renders the problem as a warning, with its source line.
    pub fn as_warning(&self) -> String {
        self.render(Level::WARNING)
    }

    fn render(&self, level: Level<'_>) -> String {
        let Span { source, range } = &self.span;
        let line_start = source.text[..range.start]
            .rfind('\n')
            .map_or(0, |end| end + 1);
        let line = source.text[line_start..].lines().next().unwrap_or("");

        // Only the first line of a span is shown.
        let mark_start = (range.start - line_start).min(line.len());
        let mark_end = (range.end - line_start).min(line.len());
        let marked = mark_start..mark_end;
        let path = text::display_path(&source.path);
        let snippet = Snippet::source(line)
            .line_start(self.span.line())
            .path(&path);
        let report = level
            .primary_title(&self.message)
            .element(snippet.annotation(AnnotationKind::Primary.span(marked)))
            .element(Level::HELP.message(&self.help));
        Renderer::plain().render(&[report])
    }
}

/// Collects problems, so that they can all be reported in one error.
#[derive(Clone, Debug, Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// Creates a problem and adds it as [`Self::push`] does.
    pub fn add(&mut self, span: &Span, message: impl Into<String>, help: impl Into<String>) {
        self.push(Problem::new(span, message, help));
    }

    /// Adds a problem, unless its span has one already: later ones follow from the first.
    pub fn push(&mut self, problem: Problem) {
        let same_span = |known: &Problem| {
            known.span.range == problem.span.range
                && known.span.source.path == problem.span.source.path
        };

        // One more than is shown is kept, to know that there are more.
        if self.0.len() <= MAX_SHOWN && !self.0.iter().any(same_span) {
            self.0.push(problem);
        }
    }

    /// Returns `value` if there are no problems, and otherwise an error that lists them by file and
    /// position.
    pub fn or<T>(mut self, value: T) -> Result<T, Error> {
        if self.0.is_empty() {
            return Ok(value);
        }

        self.0.sort_by_cached_key(|problem| {
            (problem.span.source.path.clone(), problem.span.range.start)
        });
        Err(self.into())
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown: Vec<_> = self
            .0
            .iter()
            .take(MAX_SHOWN)
            .map(Problem::as_error)
            .collect();
        if self.0.len() > MAX_SHOWN {
            shown.push("There are more errors; fix these first.".into());
        }

        // Whoever prints an `Error` adds its own "error: ", so drop the first label.
        let all = shown.join("\n\n");
        formatter.write_str(all.strip_prefix("error: ").unwrap_or(&all))
    }
}

impl From<Problems> for Error {
    fn from(problems: Problems) -> Self {
        Error::definition(problems.to_string())
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Problems(vec![problem]).into()
    }
}
