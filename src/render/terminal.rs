//! A run as it happens: steps on stderr, and the answer on stdout.

use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use indicatif::{ProgressBar, ProgressStyle};
use tokio_util::sync::CancellationToken;

use super::markdown::Markdown;
use super::{ACCENT, BOLD, DIM, GOOD, WARN, output, paint, prompt, step_line};
use crate::engine::{Host, Update};
use crate::journal::{Decision, Detail, PendingCall, Report, Status, Step};
use crate::sync::lock;
use crate::team::as_text;
use crate::text;

#[derive(Clone, Copy, PartialEq)]
pub enum Verbosity {
    /// No trace.
    Quiet,
    Trace,
    /// The trace, and each reply as Markdown under its speaker's name.
    Chat,
}

pub struct Terminal {
    verbosity: Verbosity,
    /// A pipe gets the answer once, at the end: text that it has read cannot be taken back.
    streams: bool,
    width: usize,
    screen: Mutex<Screen>,
    /// In a chat, Ctrl-C at a question stops the turn. Elsewhere it leaves the run paused.
    pub interrupted: CancellationToken,
}

#[derive(Default)]
struct Screen {
    spinner: Option<ProgressBar>,
    markdown: Option<Markdown>,
    /// The text of the latest reply, as far as it has been shown.
    streamed: String,
    mid_line: bool,
    /// Calls that are running. One is shown early only if steps happen inside it.
    unshown: Vec<Step>,
}

impl Screen {
    fn clear_spinner(&mut self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }

    fn end_line(&mut self) {
        self.clear_spinner();
        match (std::mem::take(&mut self.mid_line), &mut self.markdown) {
            (_, Some(markdown)) => markdown.finish(),
            (true, None) => output::data("\n"),
            (false, None) => {}
        }
    }
}

impl Terminal {
    /// Without `prints_answer`, stdout is left to the caller.
    pub fn new(verbosity: Verbosity, prints_answer: bool) -> Self {
        let (streams, width) = (
            prints_answer && std::io::stdout().is_terminal(),
            output::width(),
        );
        let markdown = (streams && verbosity == Verbosity::Chat && output::has_colour())
            .then(|| Markdown::new(width));
        Self {
            verbosity,
            streams,
            width,
            screen: Screen {
                markdown,
                ..Screen::default()
            }
            .into(),
            interrupted: CancellationToken::new(),
        }
    }

    fn names_speaker(&self) -> bool {
        self.streams && self.verbosity == Verbosity::Chat
    }

    fn say(&self, screen: &mut Screen, agent: &str, text: &str) {
        screen.clear_spinner();
        if screen.streamed.is_empty() && self.names_speaker() {
            output::line(&format!("\n{}", paint(GOOD.bold(), agent)));
        }
        screen.streamed.push_str(text);
        screen.mid_line = !text.ends_with('\n');
        match &mut screen.markdown {
            Some(markdown) => markdown.push(text),
            None => output::data(text),
        }
    }

    /// Prints the answer, unless it has just been streamed, and the sources that it does not name.
    pub fn answer(&self, report: &Report) {
        let (screen, answer) = (
            &mut *lock(&self.screen),
            as_text(report.final_output.clone()),
        );
        screen.end_line();
        if report.status == Status::Completed && std::mem::take(&mut screen.streamed) != answer {
            self.say(screen, report.last_agent.as_deref().unwrap_or(""), &answer);
            screen.end_line();
        }
        let unnamed = report
            .citations
            .iter()
            .filter(|source| !answer.contains(source.url.as_ref().unwrap_or(&source.title)));
        let sources: Vec<_> = unnamed
            .map(|source| {
                format!("- {} {}", source.title, source.url.as_deref().unwrap_or(""))
                    .trim_end()
                    .to_owned()
            })
            .collect();
        if !sources.is_empty() && report.final_output.is_string() {
            output::data(&format!("\nSources:\n{}\n", sources.join("\n")));
        }
    }

    /// Says how the run ended.
    pub fn conclude(&self, report: &Report) {
        lock(&self.screen).end_line();
        match (&report.error, &report.last_agent) {
            (Some(_), _) if report.status == Status::Cancelled && self.names_speaker() => {
                output::note(&paint(WARN, "Stopped."))
            }
            (Some(failure), _) => output::error(&failure.message),
            (None, Some(agent))
                if report.status == Status::Completed
                    && self.verbosity != Verbosity::Quiet
                    && !self.names_speaker() =>
            {
                output::note(&format!(
                    "{} {}",
                    paint(DIM, "Answered by:"),
                    paint(BOLD, agent)
                ));
            }
            _ => {}
        }
    }

    fn spin(&self, screen: &mut Screen, doing: &str) {
        if self.verbosity == Verbosity::Quiet || screen.mid_line || !std::io::stderr().is_terminal()
        {
            return;
        }
        let spinner = screen.spinner.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner());
            let spinner = ProgressBar::new_spinner().with_style(style);
            spinner.enable_steady_tick(Duration::from_millis(80));
            spinner
        });
        spinner.set_message(text::printable(&text::excerpt(doing, 200)).into_owned());
    }

    fn step(&self, screen: &mut Screen, step: &Step) {
        screen.end_line();
        screen.unshown.retain(|running| running.id != step.id);
        for outer in screen
            .unshown
            .extract_if(.., |running| step.id.is_inside(&running.id))
        {
            output::note(&step_line(&outer, self.width));
        }
        if step.is_running() {
            screen.unshown.push(step.clone());
        } else {
            let mut step = step.clone();
            // Words that were just streamed are on the screen already.
            if let Detail::Model { said, .. } = &mut step.detail
                && !screen.streamed.is_empty()
            {
                *said = None;
            }
            output::note(&step_line(&step, self.width));
        }
        if let Some(Step {
            agent,
            detail: Detail::Tool { name, .. },
            ..
        }) = screen.unshown.last()
        {
            self.spin(screen, &format!("{agent} runs {name}"));
        }
    }

    /// Shows `question`, then waits for `answer`.
    async fn put<T>(&self, question: &str, answer: impl Future<Output = Option<T>>) -> Option<T> {
        if !prompt::can_ask() {
            return None;
        }
        lock(&self.screen).end_line();
        output::note(question);
        let answer = answer.await;
        if answer.is_none() && self.verbosity == Verbosity::Chat {
            self.interrupted.cancel();
            std::future::pending::<()>().await;
        }
        answer
    }
}

#[async_trait]
impl Host for Terminal {
    fn update(&self, update: Update) {
        let screen = &mut *lock(&self.screen);
        match update {
            Update::Started { .. } => {}
            Update::Thinking { agent } => {
                screen.end_line();
                screen.streamed.clear();
                self.spin(screen, &format!("{agent} is thinking"));
            }
            Update::Text { agent, text } => self.say(screen, agent, text),
            Update::Retry { why, wait } => {
                screen.end_line();
                screen.streamed.clear();
                if self.verbosity != Verbosity::Quiet {
                    output::note(&paint(
                        WARN,
                        format!(
                            "{why}; trying again in {}",
                            super::duration(wait.as_millis() as u64)
                        ),
                    ));
                }
            }
            Update::Step(step) if self.verbosity != Verbosity::Quiet => self.step(screen, step),
            Update::Step(_) => {}
            Update::Progress(note) => self.spin(screen, note),
            Update::Warning(message) => {
                screen.end_line();
                output::warning(message);
            }
        }
    }

    async fn decide(&self, pending: &PendingCall) -> Option<Decision> {
        self.put(&prompt::describe(pending), prompt::decision())
            .await
    }

    async fn prompt_user(&self, question: &str) -> Option<String> {
        self.put(&paint(ACCENT, question), prompt::read_line("? "))
            .await
    }

    fn shows_text(&self) -> bool {
        self.streams
    }
}
