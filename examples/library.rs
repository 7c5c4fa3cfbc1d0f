//! Runs a team from Rust: `cargo run --example library`.

use crumb_agents::{Error, Team};

#[tokio::main(flavor = "current_thread")]
#[expect(clippy::print_stdout)]
async fn main() -> Result<(), Error> {
    let team = Team::from_file("agents/shop.yaml")
        .script("agents/shop.script.yaml")
        .load()
        .await?;

    let report = team
        .run("What do the wireless headphones cost with 20% off?")
        .await?;
    println!(
        "{}: {}",
        report.last_agent.unwrap_or_default(),
        report.final_output
    );

    team.shut_down().await;
    report.error.map_or(Ok(()), Err)
}
