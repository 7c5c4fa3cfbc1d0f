//! Exit codes.

use crate::error::Error;
use crate::journal::Status;

/// The exit code of the process.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    /// The command succeeded.
    Completed = 0,
    /// The run or the command failed.
    Failed = 1,
    /// The arguments or a file were invalid.
    Invalid = 2,
    /// A test failed, `eval` missed its accuracy, or another agent answered than `--expect-agent` named.
    Unexpected = 3,
    /// The run is waiting for a person.
    Paused = 4,
    /// A guardrail blocked the run.
    Blocked = 5,
    /// The run reached one of its limits.
    Limit = 6,
    /// The command was interrupted. Shells use this code for SIGINT.
    Cancelled = 130,
}

impl Exit {
    /// Returns the exit code of a command that ended with `error`.
    pub fn of_error(error: &Error) -> Self {
        Status::of(error).into()
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Completed => Self::Completed,
            Status::Failed | Status::Running => Self::Failed,
            Status::Invalid => Self::Invalid,
            Status::Paused | Status::Escalated => Self::Paused,
            Status::Blocked => Self::Blocked,
            Status::Limit => Self::Limit,
            Status::Cancelled => Self::Cancelled,
        }
    }
}

impl From<Exit> for std::process::ExitCode {
    fn from(exit: Exit) -> Self {
        (exit as u8).into()
    }
}
