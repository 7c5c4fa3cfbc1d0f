//! Downloads a model from Hugging Face, into the cache that its own clients use.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Client, Method, Response, StatusCode, redirect};
use sha2::{Digest, Sha256};

use super::ProgressBar;
use super::local::{TOKENIZER_FILE, WEIGHT_FILES};
use crate::error::Error;
use crate::model::Sink;
use crate::team::HubRepository;
use crate::{net, text};

/// The commit of [`HubRepository::DEFAULT`] that is used.
const DEFAULT_COMMIT: &str = "751bff37182d3f1213fa05d7196b954e230abad9";
/// The SHA-256 of its files.
const DEFAULT_CHECKSUMS: [(&str, &str); 2] = [
    (
        TOKENIZER_FILE,
        "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    ),
    (
        WEIGHT_FILES[0],
        "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
    ),
];

/// Returns the folder that holds the repository's model, and first downloads what is missing.
pub(super) async fn fetch(repository: &HubRepository, sink: &Sink) -> Result<PathBuf, Error> {
    let hub = Hub { repository, sink };
    if let Some(folder) = hub.cached_folder() {
        return Ok(folder);
    }

    hub.download().await.map_err(|reason| {
        Error::provider(format!(
            "cannot download the embeddings model {}: {reason}.\n\
             With no network, put its `{TOKENIZER_FILE}` and `{}` in a folder, and name that folder \
             in `embeddings:` or CRUMB_EMBEDDINGS. With `none` there, routers and searches match by words alone",
            repository.name, WEIGHT_FILES[0]
        ))
    })
}

struct Hub<'a> {
    repository: &'a HubRepository,
    sink: &'a Sink,
}

impl Hub<'_> {
    fn is_default(&self) -> bool {
        self.repository.name == HubRepository::DEFAULT
    }

    fn root(&self) -> PathBuf {
        let name = self.repository.name.replace('/', "--");
        self.repository.cache.join(format!("models--{name}"))
    }

    /// Returns the commit to use: the pinned one, or the one that was downloaded before.
    fn known_commit(&self) -> Option<String> {
        if self.is_default() {
            return Some(DEFAULT_COMMIT.into());
        }
        let commit = std::fs::read_to_string(self.root().join("refs/main")).ok()?;
        Some(commit.trim().into())
    }

    fn weight_files(&self) -> &'static [&'static str] {
        if self.is_default() {
            &WEIGHT_FILES[..1]
        } else {
            &WEIGHT_FILES
        }
    }

    fn cached_folder(&self) -> Option<PathBuf> {
        let folder = self.root().join("snapshots").join(self.known_commit()?);
        let has = |name: &&str| folder.join(name).is_file();
        (has(&TOKENIZER_FILE) && self.weight_files().iter().any(has)).then_some(folder)
    }

    async fn download(&self) -> Result<PathBuf, String> {
        if self.repository.is_offline {
            return Err("HF_HUB_OFFLINE is set".into());
        }

        let commit = match self.known_commit() {
            Some(commit) => commit,
            None => self.latest_commit().await?,
        };
        let folder = self.root().join("snapshots").join(&commit);

        // On a redirect to another host, the client leaves the token out.
        let client = self.client(redirect::Policy::limited(net::MAX_REDIRECTS))?;
        for names in [self.weight_files(), &[TOKENIZER_FILE]] {
            let (name, response) = self
                .first_found(&client, Method::GET, &commit, names)
                .await?;
            self.save(response, name, &folder.join(name)).await?;
        }
        Ok(folder)
    }

    /// Asks for the commit of the main branch, and remembers it.
    async fn latest_commit(&self) -> Result<String, String> {
        // Only the hub's own response has the header, and not that of a file server behind it.
        let client = self.client(redirect::Policy::none())?;
        let (_, response) = self
            .first_found(&client, Method::HEAD, "main", &[TOKENIZER_FILE])
            .await?;

        let header = response.headers().get("x-repo-commit");
        let commit = header
            .and_then(|value| value.to_str().ok())
            .filter(|commit| commit.chars().all(|c| c.is_ascii_hexdigit()))
            .ok_or("the hub named no commit; the repository may have been renamed")?;

        let path = self.root().join("refs/main");
        let mut file = temporary_beside(&path)?;
        file.write_all(commit.as_bytes())
            .map_err(|error| write_error(&path, error))?;
        file.persist(&path)
            .map_err(|error| write_error(&path, error))?;
        Ok(commit.into())
    }

    fn client(&self, redirects: redirect::Policy) -> Result<Client, String> {
        let builder = net::builder()
            .redirect(redirects)
            .read_timeout(Duration::from_secs(self.repository.timeout_seconds));
        builder.build().map_err(|error| text::with_causes(&error))
    }

    /// Requests the first of these files that the repository has.
    async fn first_found(
        &self,
        client: &Client,
        method: Method,
        revision: &str,
        names: &[&'static str],
    ) -> Result<(&'static str, Response), String> {
        let HubRepository {
            endpoint,
            name: repository,
            token,
            ..
        } = self.repository;

        for &name in names {
            let url = net::url(&format!(
                "{endpoint}/{repository}/resolve/{revision}/{name}"
            ))?;
            let host = url.host_str().unwrap_or_default().to_owned();
            let mut request = client.request(method.clone(), url);
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }

            let response = request.send().await.map_err(|error| {
                format!(
                    "{host} cannot be reached ({})",
                    text::with_causes(&error.without_url())
                )
            })?;
            match response.status() {
                StatusCode::NOT_FOUND => {}
                status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                    return Err(format!(
                        "{host} answered {status}; check the name, or set HF_TOKEN"
                    ));
                }
                status if status.as_u16() >= 400 => {
                    return Err(format!("{host} answered {status}"));
                }
                _ => return Ok((name, response)),
            }
        }
        Err(format!(
            "it does not exist, or has none of {}",
            text::quoted_list(names)
        ))
    }

    /// Saves a file. It appears at `path` only once it is whole and has the right checksum.
    async fn save(&self, mut response: Response, name: &str, path: &Path) -> Result<(), String> {
        let size = response.content_length().unwrap_or(0);
        let label = format!(
            "Downloading {}/{name} ({} MB)",
            self.repository.name,
            size.div_ceil(1_000_000)
        );
        let mut bar = ProgressBar::new(&label, size, self.sink);

        let mut file = temporary_beside(path)?;
        let mut hash = Sha256::new();
        let broke_off = |error: reqwest::Error| {
            format!(
                "{name} broke off ({})",
                text::with_causes(&error.without_url())
            )
        };
        while let Some(chunk) = response.chunk().await.map_err(broke_off)? {
            file.write_all(&chunk)
                .map_err(|error| write_error(path, error))?;
            hash.update(&chunk);
            bar.advance(chunk.len() as u64);
        }

        let checksum: String = hash
            .finalize()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        if self.is_default() && !DEFAULT_CHECKSUMS.contains(&(name, &checksum)) {
            return Err(format!("{name} has the wrong checksum"));
        }

        file.as_file()
            .sync_all()
            .map_err(|error| write_error(path, error))?;
        file.persist(path)
            .map_err(|error| write_error(path, error))?;
        Ok(())
    }
}

/// Creates a temporary file in the folder of `path`, and that folder if need be.
fn temporary_beside(path: &Path) -> Result<tempfile::NamedTempFile, String> {
    let folder = path.parent().unwrap_or(path);
    // Unlike a default temporary file, this can be read by a service that runs as another user.
    let create =
        || tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path));
    std::fs::create_dir_all(folder)
        .and_then(|()| create())
        .map_err(|error| write_error(path, error))
}

fn write_error(path: &Path, error: impl std::fmt::Display) -> String {
    format!(
        "cannot write {} ({error}); set HF_HOME to another folder",
        path.display()
    )
}
