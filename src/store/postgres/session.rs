//! One connection. It holds an advisory lock for as long as it lives, and its claims live as long as that lock.

use std::sync::Arc;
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

use super::BoxError;
use crate::net;
use crate::store::FORMAT;

/// The server itself ends the session of a process that has been silent for this long.
const STALL: Duration = Duration::from_secs(10);
/// How long the server may be silent in its turn.
const PATIENCE: Duration = Duration::from_secs(20);
const HEARTBEAT: Duration = Duration::from_secs(1);

const TABLES: &str = r#"
    SELECT pg_advisory_xact_lock(hashtext('crumb-agents'));
    CREATE TABLE IF NOT EXISTS crumb_runs (id text COLLATE "C" PRIMARY KEY, session text, state bigint NOT NULL, definition text NOT NULL, summary text NOT NULL);
    CREATE INDEX IF NOT EXISTS crumb_sessions ON crumb_runs (session, id) WHERE session IS NOT NULL;
    CREATE INDEX IF NOT EXISTS crumb_open_runs ON crumb_runs (state) WHERE state > 0;
    CREATE TABLE IF NOT EXISTS crumb_journal (run text COLLATE "C", after bigint, lines text NOT NULL, PRIMARY KEY (run, after));
    CREATE TABLE IF NOT EXISTS crumb_definitions (hash text PRIMARY KEY, files text NOT NULL);
    CREATE TABLE IF NOT EXISTS crumb_notes (key text PRIMARY KEY, value text NOT NULL, run text NOT NULL);
    CREATE INDEX IF NOT EXISTS crumb_notes_of_runs ON crumb_notes (run);
    CREATE UNLOGGED TABLE IF NOT EXISTS crumb_claims (subject text PRIMARY KEY, owner bigint NOT NULL);"#;

/// A note of format 1 names its run at the start of its value. One that names none is given to the latest run.
const FROM_FORMAT_1: &str = "DO $$ BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('crumb-agents'));
    IF EXISTS (SELECT FROM crumb_notes WHERE key = 'format' AND value = '1') THEN
        ALTER TABLE crumb_notes ADD COLUMN run text NOT NULL DEFAULT '';
        ALTER TABLE crumb_notes ALTER COLUMN run DROP DEFAULT;
        UPDATE crumb_notes SET run = split_part(value, ' ', 1), value = split_part(value, ' ', 2)
            WHERE key LIKE 'key %' OR key LIKE 'batch %';
        UPDATE crumb_notes SET run = coalesce((SELECT max(id) FROM crumb_runs), '') WHERE key LIKE 'exchange %';
        UPDATE crumb_notes SET value = 'under way' WHERE key LIKE 'batch %';
        CREATE INDEX crumb_notes_of_runs ON crumb_notes (run);
        UPDATE crumb_notes SET value = '2' WHERE key = 'format';
    END IF;
    END $$";

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Session {
    client: Client,
    /// The key of its advisory lock.
    pub owner: i64,
}

impl Session {
    pub async fn open(url: &Url) -> Result<Arc<Self>, BoxError> {
        tokio::time::timeout(STALL, Self::connect(url))
            .await
            .map_err(|_| "it does not answer")?
    }

    async fn connect(url: &Url) -> Result<Arc<Self>, BoxError> {
        let (config, tls) = settings(url)?;
        let (client, connection) = config.connect(MakeRustlsConnect::new(tls)).await?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let (owner, stall) = (fastrand::i64(1 << 32..), STALL.as_millis());
        let timeouts = [
            "idle_session_timeout",
            "idle_in_transaction_session_timeout",
            "tcp_user_timeout",
        ]
        .map(|name| format!("SET {name} = {stall};"));
        client
            .batch_execute(&format!(
                "{} SELECT pg_advisory_lock({owner})",
                timeouts.concat()
            ))
            .await?;
        let session = Arc::new(Self { client, owner });
        session.check_tables().await?;
        let alive = Arc::downgrade(&session);
        tokio::spawn(async move {
            // Ending it fails every query that waits on a server which has stalled.
            let _connection = connection;
            while let Some(session) = alive.upgrade()
                && let Ok(Ok(())) =
                    tokio::time::timeout(PATIENCE, session.client.batch_execute("SELECT")).await
            {
                drop(session);
                tokio::time::sleep(HEARTBEAT).await;
            }
        });
        Ok(session)
    }

    async fn check_tables(&self) -> Result<(), BoxError> {
        if self
            .query("SELECT WHERE to_regclass('crumb_notes') IS NULL", &[])
            .await?
            .len()
            == 1
        {
            self.client
                .batch_execute(&format!(
                    "{TABLES} INSERT INTO crumb_notes VALUES ('format', '{FORMAT}', '') ON CONFLICT DO NOTHING"
                ))
                .await?;
        }

        let other =
            format!("SELECT value FROM crumb_notes WHERE key = 'format' AND value <> '{FORMAT}'");
        match self
            .query(&other, &[])
            .await?
            .first()
            .map(|row| row.get::<_, &str>(0))
        {
            None => Ok(()),
            Some("1") => Ok(self.client.batch_execute(FROM_FORMAT_1).await?),
            Some(format) => Err(format!(
                "it has format {format}, from a newer crumb-agents; upgrade to open it"
            )
            .into()),
        }
    }

    /// One statement, which is one transaction. It is on its way from the first poll.
    pub async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, BoxError> {
        Ok(self.client.query_typed(sql, parameters).await?)
    }

    pub fn is_lost(&self) -> bool {
        self.client.is_closed()
    }
}

/// Beyond this machine the connection is encrypted and the server verified, unless the URL says `sslmode=disable`.
fn settings(url: &Url) -> Result<(Config, ClientConfig), BoxError> {
    let option = |name: &str| {
        url.query_pairs()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
    };
    let mut rest = url.clone();
    let others: Vec<_> = url
        .query()
        .unwrap_or("")
        .split('&')
        .filter(|pair| !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert="))
        .collect();
    rest.set_query(Some(&others.join("&")));
    let mut config: Config = rest.as_str().parse()?;
    let is_local =
        net::is_loopback(url) || option("host").is_some_and(|host| host.starts_with('/'));
    let is_plain = option("sslmode").map_or(is_local && option("sslrootcert").is_none(), |mode| {
        mode == "disable"
    });
    config
        .ssl_mode(if is_plain {
            SslMode::Disable
        } else {
            SslMode::Require
        })
        .application_name("crumb-agents");
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    let builder = ClientConfig::builder_with_provider(net::cryptography().into())
        .with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    let verifying = match option("sslrootcert").filter(|file| file != "system") {
        Some(file) => {
            for certificate in CertificateDer::pem_file_iter(&file)
                .map_err(|error| format!("cannot read {file}: {error}"))?
            {
                roots.add(certificate?)?;
            }
            builder.with_root_certificates(roots)
        }
        None if is_plain => builder.with_root_certificates(roots),
        None => builder.with_platform_verifier()?,
    };
    Ok((config, verifying.with_no_client_auth()))
}
