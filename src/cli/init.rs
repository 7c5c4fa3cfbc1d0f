//! `init` and `completions`: the first minute.

use std::io::Write;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Args, CommandFactory};

use super::exit::Exit;
use super::options::quoted;
use crate::error::Error;
use crate::render::output;
use crate::team::grammar;
use crate::text;

struct Template {
    name: &'static str,
    /// One that its script answers. Empty where only its tests can supply what it works on.
    message: &'static str,
    /// The team, its script and its tests, then whatever else they need.
    files: &'static [(&'static str, &'static str)],
}

macro_rules! template {
    ($name:literal, $message:literal $(, $more:literal)*) => {
        template!(@ $name, $message, concat!($name, ".yaml"), concat!($name, ".script.yaml"), concat!($name, ".test.yaml") $(, $more)*)
    };
    (@ $name:literal, $message:literal, $($file:expr),*) => {
        Template { name: $name, message: $message, files: &[$(($file, include_str!(concat!("../../agents/", $file)))),*] }
    };
}

const TEMPLATES: &[Template] = &[
    template!("team", "Where is order A1001?"),
    template!(
        "triage",
        "Order A1001 came with a cracked pickle jar.",
        "menu.yaml"
    ),
    template!("shop", "What do the wireless headphones cost with 20% off?"),
    template!("summon", "The Mist Heron, rank A, blocks the pass."),
    template!("escalation", "Order 1042 never came."),
    template!("researcher", "What is new in Indian bakeries?"),
    template!("reviewer", "", "reviewer-example/coupons.py"),
];

const SCHEMA_FILE: &str = "team.schema.json";
const ENV_EXAMPLE: &str = "# Copy this to .env, and keep that file out of version control.\nOPENAI_API_KEY=\n\
    # For a local or compatible server:\n# OPENAI_BASE_URL=http://127.0.0.1:8080/v1\n# OPENAI_MODEL=\n";

/// Write a working team, with its script and its tests
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents init desk --template triage")]
pub(super) struct Init {
    /// Where to write it
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The team to begin from
    #[arg(long, short, default_value = "team", value_parser = PossibleValuesParser::new(TEMPLATES.iter().map(|it| it.name)))]
    template: String,
}

impl Init {
    pub fn execute(self) -> Result<Exit, Error> {
        let Template { message, files, .. } = TEMPLATES
            .iter()
            .find(|it| it.name == self.template)
            .unwrap_or(&TEMPLATES[0]);
        if let Some((name, _)) = files.iter().find(|(name, _)| self.dir.join(name).exists()) {
            return Err(Error::usage(format!(
                "{} exists, so nothing was written; name another folder",
                self.shown(name)
            )));
        }
        let schema = format!("{:#}\n", grammar::TEAM.json_schema());
        let id = format!(
            "{}-{}",
            self.template,
            text::digest([fastrand::u64(..).to_le_bytes()], 8)
        );
        let team = format!(
            "# yaml-language-server: $schema={SCHEMA_FILE}\n\
             id: {id}  # The store keeps this team's sessions under it. Give a copy of the team another.\n\n{}",
            files[0].1
        );
        let shared = [
            (SCHEMA_FILE, schema.as_str()),
            (".env.example", ENV_EXAMPLE),
            (".gitignore", ".env\n__pycache__/\n"),
        ];
        let missing = shared
            .into_iter()
            .filter(|(name, _)| !self.dir.join(name).exists());
        for (name, contents) in [(files[0].0, team.as_str())]
            .into_iter()
            .chain(files[1..].iter().copied())
            .chain(missing)
        {
            self.write(name, contents).map_err(|error| {
                Error::usage(format!("cannot write {}: {error}", self.shown(name)))
            })?;
            output::data(&format!("Wrote {}\n", self.shown(name)));
        }
        let [team, script, tests] = [0, 1, 2].map(|index| quoted(&self.shown(files[index].0)));
        let run = if message.is_empty() {
            String::new()
        } else {
            format!("  crumb-agents run {team} \"{message}\" --script {script}\n")
        };
        output::data(&format!(
            "\nTry it now, with no key:\n{run}  crumb-agents test {tests}\n\n\
             Then put a key in {} (see .env.example), and talk to it:\n  crumb-agents chat {team}\n",
            self.shown(".env")
        ));
        Ok(Exit::Completed)
    }

    fn shown(&self, name: &str) -> String {
        text::shown(&self.dir.join(name))
            .trim_start_matches("./")
            .into()
    }

    fn write(&self, name: &str, contents: &str) -> std::io::Result<()> {
        let path = self.dir.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(&self.dir))?;
        std::fs::File::create_new(path)?.write_all(contents.as_bytes())
    }
}

/// Print a completion script for a shell
#[derive(Args)]
#[command(after_help = "Example:\n  source <(crumb-agents completions bash)")]
pub(super) struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn execute(self) -> Result<Exit, Error> {
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut super::Cli::command(),
            "crumb-agents",
            &mut script,
        );
        output::data(&String::from_utf8_lossy(&script));
        Ok(Exit::Completed)
    }
}
