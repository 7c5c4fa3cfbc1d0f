//! The benchmark's instruments: the model server, the floor, a load generator and a stopwatch.

mod client;
mod model;
mod server;

use std::process::Command;
use std::time::Instant;

use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::time::TimeValLike;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if let ["measure", report, command @ ..] = arguments.as_slice() {
        return measure(report, command);
    }
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 16), most).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match arguments.as_slice() {
        ["serve", certificate, key] => runtime.block_on(server::serve(certificate, key)),
        ["floor", address, message, count, jobs] => runtime.block_on(client::floor(address, message, count.parse().unwrap(), jobs.parse().unwrap())),
        ["load", address, path, body, count, rate] => runtime.block_on(client::load(address, path, body, count.parse().unwrap(), rate.parse().unwrap())),
        _ => panic!("unknown arguments"),
    }
}

/// Runs a command from this small process, as a child's peak memory starts from its parent's.
fn measure(report: &str, command: &[&str]) {
    let since = Instant::now();
    let status = Command::new(command[0]).args(&command[1..]).status().unwrap();
    let wall = since.elapsed().as_secs_f64() * 1000.0;
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    let cpu = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1000.0;
    std::fs::write(report, format!("{wall} {cpu} {}", usage.max_rss() as f64 / 1024.0)).unwrap();
    std::process::exit(status.code().unwrap_or(1));
}
