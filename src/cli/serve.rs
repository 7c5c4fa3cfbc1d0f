//! `serve`: a team over HTTP.

use std::net::SocketAddr;
use std::time::Duration;

use axum::serve::ListenerExt;
use clap::Args;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use super::exit::Exit;
use super::options::{StoreOptions, TeamOptions};
use crate::error::Error;
use crate::os;
use crate::render::output;
use crate::serve::Service;
use crate::serve::http::{self, Access, Token};
use crate::team::Environment;

pub(super) const DEFAULT_MAX_RUNS: usize = 10_000;
const BACKLOG: u32 = 4096;
/// How long the last answers get to reach their callers.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Serve a team over HTTP: runs, an OpenAI-compatible API, MCP, A2A and a page for staff
#[derive(Args)]
#[command(
    after_help = "Callers send CRUMB_TOKEN, and staff CRUMB_STAFF_TOKEN. One that is not set is generated and shown.\n\nExample:\n  crumb-agents serve triage.yaml"
)]
pub(super) struct Serve {
    #[command(flatten)]
    team: TeamOptions,
    /// The address and port; a port alone is on loopback
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8700", value_parser = address)]
    listen: SocketAddr,
    /// A name under which the server is reached, such as desk.example.com
    #[arg(long = "allow-host", value_name = "NAME")]
    hosts: Vec<String>,
    /// Runs at once; one more gets 429
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_RUNS)]
    max_runs: usize,
}

fn address(written: &str) -> Result<SocketAddr, &'static str> {
    let port = written
        .trim_start_matches("localhost")
        .trim_start_matches(':')
        .parse();
    port.map(|port| ([127, 0, 0, 1], port).into())
        .or_else(|_| written.parse())
        .map_err(|_| "write it as 8700, 127.0.0.1:8700 or 0.0.0.0:8700")
}

fn listen(address: SocketAddr) -> std::io::Result<(SocketAddr, TcpListener)> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
}

impl Serve {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        os::allow_many_files();
        let (engine, store, stop) = (
            self.team.engine(store).await?,
            store.required().await?,
            os::signalled(true)?,
        );
        engine.check(None)?;
        engine.check_identity(&*store).await?;
        let environment = Environment::of(&engine.team.definition)?;
        let token = |name| Token::given_or_generated(environment.get(name));
        let (caller, staff) = (token("CRUMB_TOKEN")?, token("CRUMB_STAFF_TOKEN")?);
        if caller.value == staff.value {
            return Err(Error::usage(
                "CRUMB_TOKEN and CRUMB_STAFF_TOKEN must differ, or callers could approve their own calls",
            ));
        }
        let (address, listener) = listen(self.listen).map_err(|error| {
            Error::usage(format!(
                "cannot listen on {}: {error}; choose another with --listen",
                self.listen
            ))
        })?;
        for (name, token) in [("CRUMB_TOKEN", &caller), ("CRUMB_STAFF_TOKEN", &staff)]
            .iter()
            .filter(|(_, token)| token.is_generated)
        {
            output::note(&format!(
                "{name}={}  (generated; set it to keep one)",
                token.value
            ));
        }
        output::note(&format!(
            "Serving {} at http://{address}",
            engine.team.name()
        ));

        let service = Service::new(engine, store, self.team.vars(), self.max_runs);
        let access = Access {
            caller,
            staff,
            hosts: self.hosts,
            is_loopback_only: address.ip().is_loopback(),
        };
        let (listener, closing) = (
            listener.tap_io(|stream| drop(stream.set_nodelay(true))),
            CancellationToken::new(),
        );
        let server = axum::serve(
            listener,
            http::router(service.clone(), access).into_make_service(),
        )
        .with_graceful_shutdown(closing.clone().cancelled_owned());
        let server = tokio::spawn(server.into_future());
        tokio::spawn(service.clone().recover());
        stop.await;
        output::note("Stopping: running tools will finish.");
        closing.cancel();
        service.stop().await;
        let _ = tokio::time::timeout(LAST_WORDS, server).await;
        Ok(Exit::Completed)
    }
}
