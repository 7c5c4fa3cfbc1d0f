//! Exit codes.

use crate::error::Error;
use crate::journal::Status;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    Completed = 0,
    Failed = 1,
    Invalid = 2,
    Unexpected = 3,
    Paused = 4,
    Blocked = 5,
    Limit = 6,
    Cancelled = 130,
}

impl Exit {
    pub fn of_failure(failure: &Error) -> Self {
        Status::of(failure).into()
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Completed => Self::Completed,
            Status::Failed | Status::Running => Self::Failed,
            Status::Invalid => Self::Invalid,
            Status::Paused => Self::Paused,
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
