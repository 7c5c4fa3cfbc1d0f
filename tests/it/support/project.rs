use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{Reply, Request, Server, Wire, assert_has};

pub const BINARY: &str = env!("CARGO_BIN_EXE_crumb-agents");

pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A folder with `team.yaml` in it, whose models are the test's own server.
pub struct Project {
    folder: TempDir,
    pub server: Server,
    pub wire: Wire,
    env: Vec<(String, String)>,
}

impl Project {
    pub fn new(team: &str) -> Self {
        Self::on(Wire::Responses, team)
    }

    pub fn on(wire: Wire, team: &str) -> Self {
        let project = Self {
            folder: tempfile::tempdir().unwrap(),
            server: Server::start(),
            wire,
            env: Vec::new(),
        };
        project.set_team(team);
        let (url, store) = (project.server.url.clone(), project.new_store());
        let project = project
            .env("CRUMB_STORE", &store)
            .env("OPENAI_BASE_URL", &url)
            .env("MODEL_URL", &url);
        project.env("OPENAI_MODEL", "m")
    }

    /// The model of a user who has chosen none.
    pub fn with_default_model(self) -> Self {
        self.env("OPENAI_MODEL", "")
    }

    /// With `TEST_POSTGRES` set to a URL, the same tests run against that server, each in a schema of its own.
    fn new_store(&self) -> String {
        let Ok(url) = std::env::var("TEST_POSTGRES") else {
            return self.path("store.db").display().to_string();
        };
        let schema = format!("test{}", fastrand::u64(..));
        assert!(
            Command::new("psql")
                .args([&url, "-qc", &format!("CREATE SCHEMA {schema}")])
                .status()
                .unwrap()
                .success()
        );
        format!("{url}?options=-csearch_path%3D{schema}")
    }

    pub fn set_team(&self, team: &str) {
        let provider = match self.wire {
            Wire::Responses => String::new(),
            wire => format!("\nproviders: {{openai: {{api: {}}}}}\n", wire.name()),
        };
        self.write("team.yaml", unindent(team) + &provider);
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn file(self, name: &str, text: &str) -> Self {
        self.write(name, unindent(text));
        self
    }

    pub fn replies(self, replies: impl IntoIterator<Item = Reply>) -> Self {
        self.server.queue(replies);
        self
    }

    pub fn answering(self, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        self.server.answer_with(answer);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        assert!(self.has(name), "{name} does not exist");
        self.read_if_any(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// For a file that a tool may not have written yet.
    pub fn read_if_any(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Every byte that the store keeps.
    pub fn stored_text(&self) -> String {
        if let Some((_, url)) = self
            .env
            .iter()
            .find(|(name, store)| name == "CRUMB_STORE" && store.starts_with("postgres"))
        {
            let rows = Command::new("psql")
                .args([
                    url,
                    "-Atc",
                    "TABLE crumb_runs",
                    "-c",
                    "TABLE crumb_journal",
                    "-c",
                    "TABLE crumb_run_index",
                ])
                .output();
            return String::from_utf8(rows.unwrap().stdout).unwrap();
        }
        ["store.db", "store.db-wal"]
            .map(|name| self.read_if_any(name))
            .concat()
    }

    /// A connection of the test's own to the SQLite store.
    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("store.db")).unwrap()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(args)
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap());
        command
            .env("HOME", self.path("home"))
            // No test here may download a model.
            .env("CRUMB_EMBEDDINGS", "none")
            .envs(self.env.iter().cloned());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Child {
        self.command(args).spawn().unwrap()
    }

    pub fn cli(&self, args: &[&str]) -> Ran {
        self.finish(self.spawn(args))
    }

    pub fn piped(&self, args: &[&str], input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.command(args).stdin(Stdio::piped()).spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_ref())
            .unwrap();
        self.finish(child)
    }

    #[track_caller]
    pub fn finish(&self, child: Child) -> Ran {
        let output = child.wait_with_output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        let ran = Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        };
        assert!(!ran.stderr.contains("panicked"), "{}", ran.stderr);
        assert_eq!(
            self.server.complaints(),
            [""; 0],
            "the server refused a request"
        );
        ran
    }

    /// Runs `team.yaml` with `--json`.
    pub fn run(&self) -> Ran {
        self.run_with(&[])
    }

    pub fn run_with(&self, flags: &[&str]) -> Ran {
        self.say("hello", flags)
    }

    pub fn say(&self, message: &str, flags: &[&str]) -> Ran {
        self.cli(&[&["run", "team.yaml", message, "--json"], flags].concat())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.server.requests()
    }

    /// The tool results that the latest request held.
    pub fn results(&self) -> Vec<String> {
        self.requests().last().unwrap().results()
    }

    pub fn latest_run(&self) -> Value {
        self.cli(&["runs", "--json"]).json()[0].clone()
    }

    pub fn copy_in(self, folder: &Path) -> Self {
        for entry in ignore::WalkBuilder::new(folder)
            .standard_filters(false)
            .build()
            .flatten()
        {
            if let Ok(bytes) = std::fs::read(entry.path()) {
                let name = entry.path().strip_prefix(folder).unwrap();
                self.write(name.to_str().unwrap(), bytes);
            }
        }
        self
    }
}

pub fn unindent(text: &str) -> String {
    let text = text.strip_prefix('\n').unwrap_or(text);
    let indent = text.len() - text.trim_start_matches(' ').len();
    text.lines()
        .map(|line| format!("{}\n", line.get(indent..).unwrap_or("")))
        .collect()
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code, code,
            "stdout:\n{}\nstderr:\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn tells(self, part: &str) -> Self {
        assert_has(&self.stderr, part);
        self
    }

    #[track_caller]
    pub fn prints(self, part: &str) -> Self {
        assert_has(&self.stdout, part);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    pub fn text(&self, pointer: &str) -> String {
        self.json()
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_else(|| panic!("no {pointer} in {self:?}"))
            .into()
    }

    pub fn steps(&self, kind: &str) -> Vec<Value> {
        self.json()["steps"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|step| step["kind"] == kind)
            .cloned()
            .collect()
    }
}
