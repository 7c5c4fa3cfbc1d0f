//! Shows how far a download or other preparation has got, where no run is under way.

use std::sync::OnceLock;

use indicatif::{ProgressBar, ProgressFinish};

use super::output;
use crate::engine::{Host, Update};
use crate::text;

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
