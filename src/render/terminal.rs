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

/// How much of a run the terminal shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Verbosity {
    /// Shows no steps.
    Quiet,
    /// Shows a line for each step.
    Trace,
    /// Shows the steps, and each reply as Markdown under its speaker's name.
    Chat,
}

/// A host that shows a run on the terminal and prompts the user there.
pub struct Terminal {
    verbosity: Verbosity,
    /// Whether replies are streamed. A pipe gets only the final answer, because text that it has
    /// read cannot be taken back.
    streams: bool,
    width: usize,
    screen: Mutex<Screen>,
    /// Cancelled when the user presses Ctrl-C at a prompt in a chat, which stops the turn.
    /// Outside a chat, Ctrl-C at a prompt leaves the run paused.
    pub interrupted: CancellationToken,
}

/// What is currently on the terminal.
#[derive(Default)]
struct Screen {
    spinner: Option<ProgressBar>,
    markdown: Option<Markdown>,
    /// The text of the latest reply, as far as it has been shown.
    streamed: String,
    /// Whether the streamed text has left the cursor in the middle of a line.
    mid_line: bool,
    /// Running calls that are not printed yet. One is printed early only if steps happen inside it.
    unprinted_calls: Vec<Step>,
}

impl Screen {
    fn clear_spinner(&mut self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }

    /// Clears the spinner and ends any partial line, so that other output can follow.
    fn end_line(&mut self) {
        self.clear_spinner();

        let was_mid_line = std::mem::take(&mut self.mid_line);
        if let Some(markdown) = &mut self.markdown {
            markdown.finish();
        } else if was_mid_line {
            output::data("\n");
        }
    }
}

impl Terminal {
    /// Creates a terminal host. Unless `prints_answer` is set, stdout is left to the caller.
    pub fn new(verbosity: Verbosity, prints_answer: bool) -> Self {
        let streams = prints_answer && std::io::stdout().is_terminal();
        let width = output::width();

        let mut screen = Screen::default();
        if streams && verbosity == Verbosity::Chat && output::has_colour() {
            screen.markdown = Some(Markdown::new(width));
        }

        Self {
            verbosity,
            streams,
            width,
            screen: Mutex::new(screen),
            interrupted: CancellationToken::new(),
        }
    }

    /// Returns whether each reply is headed by its agent's name.
    fn names_speaker(&self) -> bool {
        self.streams && self.verbosity == Verbosity::Chat
    }

    /// Prints the next piece of an agent's reply.
    fn print_reply(&self, screen: &mut Screen, agent: &str, text: &str) {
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
        let screen = &mut *lock(&self.screen);
        let answer = as_text(report.final_output.clone());
        screen.end_line();

        if report.status == Status::Completed {
            let streamed = std::mem::take(&mut screen.streamed);
            if streamed != answer {
                let agent = report.last_agent.as_deref().unwrap_or("");
                self.print_reply(screen, agent, &answer);
                screen.end_line();
            }
        }

        if report.final_output.is_string() {
            print_sources(report, &answer);
        }
    }

    /// Prints how the run ended on stderr: its error, or which agent answered.
    pub fn conclude(&self, report: &Report) {
        lock(&self.screen).end_line();

        if let Some(error) = &report.error {
            if report.status == Status::Cancelled && self.names_speaker() {
                output::note(&paint(WARN, "Stopped."));
            } else {
                output::error(&error.message);
            }
        } else if report.status == Status::Escalated {
            output::note(&paint(WARN, "Escalated: the conversation is with staff."));
        } else if let Some(agent) = &report.last_agent
            && report.status == Status::Completed
            && self.verbosity != Verbosity::Quiet
            && !self.names_speaker()
        {
            let label = paint(DIM, "Answered by:");
            output::note(&format!("{label} {}", paint(BOLD, agent)));
        }
    }

    /// Shows `activity` beside a spinner, unless that would disturb other output.
    fn show_spinner(&self, screen: &mut Screen, activity: &str) {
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
        spinner.set_message(text::printable(&text::excerpt(activity, 200)).into_owned());
    }

    /// Prints a finished step, or holds a running call back until it has a result.
    fn show_step(&self, screen: &mut Screen, step: &Step) {
        screen.end_line();

        // The calls that enclose this step must be printed above it.
        screen.unprinted_calls.retain(|call| call.id != step.id);
        let enclosing = screen
            .unprinted_calls
            .extract_if(.., |call| step.id.is_inside(&call.id));
        for call in enclosing {
            output::note(&step_line(&call, self.width));
        }

        if step.is_running() {
            screen.unprinted_calls.push(step.clone());
        } else {
            let mut step = step.clone();
            // A reply that was just streamed is on the screen already.
            if let Detail::Model { said, .. } = &mut step.detail
                && !screen.streamed.is_empty()
            {
                *said = None;
            }
            output::note(&step_line(&step, self.width));
        }

        if let Some(call) = screen.unprinted_calls.last()
            && let Detail::Tool { name, .. } = &call.detail
        {
            let activity = format!("{} runs {name}", call.agent);
            self.show_spinner(screen, &activity);
        }
    }

    /// Shows `question` and waits for `answer`. Returns `None` if the user gives none.
    async fn ask<T>(&self, question: &str, answer: impl Future<Output = Option<T>>) -> Option<T> {
        if !prompt::can_ask() {
            return None;
        }

        lock(&self.screen).end_line();
        output::note(question);
        let answer = answer.await;
        if answer.is_none() && self.verbosity == Verbosity::Chat {
            // Returning `None` would pause the run, so wait for the cancellation to end it.
            self.interrupted.cancel();
            std::future::pending::<()>().await;
        }
        answer
    }
}

/// Prints the report's citations, except those that `answer` already mentions.
fn print_sources(report: &Report, answer: &str) {
    let mut lines = Vec::new();
    for source in &report.citations {
        let location = source.url.as_ref().or(source.path.as_ref());
        if !answer.contains(location.unwrap_or(&source.title)) {
            let line = format!("- {} {}", source.title, location.map_or("", String::as_str));
            lines.push(line.trim_end().to_owned());
        }
    }

    if !lines.is_empty() {
        output::data(&format!("\nSources:\n{}\n", lines.join("\n")));
    }
}

#[async_trait]
impl Host for Terminal {
    fn update(&self, update: Update) {
        let screen = &mut *lock(&self.screen);
        match update {
            Update::Started { .. } => {}
            Update::ModelRequestStarted { agent } => {
                screen.end_line();
                screen.streamed.clear();
                self.show_spinner(screen, &format!("{agent} is thinking"));
            }
            Update::Text { agent, text } => self.print_reply(screen, agent, text),
            Update::Retry { reason, wait } => {
                screen.end_line();
                screen.streamed.clear();
                if self.verbosity != Verbosity::Quiet {
                    let wait = super::duration(wait.as_millis() as u64);
                    output::note(&paint(WARN, format!("{reason}; trying again in {wait}")));
                }
            }
            Update::Step(step) if self.verbosity != Verbosity::Quiet => {
                self.show_step(screen, step)
            }
            Update::Step(_) => {}
            Update::Progress(note) => self.show_spinner(screen, note),
            Update::Warning(message) => {
                screen.end_line();
                output::warning(message);
            }
        }
    }

    async fn decide(&self, pending: &PendingCall) -> Option<Decision> {
        self.ask(&prompt::describe(pending), prompt::decision(pending))
            .await
    }

    async fn prompt_user(&self, question: &str) -> Option<String> {
        self.ask(&paint(ACCENT, question), prompt::read_line("? ", ""))
            .await
    }

    fn shows_text(&self) -> bool {
        self.streams
    }
}
