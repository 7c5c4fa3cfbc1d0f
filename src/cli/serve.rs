//! The `serve` command, which serves a team over HTTP.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use clap::Args;
use reqwest::Url;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;

use super::exit::Exit;
use super::options::{StoreOptions, TeamOptions};
use crate::error::Error;
use crate::os;
use crate::render::{LoadingBar, output};
use crate::serve::http::{self, Access, RateLimits, Token};
use crate::serve::{Service, TokenPolicy};
use crate::team::Environment;

/// How many runs a server has in progress at once, unless `--max-runs` says otherwise.
pub(super) const DEFAULT_MAX_RUNS: usize = 10_000;
const LISTEN_BACKLOG: u32 = 4096;
/// How long the last responses get to reach their callers at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Serve a team over HTTP: runs, an OpenAI-compatible API, MCP, A2A, a chat box and a staff console
#[derive(Args)]
#[command(after_help = "Callers send CRUMB_TOKEN, and staff CRUMB_STAFF_TOKEN. \
                  One that is not set is generated and shown.\n\n\
                  Example:\n  crumb-agents serve triage.yaml")]
pub(super) struct Serve {
    #[command(flatten)]
    team: TeamOptions,
    /// The address and port; a port alone is on loopback
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = "127.0.0.1:8700",
        value_parser = parse_address
    )]
    listen: SocketAddr,
    /// A name under which the server is reached, such as desk.example.com
    #[arg(long = "allow-host", value_name = "NAME")]
    hosts: Vec<String>,
    /// A site whose pages may use the chat box, such as https://shop.example.com
    #[arg(long = "allow-origin", value_name = "URL", value_parser = parse_origin)]
    origins: Vec<String>,
    /// How long a customer token lasts
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    token_lifetime: Duration,
    /// Runs at once; one more gets 429
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_RUNS)]
    max_runs: usize,
}

/// Parses a socket address. `8700`, `:8700` and `localhost:8700` all mean loopback.
fn parse_address(argument: &str) -> Result<SocketAddr, &'static str> {
    let port = argument
        .trim_start_matches("localhost")
        .trim_start_matches(':');
    if let Ok(port) = port.parse() {
        return Ok(SocketAddr::from(([127, 0, 0, 1], port)));
    }
    argument
        .parse()
        .map_err(|_| "write it as 8700, 127.0.0.1:8700 or 0.0.0.0:8700")
}

/// Parses a site's address, and returns it as a browser writes it in `Origin`.
fn parse_origin(argument: &str) -> Result<String, &'static str> {
    match Url::parse(argument) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && !argument.contains('*') => {
            Ok(url.origin().ascii_serialization())
        }
        _ => Err("write one site as https://shop.example.com, and repeat the flag for more"),
    }
}

/// Returns a listener and the address that it is bound to, which differs if the port was 0.
fn listen(address: SocketAddr) -> std::io::Result<(SocketAddr, TcpListener)> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok((socket.local_addr()?, socket.listen(LISTEN_BACKLOG)?))
}

/// Returns the callers' token and the staff's, generating any that is not set.
fn load_tokens(environment: &Environment) -> Result<(Token, Token), Error> {
    let caller = Token::given_or_generated(environment.get("CRUMB_TOKEN"))?;
    let staff = Token::given_or_generated(environment.get("CRUMB_STAFF_TOKEN"))?;
    if caller.value == staff.value {
        return Err(Error::usage(
            "CRUMB_TOKEN and CRUMB_STAFF_TOKEN must differ, \
             or callers could approve their own calls",
        ));
    }
    Ok((caller, staff))
}

fn print_if_generated(variable: &str, token: &Token) {
    if token.is_generated {
        output::note(&format!(
            "{variable}={}  (generated; set it to keep one)",
            token.value
        ));
    }
}

impl Serve {
    /// Serves until a signal arrives, then shuts down gracefully.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let _log = super::log::start(LevelFilter::INFO)?;
        os::allow_many_files();
        let engine = self.team.engine(store).await?;
        let store = store.required().await?;
        let stop_signal = os::stop_signal(true)?;
        engine.check(None)?;
        engine.check_identity(&*store).await?;
        engine.preload(Arc::new(LoadingBar::default())).await?;

        let (caller, staff) = load_tokens(&Environment::of(&engine.team.definition)?)?;
        let (address, listener) = listen(self.listen).map_err(|error| {
            Error::usage(format!(
                "cannot listen on {}: {error}; choose another with --listen",
                self.listen
            ))
        })?;
        print_if_generated("CRUMB_TOKEN", &caller);
        print_if_generated("CRUMB_STAFF_TOKEN", &staff);
        output::note(&format!(
            "Serving {} at http://{address}",
            engine.team.name()
        ));

        let service = Service::new(engine, store, self.team.vars(), self.max_runs);
        let customer_tokens = TokenPolicy {
            lifetime: self.token_lifetime,
            // A generated token differs at every start, which must not end customers' chats.
            salt: if caller.is_generated {
                String::new()
            } else {
                caller.value.clone()
            },
        };
        let access = Access {
            origins: self.origins,
            customer_tokens,
            rate_limits: RateLimits::default(),
            caller,
            staff,
            hosts: self.hosts,
            is_loopback_only: address.ip().is_loopback(),
        };
        let router = http::router(service.clone(), access);
        let listener = listener.tap_io(|stream| {
            let _ = stream.set_nodelay(true);
        });
        let shutdown = CancellationToken::new();
        let server = axum::serve(listener, router.into_make_service())
            .with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let server = tokio::spawn(server.into_future());
        tokio::spawn(service.clone().work_in_background());

        stop_signal.await;
        tracing::info!("stopping: running tools will finish");
        shutdown.cancel();
        service.stop().await;
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, server).await;
        Ok(Exit::Completed)
    }
}
