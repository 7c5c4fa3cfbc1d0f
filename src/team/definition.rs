//! The files and flags that a team was loaded from. They are stored unexpanded, so that a paused
//! run can continue under the same definition.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::text;
use crate::yaml::Source;

/// The variables that child processes inherit, besides their own `env:`. None is a secret.
#[rustfmt::skip]
const INHERITED_VARIABLES: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR",
    "VIRTUAL_ENV", "SSL_CERT_FILE", "SSL_CERT_DIR",
];

/// How to load a team, beyond what its file says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// The team's id in the store, in place of its file's path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team_id: Option<String>,
    /// A model that replaces every agent's.
    pub model: Option<String>,
    /// A script that stands in for the models.
    pub script: Option<PathBuf>,
    /// Whether to skip the `.env` file.
    pub no_env: bool,
    /// A permission mode that replaces the team's.
    pub permission_mode: Option<super::Mode>,
    /// A workspace that replaces the team's.
    pub workspace: Option<PathBuf>,
}

/// Everything that is needed to load a team again: a snapshot of its files, and its options.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    /// The team file, as an absolute path with no links in it.
    pub path: PathBuf,
    /// The options that the team is loaded with.
    pub options: Options,
    /// The workspace, unless the team or the options name one.
    pub workspace: PathBuf,
    /// The variables that child processes inherit. They are stored so that an approver's `PATH`
    /// never decides which program runs.
    pub child_environment: BTreeMap<String, String>,
    /// The text of each file that has been read, by path.
    files: BTreeMap<PathBuf, String>,
    /// The team file's own `id`, once it has been loaded.
    #[serde(skip)]
    pub written_id: Option<String>,
    /// Whether the files were read from disk. False for a definition that comes from the store.
    #[serde(skip)]
    pub is_from_disk: bool,
}

impl Definition {
    /// Returns the id that the team's sessions and runs are stored under.
    pub fn id(&self) -> String {
        match self.options.team_id.as_ref().or(self.written_id.as_ref()) {
            Some(id) => id.clone(),
            None => self.path.display().to_string(),
        }
    }

    /// Creates the definition of the team file at `path`. It resolves paths, but reads no file.
    pub fn new(path: &Path, mut options: Options) -> Result<Self, Error> {
        options.script = options.script.as_deref().map(canonicalize).transpose()?;
        options.workspace = options.workspace.as_deref().map(canonicalize).transpose()?;

        let child_environment = INHERITED_VARIABLES
            .iter()
            .filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?)))
            .collect();

        Ok(Self {
            path: canonicalize(path)?,
            options,
            workspace: canonicalize(Path::new("."))?,
            child_environment,
            files: BTreeMap::new(),
            written_id: None,
            is_from_disk: true,
        })
    }

    /// Creates the definition of a team that has no file. Its paths are relative to the current
    /// folder.
    pub fn from_yaml(yaml: &str, options: Options) -> Result<Self, Error> {
        let mut definition = Self::new(Path::new("."), options)?;
        definition.path.push("team.yaml");
        definition
            .files
            .insert(definition.path.clone(), yaml.into());
        Ok(definition)
    }

    /// Returns the same definition for a team whose file is now at `new_path`. Paths inside the
    /// file's old folder move with it.
    pub fn moved_to(self, new_path: &Path) -> Self {
        let old_path = self.path.clone();
        let relocate = |path: PathBuf| {
            if path == old_path {
                return new_path.to_owned();
            }
            if let Some(old_folder) = old_path.parent()
                && let Some(new_folder) = new_path.parent()
                && let Ok(relative) = path.strip_prefix(old_folder)
            {
                return new_folder.join(relative);
            }
            path
        };

        let options = Options {
            script: self.options.script.map(relocate),
            workspace: self.options.workspace.map(relocate),
            ..self.options
        };
        let files = self
            .files
            .into_iter()
            .map(|(path, text)| (relocate(path), text))
            .collect();

        Self {
            path: new_path.to_owned(),
            options,
            workspace: relocate(self.workspace),
            files,
            ..self
        }
    }

    /// Returns a file as it was when this definition first read it, reading it now if it has not.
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
        self.read(path).map_err(|error| read_error(path, &error))
    }

    /// Returns the folder of the team file.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Returns `path` as seen from the team file, which is the same on every machine.
    pub fn relative_path(&self, path: &Path) -> String {
        let relative = pathdiff::diff_paths(path, self.folder());
        relative.as_deref().unwrap_or(path).to_string_lossy().into()
    }

    /// Returns the path of the `.env` file that applies to the team, if there is one.
    pub fn env_file(&self) -> Option<PathBuf> {
        super::env_file::nearest(self.path.parent()?)
    }

    /// Returns the path and text of each file that has been read.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.files
            .iter()
            .map(|(path, text)| (path.as_path(), text.as_str()))
    }
}

fn canonicalize(path: &Path) -> Result<PathBuf, Error> {
    path.canonicalize()
        .map_err(|error| read_error(path, &error))
}

fn read_error(path: &Path, error: &io::Error) -> Error {
    Error::definition(format!("cannot read {}: {error}", text::display_path(path)))
}
