//! A run as it happens: steps on stderr, the answer on stdout, and questions for whoever is there.

use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use indicatif::{ProgressBar, ProgressStyle};
use rustyline::{Behavior, Config, DefaultEditor};

use super::{ACCENT, BOLD, DIM, WARN, output, paint, step_line};
use crate::run::{Decision, Detail, Pending, Report, Status, Step};
use crate::runner::{self, Host, Update};
use crate::sync::lock;
use crate::team::as_text;
use crate::{os, text};

#[derive(Clone, Copy, PartialEq)]
pub enum Verbosity {
    /// No trace.
    Quiet,
    Trace,
}

pub struct Terminal {
    verbosity: Verbosity,
    /// A pipe gets the answer once, at the end: text that it has read cannot be taken back.
    streams: bool,
    width: usize,
    screen: Mutex<Screen>,
}

#[derive(Default)]
struct Screen {
    spinner: Option<ProgressBar>,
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
        if std::mem::take(&mut self.mid_line) {
            output::data("\n");
        }
    }
}

impl Terminal {
    /// Without `prints_answer`, stdout is left to the caller.
    pub fn new(verbosity: Verbosity, prints_answer: bool) -> Self {
        let streams = prints_answer && std::io::stdout().is_terminal();
        Self { verbosity, streams, width: output::width(), screen: Mutex::default() }
    }

    /// Prints the answer, unless it has just been streamed.
    pub fn answer(&self, report: &Report) {
        let mut screen = lock(&self.screen);
        screen.end_line();
        let answer = as_text(report.final_output.clone());
        let uncited = report.citations.iter().filter(|source| {
            report.final_output.is_string() && !answer.contains(source.url.as_ref().unwrap_or(&source.title))
        });
        let sources: String = uncited
            .map(|source| {
                format!("{}\n", format!("- {} {}", source.title, source.url.as_deref().unwrap_or("")).trim_end())
            })
            .collect();
        if report.status == Status::Completed && std::mem::take(&mut screen.streamed) != answer {
            output::data(&if answer.ends_with('\n') { answer } else { answer + "\n" });
        }
        if !sources.is_empty() {
            output::data(&format!("\nSources:\n{sources}"));
        }
    }

    /// Says how the run ended.
    pub fn conclude(&self, report: &Report) {
        lock(&self.screen).end_line();
        match (&report.error, &report.last_agent) {
            (Some(failure), _) => output::error(&failure.message),
            (None, Some(agent)) if report.status == Status::Completed && self.verbosity == Verbosity::Trace => {
                output::note(&format!("{} {}", paint(DIM, "Answered by:"), paint(BOLD, agent)));
            }
            _ => {}
        }
    }

    fn spin(&self, screen: &mut Screen, doing: String) {
        if self.verbosity == Verbosity::Quiet || screen.mid_line || !std::io::stderr().is_terminal() {
            return;
        }
        let spinner = screen.spinner.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner());
            let spinner = ProgressBar::new_spinner().with_style(style);
            spinner.enable_steady_tick(Duration::from_millis(80));
            spinner
        });
        spinner.set_message(text::printable(&text::excerpt(&doing, 200)).into_owned());
    }

    fn step(&self, screen: &mut Screen, step: &Step) {
        screen.end_line();
        screen.unshown.retain(|running| running.id != step.id);
        let contains_step = |running: &mut Step| step.id.is_inside(&running.id);
        for outer in screen.unshown.extract_if(.., contains_step) {
            output::note(&step_line(&outer, self.width));
        }
        if step.is_running() {
            screen.unshown.push(step.clone());
        } else {
            output::note(&step_line(step, self.width));
        }
        if let Some(Step { agent, detail: Detail::Tool { name, .. }, .. }) = screen.unshown.last() {
            let doing = format!("{agent} runs {name}");
            self.spin(screen, doing);
        }
    }
}

#[async_trait]
impl Host for Terminal {
    fn update(&self, update: Update) {
        let screen = &mut *lock(&self.screen);
        match update {
            Update::Started { .. } => screen.unshown.clear(),
            Update::Thinking { agent } => {
                screen.end_line();
                screen.streamed.clear();
                self.spin(screen, format!("{agent} is thinking"));
            }
            Update::Text { text, .. } => {
                screen.clear_spinner();
                screen.streamed.push_str(text);
                screen.mid_line = !text.ends_with('\n');
                output::data(text);
            }
            Update::Retry { why, wait } => {
                screen.end_line();
                screen.streamed.clear();
                if self.verbosity == Verbosity::Trace {
                    output::note(&paint(
                        WARN,
                        format!("{why}; trying again in {}", super::duration(wait.as_millis() as u64)),
                    ));
                }
            }
            Update::Step(step) if self.verbosity == Verbosity::Trace => self.step(screen, step),
            Update::Step(_) => {}
            Update::Progress(note) => self.spin(screen, note.into()),
            Update::Warning(message) => {
                screen.end_line();
                output::warning(message);
            }
        }
    }

    async fn decide(&self, pending: &Pending) -> Option<Decision> {
        if !can_ask() {
            return None;
        }
        lock(&self.screen).end_line();
        output::note(&describe(pending));
        loop {
            let answer = read_line("Approve? y, or n and a reason: ").await?;
            let (word, reason) = answer.trim().split_once(' ').unwrap_or((answer.trim(), ""));
            let approved = match word.trim_end_matches([',', ':']).to_lowercase().as_str() {
                "y" | "yes" if reason.is_empty() => true,
                "n" | "no" => false,
                _ => continue,
            };
            let reason = Some(reason.trim().to_owned()).filter(|reason| !reason.is_empty());
            return Some(Decision { approved, reason, by: os::user_name(), time: runner::now() });
        }
    }

    async fn ask(&self, question: &str) -> Option<String> {
        if !can_ask() {
            return None;
        }
        lock(&self.screen).end_line();
        output::note(&paint(ACCENT, question));
        read_line("? ").await
    }

    fn shows_text(&self) -> bool {
        self.streams
    }
}

fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Nothing, on Ctrl-C or Ctrl-D.
async fn read_line(prompt: &str) -> Option<String> {
    let prompt = text::printable(prompt).into_owned();
    let read =
        move || DefaultEditor::with_config(Config::builder().behavior(Behavior::PreferTerm).build())?.readline(&prompt);
    tokio::task::spawn_blocking(read).await.ok()?.ok()
}

/// A waiting call with its exact arguments.
pub fn describe(pending: &Pending) -> String {
    if pending.is_question {
        return format!("{} asks: {}", paint(BOLD, &pending.agent), text::printable(&pending.reason));
    }
    format!(
        "{} wants to call {} {}\n  {}",
        paint(BOLD, &pending.agent),
        paint(ACCENT, &pending.tool),
        text::printable(&pending.args.to_string()),
        paint(DIM, &pending.reason)
    )
}
