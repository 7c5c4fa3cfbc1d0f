//! The `login` command, which signs in to an MCP server with OAuth.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use clap::Args;

use super::exit::Exit;
use crate::error::Error;
use crate::render::output;
use crate::team::{Options, Team, Transport};
use crate::text;
use crate::tool::mcp;

/// Sign in to one of a team's MCP servers
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents login triage.yaml tickets")]
pub(super) struct Login {
    /// The team file
    team: PathBuf,
    /// The server, if the team has several with a `url`
    server: Option<String>,
    /// Forget the server's tokens instead
    #[arg(long)]
    logout: bool,
}

impl Login {
    /// Signs in to the chosen server, or out of it.
    pub async fn execute(self) -> Result<Exit, Error> {
        let team = Team::load(&self.team, Options::default())?;
        let remotes = team.servers.iter().filter_map(|server| {
            if let Transport::Http(remote) = &server.transport {
                Some((&server.name, remote))
            } else {
                None
            }
        });

        let chosen: Vec<_> = remotes
            .clone()
            .filter(|(name, _)| self.server.as_ref().is_none_or(|wanted| wanted == *name))
            .collect();
        let [(name, remote)] = chosen[..] else {
            let help = text::suggest(
                self.server.as_deref().unwrap_or(""),
                remotes.map(|(name, _)| name),
            );
            return Err(Error::usage(format!(
                "name one MCP server that has a `url`; {help}"
            )));
        };

        let result = if self.logout {
            mcp::logout(remote)
        } else {
            mcp::login(remote, open_browser).await
        };
        result.map_err(|reason| Error::tool(format!("cannot sign in to `{name}`: {reason}")))?;

        let direction = if self.logout { "out of" } else { "in to" };
        output::note(&text::printable(&format!("Signed {direction} `{name}`.")));
        Ok(Exit::Completed)
    }
}

/// Prints the sign-in URL, and opens it in `$BROWSER` or, at a terminal, the default browser.
fn open_browser(url: &str) {
    output::note(&format!(
        "Open this address to sign in:\n{}",
        text::printable(url)
    ));

    let browser = match std::env::var("BROWSER") {
        Ok(browser) => browser,
        Err(_) if std::io::stderr().is_terminal() => crate::os::OPENER.into(),
        Err(_) => return,
    };
    if crate::net::url(url).is_ok() {
        let _ = Command::new(browser)
            .arg(url)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
}
