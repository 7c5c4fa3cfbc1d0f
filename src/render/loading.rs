//! Shows how far a download, a file of rows or other long work has got.

use std::sync::OnceLock;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output;
use crate::engine::{Host, Update};
use crate::text;

/// Returns a bar on a terminal's stderr for `length` items of work. Dropping it clears it.
pub fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}  {msg}  {eta} left")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

/// One line of progress on a terminal's stderr, which is cleared when this is dropped.
#[derive(Default)]
pub struct LoadingBar(OnceLock<ProgressBar>);

impl Host for LoadingBar {
    fn update(&self, update: Update) {
        match update {
            Update::Progress(note) => {
                let create = || ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
                self.0
                    .get_or_init(create)
                    .set_message(text::printable(note).into_owned());
            }
            Update::Warning(message) => output::warning(message),
            _ => {}
        }
    }
}
