//! A scratch project, the real binary, and a strict model server.

mod project;
mod replies;
mod requests;
mod served;
mod server;

use std::time::{Duration, Instant};

pub use project::*;
pub use replies::*;
pub use requests::*;
pub use serde_json::{Value, json};
pub use served::*;
pub use server::*;

pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let since = Instant::now();
    while !done() {
        assert!(
            since.elapsed() < Duration::from_secs(30),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A zombie has ended too.
pub fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn signal(child: &std::process::Child, name: &str) {
    std::process::Command::new("sh")
        .args(["-c", &format!("kill -{name} {}", child.id())])
        .status()
        .unwrap();
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(
        text.as_ref().contains(part),
        "expected {part:?} in:\n{}",
        text.as_ref()
    );
}

#[track_caller]
pub fn assert_lacks(text: impl AsRef<str>, part: &str) {
    assert!(
        !text.as_ref().contains(part),
        "did not expect {part:?} in:\n{}",
        text.as_ref()
    );
}
