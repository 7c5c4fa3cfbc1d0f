//! The files and flags that a team was loaded from, unexpanded, so that a run can continue under them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::text;
use crate::yaml::Source;

/// What children inherit, besides their own `env:`. None of it is a secret.
#[rustfmt::skip]
const INHERITED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR",
    "VIRTUAL_ENV", "SSL_CERT_FILE", "SSL_CERT_DIR",
];

/// How to load a team, beyond what its file says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// What the store knows the team by, in place of its file's path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team_id: Option<String>,
    /// Replaces every agent's model.
    pub model: Option<String>,
    /// A script that stands in for the models.
    pub script: Option<PathBuf>,
    /// Skips the `.env` file.
    pub no_env: bool,
    /// Replaces the team's mode.
    pub permission_mode: Option<super::Mode>,
    /// Replaces the team's workspace.
    pub workspace: Option<PathBuf>,
    /// Starts with a stand-in agent that has every tool, for calls that come with no model, and adds a judge.
    #[serde(skip)]
    pub direct_calls: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    /// The team file, as an absolute path with no links in it.
    pub path: PathBuf,
    pub options: Options,
    /// The workspace, unless the team or the options name one.
    pub workspace: PathBuf,
    /// Kept so that an approver's `PATH` never decides which program runs.
    pub child_environment: BTreeMap<String, String>,
    files: BTreeMap<PathBuf, String>,
    /// The team file's own `id`, once it has been loaded.
    #[serde(skip)]
    pub written_id: Option<String>,
    /// False for a definition that comes from the store.
    #[serde(skip)]
    pub is_from_disk: bool,
}

impl Definition {
    /// What its sessions and runs are stored under.
    pub fn id(&self) -> String {
        let named = self.options.team_id.as_ref().or(self.written_id.as_ref());
        named
            .cloned()
            .unwrap_or_else(|| self.path.display().to_string())
    }

    pub fn new(path: &Path, mut options: Options) -> Result<Self, Error> {
        let locate = |path: &Path| {
            path.canonicalize()
                .map_err(|error| unreadable(path, &error))
        };
        options.script = options.script.as_deref().map(locate).transpose()?;
        options.workspace = options.workspace.as_deref().map(locate).transpose()?;
        let inherited = INHERITED
            .iter()
            .filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?)));
        Ok(Self {
            path: locate(path)?,
            options,
            workspace: locate(Path::new("."))?,
            child_environment: inherited.collect(),
            files: BTreeMap::new(),
            written_id: None,
            is_from_disk: true,
        })
    }

    /// A team that has no file. Its paths are relative to the current folder.
    pub fn from_yaml(yaml: &str, options: Options) -> Result<Self, Error> {
        let mut definition = Self::new(Path::new("."), options)?;
        definition.path.push("team.yaml");
        definition
            .files
            .insert(definition.path.clone(), yaml.into());
        Ok(definition)
    }

    /// The same definition, for a team whose file is now at `new_path`.
    pub fn moved_to(self, new_path: &Path) -> Self {
        let old_path = self.path.clone();
        let folders = old_path.parent().zip(new_path.parent());
        let moved = |path: PathBuf| match folders {
            _ if path == old_path => new_path.to_owned(),
            Some((old, new)) if let Ok(inside) = path.strip_prefix(old) => new.join(inside),
            _ => path,
        };

        let options = Options {
            script: self.options.script.map(moved),
            workspace: self.options.workspace.map(moved),
            ..self.options
        };
        let files = self
            .files
            .into_iter()
            .map(|(path, text)| (moved(path), text))
            .collect();
        Self {
            path: new_path.to_owned(),
            options,
            workspace: moved(self.workspace),
            files,
            ..self
        }
    }

    /// A file as it was when this definition first read it.
    pub fn read(&mut self, path: &Path) -> io::Result<Arc<Source>> {
        if !self.files.contains_key(path) {
            self.files.insert(path.to_owned(), text::read_file(path)?);
        }
        Ok(Arc::new(Source {
            path: path.to_owned(),
            text: self.files[path].clone(),
        }))
    }

    /// Like [`read`](Self::read), for a file that the command line names.
    pub fn read_named(&mut self, path: &Path) -> Result<Arc<Source>, Error> {
        self.read(path).map_err(|error| unreadable(path, &error))
    }

    pub fn env_file(&self) -> Option<PathBuf> {
        super::env_file::nearest(self.path.parent()?)
    }

    pub fn files(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.files
            .iter()
            .map(|(path, text)| (path.as_path(), text.as_str()))
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::definition(format!("cannot read {}: {error}", text::shown(path)))
}
