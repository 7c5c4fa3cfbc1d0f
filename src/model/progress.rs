//! Notifications that a model request sends while it is in flight.

use std::sync::Arc;
use std::time::Duration;

/// Something that a request reports before it has finished.
pub enum Progress<'a> {
    /// The next piece of the reply's text.
    Text(&'a str),
    /// The attempt failed and will be repeated, so the text reported so far is void.
    Retry {
        /// The reason that the attempt failed.
        reason: &'a str,
        /// The delay before the next attempt.
        wait: Duration,
    },
    /// How far long work has got, such as a download.
    Note(&'a str),
    /// A warning to show to the user.
    Warning(&'a str),
    /// An `api_key_command` has printed this key, which must be redacted from now on.
    Key(&'a str),
}

/// The callback that receives a request's [`Progress`].
pub type Sink = Arc<dyn Fn(Progress) + Send + Sync>;
