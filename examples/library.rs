//! Runs a team from Rust: `cargo run --example library`.

use std::sync::Arc;

use crumb_agents::engine::{Engine, Unattended};
use crumb_agents::error::Error;
use crumb_agents::team::Options;

#[tokio::main(flavor = "current_thread")]
#[expect(clippy::print_stdout)]
async fn main() -> Result<(), Error> {
    let options = Options {
        script: Some("agents/shop.script.yaml".into()),
        ..Options::default()
    };
    let engine = Engine::load("agents/shop.yaml".as_ref(), options, None)?;

    let mut run = engine
        .start("What do the wireless headphones cost with 20% off?".into())
        .await?;
    let report = run
        .drive(Arc::new(Unattended), std::future::pending())
        .await;
    println!(
        "{}: {}",
        report.last_agent.unwrap_or_default(),
        report.final_output
    );

    engine.shut_down().await;
    report.error.map_or(Ok(()), Err)
}
