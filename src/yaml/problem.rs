//! Mistakes in a file, each shown with its source line and a remedy.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::Span;
use crate::error::Error;
use crate::text;

const MAX_SHOWN: usize = 50;

#[derive(Clone, Debug)]
pub struct Problem {
    pub span: Span,
    pub message: String,
    pub help: String,
}

impl Problem {
    pub fn new(span: &Span, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            span: span.clone(),
            message: message.into(),
            help: help.into(),
        }
    }

    pub fn as_error(&self) -> String {
        self.render(Level::ERROR)
    }

    pub fn as_warning(&self) -> String {
        self.render(Level::WARNING)
    }

    fn render(&self, level: Level<'_>) -> String {
        let Span { source, range } = &self.span;
        let line_start = source.text[..range.start]
            .rfind('\n')
            .map_or(0, |end| end + 1);
        let line = source.text[line_start..].lines().next().unwrap_or("");
        let marked =
            (range.start - line_start).min(line.len())..(range.end - line_start).min(line.len());
        let path = text::shown(&source.path);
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

#[derive(Clone, Debug, Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn add(&mut self, span: &Span, message: impl Into<String>, help: impl Into<String>) {
        self.push(Problem::new(span, message, help));
    }

    /// Keeps the first problem at each place: later ones follow from it.
    pub fn push(&mut self, problem: Problem) {
        let same_place = |known: &Problem| {
            known.span.range == problem.span.range
                && known.span.source.path == problem.span.source.path
        };
        if self.0.len() <= MAX_SHOWN && !self.0.iter().any(same_place) {
            self.0.push(problem);
        }
    }

    /// Gives `value` if nothing was wrong.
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
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown: Vec<_> = self
            .0
            .iter()
            .take(MAX_SHOWN)
            .map(Problem::as_error)
            .collect();
        if self.0.len() > MAX_SHOWN {
            shown.push("There are more errors; fix these first.".into());
        }
        // Whoever prints a failure puts the first label back.
        let all = shown.join("\n\n");
        out.write_str(all.strip_prefix("error: ").unwrap_or(&all))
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
