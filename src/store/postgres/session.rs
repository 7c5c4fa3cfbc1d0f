//! One PostgreSQL connection. It holds an advisory lock for as long as it lives, and its claims
//! are valid for as long as that lock is held.

use std::sync::{Arc, Weak};
use std::time::Duration;

use reqwest::Url;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::net;
use crate::store::FORMAT;
use crate::store::search::UNINDEXED_KEY;

/// How long this process may be silent before the server ends its session. It is also the limit on
/// connecting.
const CLIENT_STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server may take to answer a heartbeat before the connection is dropped.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(20);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Creates the schema. The advisory lock keeps two processes from doing so at once.
const TABLES: &str = "
    SELECT pg_advisory_xact_lock(hashtext('crumb-agents'));
    CREATE TABLE IF NOT EXISTS crumb_runs (id text COLLATE \"C\" PRIMARY KEY, session text, \
        state bigint NOT NULL, definition text NOT NULL, summary text NOT NULL);
    CREATE INDEX IF NOT EXISTS crumb_sessions ON crumb_runs (session, id) WHERE session IS NOT NULL;
    CREATE INDEX IF NOT EXISTS crumb_open_runs ON crumb_runs (state) WHERE state > 0;
    CREATE TABLE IF NOT EXISTS crumb_journal (run text COLLATE \"C\", after bigint, \
        lines text NOT NULL, PRIMARY KEY (run, after));
    CREATE TABLE IF NOT EXISTS crumb_definitions (hash text PRIMARY KEY, files text NOT NULL);
    CREATE TABLE IF NOT EXISTS crumb_notes (key text PRIMARY KEY, value text NOT NULL, \
        run text NOT NULL);
    CREATE INDEX IF NOT EXISTS crumb_notes_of_runs ON crumb_notes (run);
    CREATE UNLOGGED TABLE IF NOT EXISTS crumb_claims \
        (subject text PRIMARY KEY, owner bigint NOT NULL);";

/// Migrates from format 1, in which a key-value entry names its run at the start of its value. An
/// entry that names none is assigned to the latest run.
const FROM_FORMAT_1: &str = "DO $$ BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('crumb-agents'));
    IF EXISTS (SELECT FROM crumb_notes WHERE key = 'format' AND value = '1') THEN
        ALTER TABLE crumb_notes ADD COLUMN run text NOT NULL DEFAULT '';
        ALTER TABLE crumb_notes ALTER COLUMN run DROP DEFAULT;
        UPDATE crumb_notes SET run = split_part(value, ' ', 1), value = split_part(value, ' ', 2)
            WHERE key LIKE 'key %' OR key LIKE 'batch %';
        UPDATE crumb_notes SET run = coalesce((SELECT max(id) FROM crumb_runs), '') \
            WHERE key LIKE 'exchange %';
        UPDATE crumb_notes SET value = 'under way' WHERE key LIKE 'batch %';
        CREATE INDEX crumb_notes_of_runs ON crumb_notes (run);
        UPDATE crumb_notes SET value = '2' WHERE key = 'format';
    END IF;
    END $$";

/// Migrates from format 2, which has no index of runs. The first search fills the index, so that
/// no run waits for that.
fn from_format_2() -> String {
    format!(
        "INSERT INTO crumb_notes VALUES ('{UNINDEXED_KEY}', '~', '') ON CONFLICT DO NOTHING;
         UPDATE crumb_notes SET value = '3' WHERE key = 'format';"
    )
}

/// Creates the index of runs.
const INDEX_TABLES: &str = "
    SELECT pg_advisory_xact_lock(hashtext('crumb-agents'));
    CREATE TABLE IF NOT EXISTS crumb_run_index (run text COLLATE \"C\" PRIMARY KEY, \
        time bigint NOT NULL, terms tsvector NOT NULL, totals text NOT NULL);
    CREATE INDEX IF NOT EXISTS crumb_run_times ON crumb_run_index (time, run);
    CREATE INDEX IF NOT EXISTS crumb_run_terms ON crumb_run_index USING gin (terms);";

/// Any error from connecting or querying.
pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A value to bind to a statement, with its SQL type.
pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) fn text_param(value: &(impl ToSql + Sync)) -> Parameter<'_> {
    (value, Type::TEXT)
}

pub(super) fn int_param(value: &i64) -> Parameter<'_> {
    (value, Type::INT8)
}

/// A live database session, which heartbeats keep open.
pub(super) struct Session {
    client: Client,
    /// The key of the session's advisory lock, which also marks the session's claims.
    pub owner: i64,
}

impl Session {
    /// Connects, takes the advisory lock, and creates or migrates the tables if needed.
    pub async fn open(url: &Url) -> Result<Arc<Self>, BoxError> {
        tokio::time::timeout(CLIENT_STALL_TIMEOUT, Self::connect(url))
            .await
            .map_err(|_| "it does not answer")?
    }

    async fn connect(url: &Url) -> Result<Arc<Self>, BoxError> {
        let (config, tls) = settings(url)?;
        let (client, connection) = config.connect(MakeRustlsConnect::new(tls)).await?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));

        let owner = fastrand::i64(1 << 32..);
        let stall_ms = CLIENT_STALL_TIMEOUT.as_millis();
        let set_timeouts = [
            "idle_session_timeout",
            "idle_in_transaction_session_timeout",
            "tcp_user_timeout",
        ]
        .map(|name| format!("SET {name} = {stall_ms};"))
        .concat();
        client
            .batch_execute(&format!("{set_timeouts} SELECT pg_advisory_lock({owner})"))
            .await?;

        let session = Arc::new(Self { client, owner });
        session.ensure_schema().await?;

        let weak_session = Arc::downgrade(&session);
        tokio::spawn(async move {
            // Dropping the connection fails every query that waits on a stalled server.
            let _connection = connection;
            send_heartbeats(weak_session).await;
        });
        Ok(session)
    }

    /// Creates the tables if they are missing, and migrates them if they have an older format.
    async fn ensure_schema(&self) -> Result<(), BoxError> {
        let missing = self
            .query("SELECT WHERE to_regclass('crumb_notes') IS NULL", &[])
            .await?;
        if missing.len() == 1 {
            let sql = format!(
                "{TABLES} {INDEX_TABLES} INSERT INTO crumb_notes VALUES ('format', '{FORMAT}', '') \
                 ON CONFLICT DO NOTHING"
            );
            self.client.batch_execute(&sql).await?;
        }

        let sql =
            format!("SELECT value FROM crumb_notes WHERE key = 'format' AND value <> '{FORMAT}'");
        let rows = self.query(&sql, &[]).await?;
        let other_format = rows.first().map(|row| row.get::<_, &str>(0));
        match other_format {
            None => Ok(()),
            Some("1" | "2") => {
                let sql = format!("{FROM_FORMAT_1}; {INDEX_TABLES} {}", from_format_2());
                Ok(self.client.batch_execute(&sql).await?)
            }
            Some(format) => Err(format!(
                "it has format {format}, from a newer crumb-agents; upgrade to open it"
            )
            .into()),
        }
    }

    /// Runs one statement, as one transaction. The statement is sent on the first poll.
    pub async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, BoxError> {
        Ok(self.client.query_typed(sql, parameters).await?)
    }

    /// Returns whether the connection has closed, which voids the session's claims.
    pub fn is_lost(&self) -> bool {
        self.client.is_closed()
    }
}

/// Keeps the session from idling. Returns once it is dropped, or a heartbeat fails or times out.
async fn send_heartbeats(session: Weak<Session>) {
    while let Some(session) = session.upgrade() {
        let heartbeat = session.client.batch_execute("SELECT");
        let reply = tokio::time::timeout(HEARTBEAT_TIMEOUT, heartbeat).await;
        if !reply.is_ok_and(|result| result.is_ok()) {
            return;
        }

        drop(session);
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}

/// Builds the connection and TLS settings. A connection that leaves this machine is encrypted and
/// its server verified, unless the URL says `sslmode=disable`.
fn settings(url: &Url) -> Result<(Config, ClientConfig), BoxError> {
    let mut config: Config = without_tls_options(url).as_str().parse()?;

    let root_certificate = url_option(url, "sslrootcert");
    let is_local =
        net::is_loopback(url) || url_option(url, "host").is_some_and(|host| host.starts_with('/'));
    let is_plaintext = match url_option(url, "sslmode") {
        Some(mode) => mode == "disable",
        None => is_local && root_certificate.is_none(),
    };
    let ssl_mode = if is_plaintext {
        SslMode::Disable
    } else {
        SslMode::Require
    };
    config.ssl_mode(ssl_mode).application_name("crumb-agents");

    if config.get_password().is_none()
        && let Ok(password) = std::env::var("PGPASSWORD")
    {
        config.password(password);
    }

    Ok((config, tls_config(root_certificate, is_plaintext)?))
}

/// Returns the value of the URL's query parameter `name`.
fn url_option(url: &Url, name: &str) -> Option<String> {
    url.query_pairs()
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
}

/// Returns the URL without the options that this module interprets in place of the driver.
fn without_tls_options(url: &Url) -> Url {
    let other_options: Vec<_> = url
        .query()
        .unwrap_or("")
        .split('&')
        .filter(|pair| !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert="))
        .collect();

    let mut stripped = url.clone();
    stripped.set_query(Some(&other_options.join("&")));
    stripped
}

/// Builds TLS settings that trust the file `root_certificate`, or else the system's roots.
fn tls_config(
    root_certificate: Option<String>,
    is_plaintext: bool,
) -> Result<ClientConfig, BoxError> {
    let builder = ClientConfig::builder_with_provider(net::cryptography().into())
        .with_safe_default_protocol_versions()?;

    let mut roots = RootCertStore::empty();
    let builder = match root_certificate {
        Some(file) if file != "system" => {
            let certificates = CertificateDer::pem_file_iter(&file)
                .map_err(|error| format!("cannot read {file}: {error}"))?;
            for certificate in certificates {
                roots.add(certificate?)?;
            }
            builder.with_root_certificates(roots)
        }
        _ if is_plaintext => builder.with_root_certificates(roots),
        _ => builder.with_platform_verifier()?,
    };
    Ok(builder.with_no_client_auth())
}
